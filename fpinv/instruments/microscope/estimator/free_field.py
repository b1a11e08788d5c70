"""A fast start with free complex pixels, for a simulation that is just as stated.

With next to no noise, it is the answer too: a prior has nothing to add, and a phase that jumps is best left wrapped.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.schedule import OVERLAPPING, Schedule
from fpinv.physics.leds import Edge, Grids
from fpinv.physics.optics import extend_into_margin, resample
from fpinv.physics.specimen import transmission
from fpinv.priors.pixels import Pixels
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Effort, Problem
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor
from fpinv.solvers.projections import Sequential

FAINT, LEAST_EASE = 0.03, 0.4  # with less noise than this, the start needs only so much of the prior's weight
TYPICAL, LEAST_TRUST = 2.0, 0.03  # frames that are fitted within this multiple of the median variance get full weight


def plain_problem(estimate: Estimate, frames: Tensor, grids: Grids, guess: Tensor | None = None) -> Problem:
    """Of `frames` (count,), each pixel at a weight of 1. It starts from `guess` (batch, 1, rows, columns), on any grid
    over the same field, or else from the amplitude of the innermost frames."""
    if guess is None:
        model, scene = estimate.model, estimate.scene
        radii = model.radii().amin(0).where(scene.in_use, torch.inf)
        inner = radii <= radii.min() + 0.3
        light = scene.amplitudes[:, inner].square() / model.direct()[:, inner, None, None]
        image = light.nanmean(1, keepdim=True).sqrt()
        image = image.where(~image.isnan(), image.nanmean((2, 3), keepdim=True).nan_to_num(1))
        image = resample(extend_into_margin(image, grids.grid), grids.shape).real
        guess = transmission(torch.cat([image, model.wavefront(grids)], 1))
    noise = torch.zeros_like(estimate.settled)
    return Problem(estimate.misfit(grids, frames), resample(guess, grids.shape), noise, Effort(50))


def over_grid(image: Tensor, grids: Grids) -> Tensor:
    """An image (1, 1, rows, columns) of what the frames see, as an object (1, 1, *grids.shape)."""
    return extend_into_margin(image.to(torch.complex64), grids.shape)


def with_sharp_edge(
    estimate: Estimate, guess: Tensor | None, monitor: Monitor, thorough: bool = True
) -> tuple[Estimate, Problem]:
    """Under the sharp edge that fits better, with the problem of its inner frames after a first descent."""
    frames = estimate.frames(OVERLAPPING)
    whole, exact = (
        estimate.under(replace(estimate.stated, edge=edge)) for edge in (Edge.SHARP_ON_WHOLE_BINS, Edge.SHARP)
    )
    problem = plain_problem(whole, frames, whole.grids(frames), guess)
    if guess is None:
        problem = replace(problem, guess=Sequential().improve(problem, monitor, 2))
    rivals = [(whole, descended(problem, 6, monitor))]
    rivals.append((exact, replace(rivals[0][1], misfit=exact.misfit(exact.grids(frames), frames))))
    losses = [float(problem.misfit(problem.guess).sum()) for _, problem in rivals]
    if losses[1] < (2 if thorough else 1.1) * losses[0]:
        rivals = [(each, descended(problem, 8, monitor)) for each, problem in rivals]
        losses = [float(problem.misfit(problem.guess).sum()) for _, problem in rivals]
    return rivals[losses[1] < losses[0]]


def descended(problem: Problem, steps: int, monitor: Monitor) -> Problem:
    """After so many steps under a little total variation. A fit with no prior would take up the noise, and bend the
    low-frequency phase to do it."""
    if steps <= 0 or monitor.interrupted:
        return problem
    noise = _variances(problem).nanquantile(0.1, 1).sqrt()
    eased = replace(problem, noise=noise * (noise / FAINT).clamp(LEAST_EASE, 1) ** 2)
    return replace(problem, guess=Descent(TotalVariation).improve(eased, monitor, steps))


def _variances(problem: Problem) -> Tensor:
    """(batch, frames), of the guess."""
    return problem.misfit.frame_variances(problem.guess).where(problem.misfit.data.counts() > 0, torch.nan)


def with_all_frames(estimate: Estimate, grids: Grids, inner: Tensor, schedule: Schedule, monitor: Monitor) -> Problem:
    """The problem whose guess is the field (batch, 1, rows, columns) of the `inner` frames, widened by the others."""
    frames = estimate.frames()
    problem = plain_problem(estimate, frames, grids, inner)
    if others := frozenset((~torch.isin(frames, estimate.frames(OVERLAPPING))).nonzero()[:, 0].tolist()):
        problem = replace(problem, guess=Sequential(frames=others).improve(problem, monitor, 1))
    if schedule.share > 0.6:
        problem = replace(problem, guess=Descent(Pixels).improve(problem, monitor, 3))
    return _reweighted(problem, schedule)


def _reweighted(problem: Problem, schedule: Schedule) -> Problem:
    """With the weights and the noise that the residuals of its fitted guess show."""
    variances, optics = _variances(problem), problem.misfit.optics
    typical = variances.nanmedian(1).values
    weights = (TYPICAL * typical[:, None] / variances).clamp(LEAST_TRUST, 1).nan_to_num(1)
    misfit = problem.misfit.weighted(weights[:, None, :, None])
    # The fit takes up as large a share of the noise as it has unknowns for each sample.
    seen = optics.frame[0] * optics.frame[1] / (optics.grid[0] * optics.grid[1])
    fitted = 2 * seen * (optics.coverage() > 0.25).sum((1, 2, 3)) / misfit.data.counts().sum(1)
    noise = (typical / (1 - fitted).clamp_min(0.25)).sqrt()
    return replace(problem, misfit=misfit, noise=noise, fitted=True, effort=schedule.final)
