"""Cleaned frames of a batch of patches, with what is believed of the microscope that took them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fpinv.instruments.microscope.levelling import Wavefront
from fpinv.physics.leds import Grids, MicroscopeModel, Rim
from fpinv.physics.misfit import Measurements, Misfit
from fpinv.physics.optics import extend_into_margin, fast_length, resample
from fpinv.physics.pupil import DEFOCUS
from fpinv.problem import Effort, Problem

# The tails of the point spread function fall slowly, and the slowest phase is read from them.
MARGIN_PX = 80
RIM_BINS, RIM_SIDE_PX = 7.0, 128  # an LED nearer than this to the pupil's rim gives a vignetted frame
# The slow phase needs a wider berth: on quiet frames, and more so if the angle changes across the field.
WARY_RIM_BINS, WIDE_RIM_BINS = 11.0, 20.0
RIM_FLOOR = 0.3
TYPICAL = 2.0  # frames fitted within this multiple of the median variance get full weight
LEAST_TRUST = 0.03
MIN_FRAMES = 5
INNER = 1.75  # pupil radii: the bright field, and the dark-field frames that overlap it most


@dataclass(frozen=True)
class Scene:
    amplitudes: Tensor  # (batch, frames, rows, columns): the root of intensity plus floor; NaN where unmeasured
    background: Tensor  # (batch, frames): the floor and stray light, as an intensity
    weights: Tensor  # (batch, frames): how far each frame is trusted; zero leaves it out
    vignetted: Tensor  # (batch, frames): whether the frame is seen to be half lit
    microscope: MicroscopeModel
    margin: int = 0  # pixels of the object beyond the frames; half lie on each side, as the grid wraps round
    curvature: float = 0.0  # of the light's wavefront, per micrometre; the object starts with it
    start: Tensor | None = None  # (batch, 1, rows, columns): an object over the frames alone, as `without_margin` gives

    def kind(self) -> Hashable:
        """Scenes of one kind can be solved as a batch without changing each other's results."""
        microscope, stages = self.microscope, (self.frames(INNER), self.frames())
        numbers = (microscope.lit, microscope.wavelength_um, microscope.pixel_um, microscope.rim, self.curvature)
        started = self.start is not None and self.start.shape
        return numbers, started, *((tuple(frames.tolist()), self.grids(frames)) for frames in stages)

    @classmethod
    def batch(cls, scenes: Sequence["Scene"]) -> "Scene":
        """Of scenes of one kind."""
        if len(scenes) == 1:
            return scenes[0]
        names = ["amplitudes", "background", "weights", "vignetted"] + ["start"] * (scenes[0].start is not None)
        tensors: dict[str, Any] = {name: torch.cat([getattr(scene, name) for scene in scenes]) for name in names}
        first, *others = (scene.microscope for scene in scenes)
        microscope = first.mapped(lambda *values: torch.cat(values), *others)
        return replace(scenes[0], **tensors, microscope=replace(microscope, widest_na=float(microscope.na.max())))

    def under(self, microscope: MicroscopeModel, margin: int = MARGIN_PX) -> "Scene":
        """With another microscope and, unless that is periodic, a margin of at least `margin` pixels."""
        microscope = replace(microscope, widest_na=float(microscope.na.max()))
        cycles = microscope.widest_na * microscope.pixel_um / microscope.wavelength_um
        spread = 4 * int(math.sqrt(12) * float(microscope.phase[:, DEFOCUS].abs().max()) / (2 * math.pi * cycles))
        margin = max(min(margin, *self.amplitudes.shape[2:]), 12 + spread)
        return replace(self, microscope=microscope, margin=margin if microscope.rim == Rim.SOFT else 0)

    def frames(self, within: float = math.inf) -> Tensor:
        """The frames (count,) in use whose LEDs are `within` so many pupil radii of the axis; at least a few."""
        radii = (self.microscope.radii() / self.microscope.na[:, None]).where(self.weights > 0, torch.inf).amin(0)
        within = max(within, 1.05 * float(radii.sort().values[:MIN_FRAMES][-1]))
        return ((radii <= within) & radii.isfinite()).nonzero()[:, 0]

    def trust(self, wary: bool = False) -> Tensor:
        """The weights (batch, frames), lowered where the undiffracted light grazes the pupil's rim.

        Such a frame depends on the LED's size and on the specimen far outside the frames, which no model here
        holds. Only where the bright field has little else does it keep some weight. What the model lacks goes
        mostly into the slow phase, so a fit of that is `wary`, unless noise is the greater error.
        """
        microscope = self.microscope
        if microscope.rim != Rim.SOFT:
            return self.weights
        side = min(RIM_SIDE_PX, *self.amplitudes.shape[2:])
        reach = torch.full_like(self.weights[:, :1], RIM_BINS / side)
        if wary:
            bins = 2.2 * self.background.median(1, keepdim=True).values ** -0.25
            reach = reach.maximum(bins.clamp_max(WIDE_RIM_BINS if self.curvature else WARY_RIM_BINS) / RIM_SIDE_PX)
        outside = (microscope.radii() - microscope.na[:, None]) * microscope.bins_per_sine((1, 1))[0] / reach
        outside = outside * ~self.vignetted
        safely_bright = ((outside < -0.5) & (self.weights > 0)).sum(1, keepdim=True)
        return self.weights * (outside**4).clamp_max(1).maximum(torch.where(safely_bright < 3, RIM_FLOOR, 1e-4))

    def grids(self, frames: Tensor, upsample: int | None = None) -> Grids:
        """Without `upsample`, the object's grid is just fine enough for `frames` (count,)."""
        frame = (self.amplitudes.shape[2], self.amplitudes.shape[3])
        rows, columns = (fast_length(length + self.margin) if self.margin else length for length in frame)
        if upsample:
            return Grids(frame, (rows, columns), (rows * upsample, columns * upsample))
        band = 1.04 * self.microscope.showing(frames).band()
        fine_rows, fine_columns = (fast_length(math.ceil(band * length) + 4) for length in (rows, columns))
        return Grids(frame, (rows, columns), (fine_rows, fine_columns))

    def problem(self, frames: Tensor, grids: Grids, guess: Tensor | None = None, wary: bool = False) -> Problem:
        """Of `frames` (count,), from `guess` (batch, 1, rows, columns) on any grid over the same field."""
        everything = len(frames) == self.amplitudes.shape[1]
        data = Measurements.of((self.amplitudes if everything else self.amplitudes[:, frames])[:, None])
        misfit = Misfit(self.microscope.showing(frames).optics(grids), data, self.background[:, frames])
        guess = self.bright_field(grids) if guess is None else guess
        noise = torch.zeros_like(self.weights[:, 0])
        return Problem(
            misfit.weighted(self.trust(wary)[:, None, frames, None]), resample(guess, grids.shape), noise, Effort(50)
        )

    def without_margin(self, image: Tensor) -> Tensor:
        """An object (batch, 1, rows, columns) on any of this scene's grids, as a `start`."""
        grids = self.grids(self.frames(), 1)
        grids = self.grids(self.frames(), math.ceil(image.shape[2] / grids.grid[0]))
        return grids.seen(resample(image, grids.shape))

    def resumed(self) -> Tensor | None:
        """`start`, with its edges drawn out into the margin."""
        if self.start is None or not self.margin:
            return self.start
        return extend_into_margin(
            self.start, self.grids(self.frames(), self.start.shape[2] // self.amplitudes.shape[2]).shape
        )

    def bright_field(self, grids: Grids) -> Tensor:
        """A first object (batch, 1, *grid): the innermost frames' amplitude, with the light's phase."""
        radii = self.microscope.radii().amin(0).where(self.weights.amax(0) > 0, torch.inf)
        inner = self.amplitudes[:, radii <= radii.min() + 0.3 * self.microscope.widest_na]
        image = inner.square().nanmean(1, keepdim=True).sqrt()
        image = image.where(~image.isnan(), image.nanmean((2, 3), keepdim=True).nan_to_num(1))
        light = Wavefront(curvature=-self.curvature)
        return extend_into_margin(
            image,
            grids.grid,
            lambda whole: light.removed_from(whole, self.microscope.pixel_um, self.microscope.wavelength_um),
        )

    def variances(self, problem: Problem, frames: Tensor, image: Tensor | None = None) -> Tensor:
        """The mean squared residual (batch, frames) that `image` (batch, 1, rows, columns), or else the guess, leaves
        in `problem`, which is that of `frames` (count,); NaN for the other frames."""
        image = problem.guess if image is None else image
        variances = problem.misfit.frame_variances(image).where(problem.misfit.data.counts() > 0, torch.nan)
        return torch.full_like(self.weights, torch.nan).index_copy_(1, frames, variances)

    def reweighted(self, variances: Tensor) -> "Scene":
        """Trust each frame by how well it was fitted, where `variances` (batch, frames) is not NaN."""
        weights = (TYPICAL * variances.nanmedian(1, keepdim=True).values / variances).clamp(LEAST_TRUST, 1)
        return replace(self, weights=weights.where(weights.isfinite(), self.weights))
