"""Short solves of the innermost frames, which judge a model of the microscope."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.scene import Scene
from fpinv.instruments.microscope.stages import descended, started
from fpinv.physics.leds import MicroscopeModel, Rim
from fpinv.problem import Problem
from fpinv.solvers.driver import Monitor

MARGIN_PX = 16  # enough for the geometry, though not for the slowest phase
RADII, WIDE_RADII, STEPS = 1.4, 2.3, 10
UNEVEN = 1.2  # the factor by which an LED's amplitude may be off
BEATEN = 1.5  # a rim that fits the other one's object this much worse needs no trial of its own
EXACT = 0.005  # an amplitude residual this small leaves nothing to calibrate
WHITE = 0.035  # nor does one whose neighbouring pixels are surely less correlated than this
FALLING = 0.95  # a fit goes on while each round leaves less than this share of its residual
ROUNDS, ROUND_PIXELS = 6, 2**16  # small frames can afford more rounds


def _fitted(scene: Scene, frames: Tensor, image: Tensor | None, steps: int, monitor: Monitor) -> Problem:
    """The problem of `frames` (count,), so many steps on from `image` (1, 1, rows, columns) or from nothing."""
    problem = started(scene, frames, monitor) if image is None else scene.problem(frames, scene.grids(frames), image)
    return descended(problem, steps, monitor)


def short_solve(
    scene: Scene, microscope: MicroscopeModel, image: Tensor | None, steps: int, monitor: Monitor
) -> tuple[float, Tensor]:
    """Under `microscope`, from `image` (1, 1, rows, columns): the residual, and the image."""
    frames, scene = scene.frames(RADII), scene.under(microscope, MARGIN_PX)
    problem = _fitted(scene, frames, image, steps, monitor)
    residuals, trust = scene.variances(problem, frames)[:, frames].sqrt(), scene.trust()[:, frames]
    return float(((residuals * trust).sum() / trust.sum()).nan_to_num(torch.inf)), problem.guess


def trial(scene: Scene, microscope: MicroscopeModel, monitor: Monitor) -> float:
    """The residual of a short solve from nothing."""
    return short_solve(scene, microscope, None, 2 * STEPS, monitor)[0]


def trial_of_geometry(scene: Scene, microscope: MicroscopeModel, monitor: Monitor) -> float:
    """A shorter `trial` that forgives uneven LEDs. Beside a faint specimen, they leave more than any fault of the
    geometry."""
    frames, image = scene.frames(RADII), None
    for steps in (0, STEPS):
        problem = _fitted(scene.under(microscope, MARGIN_PX), frames, image, steps, monitor)
        image, predicted, measured = problem.guess, _predicted(scene, frames, problem), scene.amplitudes[:, frames]
        ratios = (measured * predicted).nanmean((2, 3)) / predicted.square().mean((2, 3))
        evened = measured / ratios.nan_to_num(1).clamp(1 / UNEVEN, UNEVEN)[..., None, None]
        scene = replace(scene, amplitudes=scene.amplitudes.index_copy(1, frames, evened))
    return short_solve(scene, microscope, image, 0, monitor)[0]


def _predicted(scene: Scene, frames: Tensor, problem: Problem) -> Tensor:
    """The amplitudes (1, count, rows, columns) for the guess of `problem`, which is that of `frames` (count,)."""
    return (problem.misfit.optics.intensities(problem.guess)[:, 0] + scene.background[:, frames, None, None]).sqrt()


def sharp_rim(scene: Scene, monitor: Monitor) -> tuple[MicroscopeModel, float, Tensor | None]:
    """The scene's microscope with the sharp rim that fits better, its residual, and the object (1, 1, rows, columns)
    that left it. Unless the frames are periodic, the residual is infinite and there is no object."""
    best, rival = (replace(scene.microscope, rim=rim) for rim in (Rim.SHARP_ON_WHOLE_BINS, Rim.SHARP))
    if not _edges_join(scene):
        return best, math.inf, None
    residual, image = short_solve(scene, best, None, STEPS + 2, monitor)
    if short_solve(scene, rival, image, 0, monitor)[0] < BEATEN * residual:
        trials = [(*short_solve(scene, each, image, 6, monitor), each) for each in (best, rival)]
        residual, image, best = min(trials, key=lambda each: each[0])
    return best, residual, image


@dataclass(frozen=True)
class PeriodicFit:
    """How well frames fit as a simulation by FFT would make them."""

    microscope: MicroscopeModel  # with the sharp rim that fits better
    residual: float = math.inf  # infinite where the frames' edges do not join
    image: Tensor | None = None  # (1, 1, rows, columns)
    complete: bool = False  # whether only noise is left
    slow: bool = False  # whether the object was hard to find, so that the residual may be its fault

    @classmethod
    def of(cls, scene: Scene, monitor: Monitor) -> "PeriodicFit":
        best, residual, image = sharp_rim(scene, monitor)
        if image is None:
            return cls(best)
        scene, wide = scene.under(best), None
        fit = cls(best, residual, image, _only_noise(scene, residual, image))
        # An object with a strong phase needs more frames and more steps.
        for _ in range(max(1, min(ROUNDS, ROUND_PIXELS // scene.amplitudes[0, 0].numel()))):
            if fit.complete:
                break
            wide = descended(wide or started(scene, scene.frames(WIDE_RADII), monitor), 4 * STEPS, monitor)
            residual, image = short_solve(scene, best, wide.guess, STEPS, monitor)
            falling = residual < FALLING * fit.residual
            if residual < fit.residual:
                fit = cls(best, residual, wide.guess, _only_noise(scene, residual, image), fit.slow or falling)
            if not falling:
                break
        return fit


def _edges_join(scene: Scene) -> bool:
    """Whether the frames' opposite edges join as smoothly as neighbouring lines do."""
    frames = scene.amplitudes[:, scene.frames(RADII)]
    for lines in (frames, frames.mT):
        first, second, last, before_last = (lines[:, :, index] for index in (0, 1, -1, -2))
        inside = ((second - first).square() + (last - before_last).square()).nanmean() / 2
        if (first - last).square().nanmean() > 4 * inside:
            return False
    return True


def _only_noise(scene: Scene, residual: float, image: Tensor) -> bool:
    """Whether the `residual` that a periodic object (1, 1, rows, columns) leaves is negligible or white. A fault of
    the microscope would leave an error that has come through the lens, and is smooth."""
    if residual < EXACT:
        return True
    frames = scene.frames(RADII)
    errors = _predicted(scene, frames, scene.problem(frames, scene.grids(frames), image)) - scene.amplitudes[:, frames]
    products = errors * torch.stack([errors.roll(1, 2), errors.roll(1, 3)])
    return bool(products.nanmean() / errors.square().nanmean() + 3 * (~products.isnan()).sum().rsqrt() < WHITE)
