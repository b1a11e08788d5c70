"""All that is believed of a batch of patches, and the two ways in which that improves."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fpinv.instruments.microscope.estimator.flaws import (
    LIGHT,
    Flaws,
    background,
    dark_field,
    flawed,
    spreads,
    surprise,
)
from fpinv.instruments.microscope.estimator.posterior import Posterior, PosteriorDescent
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.start import first_specimen
from fpinv.physics.fields import unwrap
from fpinv.physics.leds import Grids, MicroscopeModel, Windows
from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import Optics, fast_length, resample, squared_norm
from fpinv.physics.pupil import DEFOCUS
from fpinv.physics.specimen import Specimen
from fpinv.priors.coupled import Laplace, rewhitened
from fpinv.problem import Effort, Problem
from fpinv.solvers.driver import Monitor, drive
from fpinv.solvers.projections import Sequential

MIN_FRAMES = 5
OVERSAMPLING = 1.1  # of the specimen, beyond the frames' band
COARSE, FINE = 3.0, 3.7  # samples of an intensity for each period at the pupil's radius: on the way, and at the end
# Residuals are not independent where the model falls short, so the flaws' prior counts once for so many pixels.
PIXELS_A_PRIOR = 10
FIRST_SHARE = 0.03  # of what a first specimen leaves of a frame, that is taken for its variance
LEAST_VARIANCE = 1e-7  # of a frame's level
RELAXATIONS = (1.0, 0.3, 0.1)
SPOILT = 0.01  # of the bright frames' level: the most that a sequential pass may add to their variance
GRAZING, POINT_SIZE, LEAST_TRUST = 0.35, 0.008, 3e-3  # the first two are in pupil radii
MANY_DARK, MOST_STRENGTHENED = 25, 1.9  # the last prior grows with the root of the dark frames beyond so many
HALF_LIT = 1.06  # pupil radii
LOW_FREQUENCY = 0.15  # pupil radii


@dataclass(frozen=True)
class Estimate:
    scene: Scene
    stated: MicroscopeModel
    flaws: Flaws
    specimen: Specimen
    variances: Tensor  # (batch, frames): of an amplitude about the model's; NaN until the frame has been fitted
    objective: Tensor  # (batch,): the negative log evidence for the frames that were fitted last, for each sample
    settled: Tensor  # (batch,): how many of the specimen's unknowns those frames settle
    gain: Tensor  # (batch,): by how much the second half of the last descent lowered its loss, for each sample

    @classmethod
    def first(
        cls, scene: Scene, stated: MicroscopeModel, margin: int, flaws: Flaws | None = None, clear: Tensor | bool = True
    ) -> "Estimate":
        """With at least `margin` pixels of the specimen beyond the frames, unless they are periodic. It may be
        taken for `clear` (batch,) where that is true."""
        flaws = {name: torch.zeros_like(spread) for name, spread in spreads(stated, scene).items()} | dict(flaws or {})
        model, zeros = flawed(stated, flaws, dark_field(stated)), torch.zeros_like(stated.na)
        # Defocus moves an oblique frame, and spreads its light, by so many pixels either way.
        blur = math.sqrt(12) * float(model.phase[:, DEFOCUS].abs().max()) / (math.pi * model.pupil_cycles)
        margin = min(max(margin, 2 * round(blur)), 2 * max(scene.size))
        rows, columns = (length if scene.periodic else fast_length(length + margin) for length in scene.size)
        specimen = first_specimen(scene, model, (rows, columns), clear)
        return cls(scene, stated, flaws, specimen, torch.full_like(scene.levels, torch.nan), zeros, zeros, zeros)

    @cached_property
    def dark_field(self) -> Tensor:
        """(batch, frames)."""
        return dark_field(self.stated)

    @cached_property
    def model(self) -> MicroscopeModel:
        model = flawed(self.stated, self.flaws, self.dark_field)
        return replace(model, widest_na=float(model.na.detach().max()))

    @cached_property
    def _trust(self) -> Tensor:
        """(batch, frames). Light that grazes the pupil's edge brings in ripples from far beyond the margin, unless the
        LED's size washes them out. The low-frequency phase takes them up and no residual shows them, so such frames
        lose weight, where the bright field has enough others."""
        model, radii = self.model, self.model.radii()
        enough = ((radii < 1 - GRAZING / 2) & ~self.scene.levels.isnan()).sum(1) >= MIN_FRAMES - 1
        reach = GRAZING * torch.exp(-((model.size / model.na / POINT_SIZE) ** 2)) * enough
        reach = reach * (model.patterns.single and not self.scene.periodic)
        # Curved light comes nearer to the edge at the frames' sides.
        swing = model.curvature.abs() * (max(self.scene.size) / 2 * model.pixel_um) / model.na
        gaps = ((radii - 1).abs() - swing[:, None]).clamp_min(0) + 1e-6
        return ((gaps / reach[:, None]) ** 4).clamp(LEAST_TRUST, 1)

    def changed(self, **flaws: Tensor) -> "Estimate":
        return replace(self, flaws={**self.flaws, **flaws})

    def under(self, model: MicroscopeModel) -> "Estimate":
        """With `model` as the stated microscope, and no flaws but those of the capture's light."""
        flaws = {name: each if name in LIGHT else torch.zeros_like(each) for name, each in self.flaws.items()}
        return replace(self, stated=model, flaws=flaws)

    def seen(self) -> Tensor:
        """The specimen's planes (batch, 2, rows, columns) over the frames."""
        return Grids(self.scene.size, self.specimen.grid, self.specimen.shape).seen(self.specimen.planes)

    def without_probes(self) -> "Estimate":
        """Only with what a batch of them can share."""
        return replace(self, specimen=replace(self.specimen, wavefront=None, information=None))

    def planes_of(self, field: Tensor) -> Tensor:
        """The amplitude and unwrapped phase (batch, 2, rows, columns) of a lit field (batch, 1, rows, columns)."""
        wavefront = self.model.wavefront(Grids(self.scene.size, self.specimen.grid, (field.shape[2], field.shape[3])))
        wrapped = (field * torch.exp(-1j * wavefront)).angle()[:, 0].nan_to_num(0).cpu().numpy()
        return torch.cat(
            [field.abs(), torch.stack([torch.from_numpy(unwrap(each)) for each in wrapped])[:, None].to(field.device)],
            1,
        )

    def with_planes(self, planes: Tensor) -> "Estimate":
        """With that specimen (batch, 2, rows, columns), and the prior that suits it if the bright field is settled."""
        grids = Grids(self.scene.size, self.specimen.grid, (planes.shape[2], planes.shape[3]))
        specimen = replace(self.specimen, planes=planes, wavefront=self.model.wavefront(grids), information=None)
        settled = torch.full_like(
            self.settled, math.pi * (2 * self.model.pupil_cycles) ** 2 * math.prod(self.scene.size)
        )
        return replace(self, specimen=rewhitened(specimen, grids.seen(planes), settled))

    def from_planes(self, planes: Tensor, within: float, share: float = 1.0) -> "Estimate":
        """As if `planes` (batch, 2, rows, columns) had been fitted to the frames `within` so many pupil radii. Their
        variance is that `share` of what it leaves."""
        start, frames = self.with_planes(planes), self.frames(within)
        grids = start.grids(frames)
        variances = start.variances_of(frames, start.misfit(grids, frames), start.on(grids).field(), share)
        variances = variances * start._trust[:, frames]
        return replace(start, variances=self.variances.index_copy(1, frames, variances))

    def frames(self, within: float = math.inf) -> Tensor:
        """The frames (count,) in use that are lit from `within` so many pupil radii of the axis; at least a few."""
        radii = self.model.radii().mean(0).where(self.scene.in_use, torch.inf)
        nearest = radii.sort().values[: MIN_FRAMES if self.stated.patterns.single else 2]
        return ((radii <= max(within, 1.01 * float(nearest[-1]))) & radii.isfinite()).nonzero()[:, 0]

    def grids(self, frames: Tensor, samples: float = COARSE, upsample: int | None = None) -> Grids:
        """Without `upsample`, the specimen's grid is just fine enough for `frames` (count,)."""
        band, grid = OVERSAMPLING * self.model.band(frames), self.specimen.grid
        rows, columns = (
            length * upsample if upsample else fast_length(math.ceil(band * length) + 4) for length in grid
        )
        return self.model.grids(self.scene.size, grid, (rows, columns), samples)

    def on(self, grids: Grids) -> Specimen:
        return replace(self.specimen.resampled(grids.shape), wavefront=self.model.wavefront(grids))

    def optics(self, grids: Grids, frames: Tensor, windows: Windows | None = None) -> Optics:
        """Of `frames` (count,)."""
        return self.model.optics(grids, windows or self.model.windows(frames, grids.grid))

    def misfit(self, grids: Grids, frames: Tensor, windows: Windows | None = None) -> Misfit:
        """Of `frames` (count,), with each pixel at a weight of 1."""
        optics = self.optics(grids, frames, windows)
        light, least = background(self.scene, self.flaws)[:, frames], self.scene.floor[:, frames] / 2
        light = light if light[..., 1:].any() else light[..., :1]
        return Misfit(optics, self.scene.measurements(frames), light, self.scene.likelihood, least=least)

    def intensities(self, frames: Tensor) -> Tensor:
        """The specimen's light (batch, count, rows, columns) in `frames` (count,)."""
        grids = self.grids(frames)
        return self.optics(grids, frames).intensities(self.on(grids).field())[:, 0]

    def variances_of(self, frames: Tensor, misfit: Misfit, field: Tensor, share: float = 1.0) -> Tensor:
        """(batch, count), given the `misfit` of `frames` (count,). One that has not been fitted gets a `share` of what
        `field` (batch, 1, rows, columns) leaves, so that it cannot pull the specimen far."""
        variances = self.variances[:, frames]
        if not variances.isnan().any():
            return variances / self._trust[:, frames]
        first = share * misfit.frame_variances(field) + 100 * LEAST_VARIANCE * self.scene.levels[:, frames]
        return variances.where(~variances.isnan(), first).nan_to_num(1) / self._trust[:, frames]

    def extend_spectrum(self, within: float, monitor: Monitor) -> "Estimate":
        """Visit once, from the axis outwards, the frames `within` so many pupil radii that have not been fitted. A
        descent would find their phases all at once, and so at random."""
        frames = self.frames(within)
        # An error in a half-lit frame's direct light would be turned into speckle.
        unfitted, dark = self.variances[0, frames].isnan(), self.model.radii()[:, frames].amin(0) > HALF_LIT
        new = frozenset((unfitted & dark).nonzero()[:, 0].tolist())
        if not new or unfitted.all() or monitor.interrupted:
            return self
        grids = self.grids(frames)
        lit = self.on(replace(grids, shape=self.specimen.shape)).field()  # the curvature may have changed since its fit
        problem = Problem(self.misfit(grids, frames), resample(lit, grids.shape), self.settled, Effort(1))
        bright = self.frames(1)
        kept, bearable = self.misfit(grids, bright), SPOILT * self.scene.levels[:, bright].nansum(1)
        # Where a pixel's sum is dark but the light beside it is not, a whole correction can overshoot without end. And
        # direct light that the setup does not foresee spoils the bright field.
        for relaxation in RELAXATIONS:
            field = Sequential(relaxation=relaxation, frames=new).improve(problem, monitor, 1)
            spoilt = (kept.frame_variances(field) - self.variances[:, bright]).nansum(1) > bearable
            if ((squared_norm(field) < 2 * squared_norm(problem.guess)) & ~spoilt).all():
                return replace(self, specimen=self.on(grids).moved_to(field))
        return self

    def refine(
        self, within: float, steps: int, free: Collection[str], monitor: Monitor, stage: str = "starting"
    ) -> "Estimate":
        """Descend on the specimen and the `free` flaws, with the frames `within` so many pupil radii. Then bring the
        frames' variances and the specimen's prior up to date."""
        if monitor.interrupted:
            return self
        frames, unfitted = self.frames(within), bool(self.variances.isnan().all())
        # Pixels that are taken for points give their fill no slope.
        grids = (self.changed(fill=0 * self.gain) if "fill" in free else self).grids(frames)
        specimen, windows = self.on(grids), self.model.windows(frames, grids.grid)
        plain = self.misfit(grids, frames, windows)
        variances = self.variances_of(frames, plain, specimen.field(), FIRST_SHARE if unfitted else 1)
        counts, spread = plain.data.counts(), spreads(self.stated, self.scene)
        samples, optical = counts.sum(1).clamp_min(1), not set(free) <= {*LIGHT, "curvature"}

        def apply(flaws: Flaws, misfit: Misfit) -> tuple[Misfit, Tensor | None]:
            moved = optical or "curvature" in free
            model = (
                replace(flawed(self.stated, flaws, self.dark_field), widest_na=self.model.widest_na)
                if moved
                else self.model
            )
            optics = model.optics(grids, windows) if optical else misfit.optics
            wavefront = model.wavefront(grids) if "curvature" in free else specimen.wavefront
            return replace(misfit, optics=optics, background=background(self.scene, flaws)[:, frames]), wavefront

        tempering = (math.prod(grids.frame) * samples / len(frames)).sqrt() / PIXELS_A_PRIOR
        posterior = Posterior(
            specimen,
            plain.weighted(1 / variances[:, None, :, None]),
            self.flaws,
            {name: spread[name] for name in spread if name in free and (name in LIGHT or spread[name].any())},
            tempering,
            apply,
            LOW_FREQUENCY * self.model.pupil_cycles / specimen.fineness,
        )
        step = PosteriorDescent(posterior, steps, samples)
        losses = drive(step, monitor, stage).losses
        step.optimiser.settle()
        flaws, specimen = posterior.found()
        fitted, wavefront = apply(flaws, plain)
        specimen = replace(specimen, wavefront=wavefront)
        settled, occam = Laplace.of(specimen).occam(math.prod(grids.frame) / math.prod(grids.grid))
        # The fit takes up as large a share of the noise as it has settled unknowns for each sample.
        variances = fitted.frame_variances(specimen.field()) / (1 - settled / samples).clamp_min(0.2)[:, None]
        variances = variances + LEAST_VARIANCE * self.scene.levels[:, frames].nan_to_num(1)
        if not variances.isfinite().any():  # frames that fit nothing; the verdict will say so
            return replace(self, objective=torch.full_like(samples, torch.inf), gain=0 * samples)
        prior = tempering * sum(surprise(flaws[name], spread[name]) for name in spread)
        return replace(
            self,
            flaws=flaws,
            specimen=rewhitened(specimen, grids.seen(specimen.planes), settled),
            variances=self.variances.index_copy(1, frames, variances),
            objective=(((counts * variances.log()).sum(1) / 2 + occam + prior) / samples).nan_to_num(torch.inf),
            settled=settled,
            gain=torch.stack([each[len(each) // 2 :][:1].sum() - each[-1:].sum() for each in losses]).to(samples)
            / samples,
        )

    def with_final_prior(self) -> "Estimate":
        """The noise that many dark frames bring in has passed for slopes, and so has weakened the prior."""
        dark = (self.dark_field & self.scene.in_use).sum(1) * self.scene.measured_share()
        factor = (dark / MANY_DARK).sqrt().clamp(1, MOST_STRENGTHENED)
        specimen = self.specimen
        stronger = replace(
            specimen, whitening=specimen.whitening * factor[:, None, None], rounding=specimen.rounding * factor
        )
        return replace(self, specimen=stronger)

    def conjugated(self) -> "Estimate":
        """The other one that fits as well."""
        model, specimen = self.model.conjugated(), self.specimen
        signs = specimen.planes.new_tensor([1, -1])
        mirrored = replace(
            specimen,
            planes=specimen.planes * signs[:, None, None],
            whitening=specimen.whitening * signs,
            wavefront=None if specimen.wavefront is None else -specimen.wavefront,
        )
        return replace(self.under(model), specimen=mirrored)
