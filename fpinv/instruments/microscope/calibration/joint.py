"""Fitting the microscope along with the object."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor, nn

from fpinv.instruments.microscope.calibration.panel import moved, pose_between
from fpinv.instruments.microscope.scene import Scene
from fpinv.physics.leds import Grids, MicroscopeModel
from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import power, to_spectrum
from fpinv.physics.pupil import MODES, RADIAL
from fpinv.priors.pixels import Pixels
from fpinv.problem import Problem
from fpinv.solvers.descent import QuasiNewton
from fpinv.solvers.driver import Monitor, drive

EVERYTHING = ("pose", "places", "na", "phase", "fading", "gains", "background")
NA_HEADROOM = 1.04

# How far real microscopes are from their statement: single LEDs, in pupil radii; logarithms of gains; radians.
SPREADS = {"places": 0.02, "gains": 0.5, "fading": 0.2, "phase": 0.3, "na": 0.03, "background": 0.002}
CORRELATED_SAMPLES = 300  # residuals are not independent, so the data count for less against those spreads


class _Joint(Pixels):
    """The object's pixels, and changes to the microscope in units in which each is about equally stiff."""

    tolerance = 0.008  # of the loss, in a step

    def __init__(
        self,
        problem: Problem,
        scene: Scene,
        frames: Tensor,
        grids: Grids,
        stated: MicroscopeModel,
        free: Collection[str],
    ) -> None:
        super().__init__(problem)
        self.scene, self.frames, self.grids, self.fixed = scene, frames, grids, problem.misfit
        self.start_microscope = microscope = scene.microscope.showing(frames)
        self.windows = microscope.windows()
        poses = torch.stack([pose_between(stated.sines[0], sines) for sines in microscope.sines])
        # Each spread is measured from what was stated, or for the pupil from where this fit starts.
        self.already = {
            "places": microscope.sines - moved(stated.sines.expand_as(microscope.sines), poses),
            "gains": (microscope.gains / stated.gains).log(),
            "fading": microscope.fading - stated.fading,
        }
        variance = problem.misfit.frame_variances(problem.guess).median(1).values.clamp_max(0.06**2)
        spreads = SPREADS | {"places": SPREADS["places"] * microscope.widest_na}
        spreads["background"] += float(scene.background.median())  # the dark level is known only to its own noise
        self.springs = {name: CORRELATED_SAMPLES * variance / spreads[name] ** 2 for name in spreads if name in free}
        stiffness = _stiffness(problem, scene, frames, grids)
        self.units = {
            name: (
                stiffness[name]
                + self.springs.get(name, 1e-9 + 0 * variance).view(-1, *[1] * (stiffness[name].ndim - 1))
            ).rsqrt()
            for name in free
        }
        self.unchanged = variance.new_zeros(())
        self.changes = nn.ParameterDict({name: torch.zeros_like(unit) for name, unit in self.units.items()})

    def change(self, name: str) -> Tensor:
        return self.changes[name] * self.units[name] if name in self.units else self.unchanged

    def microscope(self) -> MicroscopeModel:
        start, change = self.start_microscope, self.change
        sines = moved(start.sines, change("pose")) if "pose" in self.units else start.sines
        return replace(
            start,
            sines=sines + change("places"),
            gains=start.gains * change("gains").exp(),
            na=(start.na * change("na").exp()).clamp_max(start.widest_na),
            phase=start.phase + change("phase"),
            fading=start.fading + change("fading"),
        )

    def background(self) -> Tensor:
        return (self.scene.background[:, self.frames] + self.change("background")).abs()

    def misfit(self, image: Tensor) -> Tensor:
        optics = self.microscope().optics(self.grids, self.windows)
        return Misfit(optics, self.fixed.data, self.background(), self.fixed.likelihood)(image)

    def penalty(self) -> Tensor:
        strays = ((spring, self.already.get(name, 0.0) + self.change(name)) for name, spring in self.springs.items())
        energies = [spring * stray.reshape(len(spring), -1).square().sum(1) for spring, stray in strays]
        return torch.stack(energies).sum(0) / 2


class _JointDescent(QuasiNewton):
    """Stops when the loss all but ceases to fall. The object's slow phase goes on moving long after that."""

    def __init__(self, problem: Problem, joint: _Joint, steps: int) -> None:
        super().__init__(problem, joint, steps)
        self.misfit = joint.misfit

    def gain(self, image: Tensor) -> Tensor:
        return (self.loss / self.optimiser.loss - 1).abs()


def _stiffness(problem: Problem, scene: Scene, frames: Tensor, grids: Grids) -> dict[str, Tensor]:
    """Roughly, the misfit's second derivative by each unknown."""
    microscope, optics, data = scene.microscope.showing(frames), problem.misfit.optics, problem.misfit.data
    energy = power(to_spectrum(problem.guess))
    counts = data.counts().repeat_interleave(optics.per_frame, 1)[..., None, None]
    energy_seen = optics.crop(energy)[:, 0] * counts
    # A frame does not feel the phase of its undiffracted light, which is in the few brightest bins.
    diffracted = energy_seen.minimum(energy.flatten(1).topk(25).values[:, -1, None, None, None] * counts)
    passed = power(optics.pupils)
    leds = microscope.windows()[0].flatten()

    def by_led(values: Tensor) -> Tensor:
        return torch.zeros_like(microscope.gains).index_add_(1, leds, values)

    along_rows, along_columns = microscope.bins_per_sine(grids.grid)
    slopes = (
        power(optics.pupils.diff(dim=2))[..., 1:] * along_rows**2
        + power(optics.pupils.diff(dim=3))[:, :, 1:] * along_columns**2
    )
    place = by_led((diffracted[..., 1:, 1:] * slopes).sum((2, 3))) / 2
    # An LED that grazes the rim would flee from it, to where the model fits more easily.
    grazing = (
        by_led((scene.trust() < 0.5 * scene.weights)[:, frames].float().repeat_interleave(optics.per_frame, 1)) > 0
    )
    offset, twist = place.sum(1), (place * microscope.sines.square().sum(2)).sum(1)
    mode = (diffracted * passed).sum((1, 2, 3))[:, None].expand(-1, len(MODES)) / 2
    whole = (energy_seen * passed).sum((2, 3))
    radial = torch.zeros_like(mode).index_fill_(1, torch.tensor(RADIAL, device=mode.device), 1)
    inverse_intensity = (
        data.weights / (data.amplitudes.square() + data.amplitudes.square().mean(3, keepdim=True) / 10 + 1e-12)
    ).sum((1, 3))
    return {
        "pose": torch.stack([offset, offset, twist, twist], 1),
        "places": place.masked_fill(grazing, torch.inf)[..., None].expand(-1, -1, 2),
        "na": 2 * offset * microscope.na**2,
        "phase": mode,
        "fading": whole.sum(1, keepdim=True) / radial,
        "gains": by_led(whole),
        "background": inverse_intensity / 4 + 1,
    }


def fit_jointly(
    scene: Scene,
    stated: MicroscopeModel,
    frames: Tensor,
    guess: Tensor,
    free: Collection[str],
    steps: int,
    monitor: Monitor,
) -> tuple[Scene, Tensor]:
    """Refine the object, from `guess` (batch, 1, rows, columns), and the `free` parts of the microscope on `frames`
    (count,). `stated` is the microscope as the setup has it. Returns both."""
    widest = float(scene.microscope.na.max()) * (NA_HEADROOM if "na" in free else 1)
    scene = replace(scene, microscope=replace(scene.microscope, widest_na=widest))
    grids = scene.grids(frames)
    problem = scene.problem(frames, grids, guess)
    joint = _Joint(problem, scene, frames, grids, stated, free)
    step = _JointDescent(problem, joint, steps)
    image = drive(step, monitor, "calibrating").estimate
    step.optimiser.settle()
    with torch.no_grad():
        microscope = replace(joint.microscope(), lit=scene.microscope.lit)
        return replace(
            scene, microscope=microscope, background=scene.background.index_copy(1, frames, joint.background())
        ), image
