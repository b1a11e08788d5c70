"""From nothing to a good field: the inner frames first, as they fix the slow phase, and then the rest."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fpinv.microscope.effort import Effort
from fpinv.microscope.scene import INNER, Scene
from fpinv.physics.leds import Grids
from fpinv.priors.pixels import Pixels
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem
from fpinv.solvers.descent import descend
from fpinv.solvers.driver import Monitor, drive
from fpinv.solvers.projections import Sequential

FAINT, LEAST_EASE = 0.03, 0.4  # with less noise than this, the start needs only so much of the prior's weight
SPENT = 8  # the steps that a scene's `start` is taken to have had
RELAXATIONS = (2.2, 1.8, 1.0)  # overshooting settles a strong phase sooner; a plain pass then calms the noise
STAGE = "starting"


def projected(problem: Problem, passes: int, monitor: Monitor, relaxation: float = 1.0) -> Problem:
    """With its guess improved by so many sequential passes."""
    step = Sequential(problem, passes)
    step.relaxation = relaxation
    return replace(problem, guess=drive(step, monitor, STAGE).estimate)


def started(scene: Scene, frames: Tensor, monitor: Monitor) -> Problem:
    """The problem of `frames` (count,), with a rough guess."""
    return projected(scene.problem(frames, scene.grids(frames)), 2, monitor)


def roughed_out(problem: Problem, monitor: Monitor) -> tuple[Problem, Tensor]:
    """For a generator: the problem after three passes, and its guess (batch, 1, rows, columns) before the last."""
    for relaxation in RELAXATIONS:
        before, problem = problem.guess, projected(problem, 1, monitor, relaxation)
    return problem, before


def descended(problem: Problem, steps: int, monitor: Monitor, prior: type[Pixels] = Pixels) -> Problem:
    """With its guess improved by so many steps."""
    if not steps or monitor.interrupted:
        return problem
    return replace(problem, guess=drive(descend(problem, prior(problem), steps), monitor, STAGE).estimate)


def extended(scene: Scene, grids: Grids, used: Tensor, image: Tensor, monitor: Monitor) -> Problem:
    """The problem of all the frames. Its guess is `image` (batch, 1, rows, columns), which was made from frames
    `used` (count,), with its spectrum widened by one pass over the others."""
    frames = scene.frames()
    problem, others = scene.problem(frames, grids, image), (~torch.isin(frames, used)).tolist()
    step = Sequential(problem, 1)
    step.order = [frame for frame in step.order if others[frame]]
    return replace(problem, guess=drive(step, monitor, STAGE).estimate) if step.order else problem


def smoothed(scene: Scene, problem: Problem, steps: int, monitor: Monitor) -> Problem:
    """The inner frames' problem after so many steps under a little total variation. A fit with no prior would
    take up their noise, and bend the slow phase to do it."""
    if not steps:
        return problem
    noise = scene.variances(problem, scene.frames(INNER)).nanquantile(0.1, 1).sqrt()
    eased = replace(problem, noise=noise * (noise / FAINT).clamp(LEAST_EASE, 1) ** 2)
    return descended(eased, steps, monitor, TotalVariation)


def first_estimate(scene: Scene, grids: Grids, image: Tensor | None, effort: Effort, monitor: Monitor) -> Problem:
    """The problem of all the frames, with a guess that has its slow phase and a noise level from its residual.
    `image` (batch, 1, rows, columns) is a start, if there is one."""
    inner, frames = scene.frames(INNER), scene.frames()
    problem = scene.problem(inner, scene.grids(inner), scene.resumed() if image is None else image, wary=True)
    if image is None:
        problem = projected(problem, 2 if scene.start is None else 1, monitor)
    for steps in (max(0, effort.inner[0] - SPENT * (scene.start is not None)), effort.inner[1]):
        problem = smoothed(scene, problem, steps, monitor)
    problem = descended(extended(scene, grids, inner, problem.guess, monitor), effort.outer, monitor)
    variances = scene.variances(problem, frames)
    changes = (scene.reweighted(variances).weights / scene.weights).nan_to_num(0)
    misfit = problem.misfit.weighted(changes[:, None, frames, None])
    seen = math.prod(grids.frame) / math.prod(grids.grid)
    # The fit takes up as large a share of the noise as it has unknowns for each sample.
    fitted = 2 * seen * (misfit.optics.coverage() > 0.25).sum((1, 2, 3)) / misfit.data.counts().sum(1)
    noise = (variances.nanmedian(1).values / (1 - fitted).clamp_min(0.25)).sqrt()
    return replace(problem, misfit=misfit, noise=noise, polish=effort.polish_under(float(noise.max())))
