"""From nothing to a good field: the inner frames first, as they fix the slow phase, and then the rest."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.effort import Schedule
from fpinv.instruments.microscope.scene import INNER, Scene
from fpinv.physics.leds import Grids
from fpinv.priors.pixels import Pixels
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor
from fpinv.solvers.projections import Sequential

FAINT, LEAST_EASE = 0.03, 0.4  # with less noise than this, the start needs only so much of the prior's weight
SPENT = 8  # the steps that a scene's `start` is taken to have had


def projected(problem: Problem, passes: int, monitor: Monitor) -> Problem:
    """With its guess improved by so many sequential passes."""
    return replace(problem, guess=Sequential().improve(problem, monitor, passes))


def started(scene: Scene, frames: Tensor, monitor: Monitor) -> Problem:
    """The problem of `frames` (count,), with a rough guess."""
    return projected(scene.problem(frames, scene.grids(frames)), 2, monitor)


def descended(problem: Problem, steps: int, monitor: Monitor, prior: type[Pixels] = Pixels) -> Problem:
    """With its guess improved by so many steps."""
    if not steps or monitor.interrupted:
        return problem
    return replace(problem, guess=Descent(prior).improve(problem, monitor, steps))


def extended(scene: Scene, grids: Grids, used: Tensor, image: Tensor, monitor: Monitor) -> Problem:
    """The problem of all the frames. Its guess is `image` (batch, 1, rows, columns), which was made from frames
    `used` (count,), with its spectrum widened by one pass over the others."""
    frames = scene.frames()
    problem, others = (
        scene.problem(frames, grids, image),
        frozenset((~torch.isin(frames, used)).nonzero()[:, 0].tolist()),
    )
    return replace(problem, guess=Sequential(frames=others).improve(problem, monitor, 1)) if others else problem


def smoothed(scene: Scene, problem: Problem, steps: int, monitor: Monitor) -> Problem:
    """The inner frames' problem after so many steps under a little total variation. A fit with no prior would
    take up their noise, and bend the slow phase to do it."""
    if not steps:
        return problem
    noise = scene.variances(problem, scene.frames(INNER)).nanquantile(0.1, 1).sqrt()
    eased = replace(problem, noise=noise * (noise / FAINT).clamp(LEAST_EASE, 1) ** 2)
    return descended(eased, steps, monitor, TotalVariation)


def first_estimate(scene: Scene, grids: Grids, image: Tensor | None, effort: Schedule, monitor: Monitor) -> Problem:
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
    return replace(problem, misfit=misfit, noise=noise, fitted=True, effort=effort.polish_under(float(noise.max())))
