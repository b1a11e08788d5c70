"""From nothing to a good field: the inner frames first, as they fix the slow phase, and then the rest."""

from dataclasses import replace

import torch
from torch import Tensor

from fpinv.microscope.scene import INNER, Scene
from fpinv.priors.pixels import Pixels
from fpinv.problem import Problem
from fpinv.solvers.descent import descend
from fpinv.solvers.driver import Monitor, drive
from fpinv.solvers.projections import Sequential

INNER_STEPS = (25, 35)
STAGE = "starting"


def start(scene: Scene, frames: Tensor, monitor: Monitor) -> Tensor:
    """A rough object (batch, 1, rows, columns) from `frames` (count,)."""
    return drive(Sequential(scene.problem(frames, scene.grids(frames)), 2), monitor, STAGE).estimate


def descend_on(scene: Scene, frames: Tensor, image: Tensor, steps: int, monitor: Monitor) -> Tensor:
    """Improve `image` (batch, 1, rows, columns) on `frames` (count,), with no prior."""
    problem = scene.problem(frames, scene.grids(frames), image)
    return drive(descend(problem, Pixels(problem), steps), monitor, STAGE).estimate


def extend(scene: Scene, used: Tensor, image: Tensor, monitor: Monitor) -> Tensor:
    """Widen the spectrum of `image` (batch, 1, rows, columns), made from frames `used` (count,), by all the others."""
    frames = scene.frames()
    others = frames[~torch.isin(frames, used)]
    if not len(others):
        return image
    return drive(Sequential(scene.problem(others, scene.grids(frames), image), 1), monitor, STAGE).estimate


def first_estimate(scene: Scene, upsample: int, monitor: Monitor) -> Problem:
    """The problem of all the frames, with a guess that has its slow phase and a noise level from its residual."""
    inner = scene.frames(INNER)
    image = start(scene, inner, monitor)
    for count in INNER_STEPS:  # each run scales its steps anew, by a better estimate of the spectrum
        image = descend_on(scene, inner, image, count, monitor)
    frames = scene.frames()
    image = descend_on(scene, frames, extend(scene, inner, image, monitor), 5, monitor)
    variances = scene.variances(frames, image)
    problem = scene.reweighted(variances).problem(frames, scene.grids(frames, upsample), image)
    optics, samples = problem.misfit.optics, problem.misfit.data.counts().sum(1)
    seen = optics.frame[0] * optics.frame[1] / (optics.grid[0] * optics.grid[1])
    fitted = 2 * seen * (optics.coverage() > 0.25).sum((1, 2, 3)) / samples  # the share of the noise that the fit took up
    return replace(problem, noise=(variances.nanmedian(1).values / (1 - fitted).clamp_min(0.25)).sqrt())
