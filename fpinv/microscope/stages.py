"""From nothing to a good field: the inner frames first, as they fix the slow phase, and then the rest."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fpinv.microscope.scene import INNER, Scene
from fpinv.physics.leds import Grids
from fpinv.priors.pixels import Pixels
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem
from fpinv.solvers.descent import descend
from fpinv.solvers.driver import Monitor, drive
from fpinv.solvers.projections import Sequential

# Steps on the inner frames, in runs that each scale their steps anew; then on all the frames.
THOROUGH, HASTY = ((20, 30), 3), ((8, 16), 0)
FAINT = 0.03  # with less noise than this, the start needs hardly any prior
STAGE = "starting"


def start(scene: Scene, frames: Tensor, monitor: Monitor) -> Tensor:
    """A rough object (batch, 1, rows, columns) from `frames` (count,)."""
    return drive(Sequential(scene.problem(frames, scene.grids(frames)), 2), monitor, STAGE).estimate


def _descended(problem: Problem, steps: int, monitor: Monitor) -> Problem:
    return (
        replace(problem, guess=drive(descend(problem, Pixels(problem), steps), monitor, STAGE).estimate)
        if steps
        else problem
    )


def descend_on(scene: Scene, frames: Tensor, image: Tensor, steps: int, monitor: Monitor) -> Tensor:
    """Improve `image` (batch, 1, rows, columns) on `frames` (count,), with no prior."""
    return _descended(scene.problem(frames, scene.grids(frames), image), steps, monitor).guess


def extended(scene: Scene, grids: Grids, used: Tensor, image: Tensor, monitor: Monitor) -> Problem:
    """The problem of all the frames. Its guess is `image` (batch, 1, rows, columns), which was made from frames
    `used` (count,), with its spectrum widened by one pass over the others."""
    frames = scene.frames()
    problem, others = scene.problem(frames, grids, image), (~torch.isin(frames, used)).tolist()
    step = Sequential(problem, 1)
    step.order = [frame for frame in step.order if others[frame]]
    return replace(problem, guess=drive(step, monitor, STAGE).estimate) if step.order else problem


def first_estimate(scene: Scene, grids: Grids, image: Tensor | None, hasty: bool, monitor: Monitor) -> Problem:
    """The problem of all the frames, with a guess that has its slow phase and a noise level from its residual.
    `image` (batch, 1, rows, columns) is a start, if there is one."""
    inner, (inner_steps, outer_steps) = scene.frames(INNER), HASTY if hasty else THOROUGH
    problem = scene.problem(inner, scene.grids(inner), start(scene, inner, monitor) if image is None else image)
    for steps in inner_steps:
        # A fit with no prior would take up the noise of faint frames, and bend the slow phase to do it.
        noise = scene.variances_in(problem, inner, problem.guess).nanquantile(0.1, 1).sqrt()
        eased = replace(problem, noise=noise * (noise / FAINT).clamp_max(1) ** 2)
        problem = replace(problem, guess=drive(descend(eased, TotalVariation(eased), steps), monitor, STAGE).estimate)
    problem, frames = (
        _descended(extended(scene, grids, inner, problem.guess, monitor), outer_steps, monitor),
        scene.frames(),
    )
    variances = scene.variances_in(problem, frames, problem.guess)
    changes = (scene.reweighted(variances).weights / scene.weights).nan_to_num(0)
    misfit = problem.misfit.weighted(changes[:, None, frames, None])
    seen = math.prod(grids.frame) / math.prod(grids.grid)
    # The fit takes up as large a share of the noise as it has unknowns for each sample.
    fitted = 2 * seen * (misfit.optics.coverage() > 0.25).sum((1, 2, 3)) / misfit.data.counts().sum(1)
    noise = (variances.nanmedian(1).values / (1 - fitted).clamp_min(0.25)).sqrt()
    return replace(problem, misfit=misfit, noise=noise, hasty=hasty)
