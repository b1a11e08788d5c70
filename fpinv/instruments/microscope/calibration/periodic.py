"""Periodic frames are a simulation's, and so may well be exactly as stated."""

from dataclasses import replace

from torch import Tensor

from fpinv.instruments.microscope.calibration.search import Found, calibrate, calibrate_outer
from fpinv.instruments.microscope.estimator.brightness import in_stated_unit
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import BRIGHTNESS, EVERYTHING, LIGHT, PUPIL
from fpinv.instruments.microscope.estimator.free_field import descended, with_sharp_edge
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import INNER, NEAR, OPENING, OUTER, OVERLAPPING, Schedule
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.physics.leds import Edge, MicroscopeModel
from fpinv.priors.pixels import Pixels
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor

EXPLAINED = 2e-3  # a stated microscope that leaves less of the frames' structure than this needs no calibration
QUIET = 2e-3  # frames whose noise is less than this share of their structure need no prior
FREE_STEPS, ROUNDS, ROUND_STEPS = 30, 8, 20
FALLING = 0.85  # a fit goes on while each round leaves less than this share of what the last one did
HANDICAP = 0.02  # nats a sample by which a changed microscope must beat the stated one


def fit_periodic(
    scene: Scene, stated: MicroscopeModel, schedule: Schedule, monitor: Monitor, may_change: bool, guess: Tensor | None
) -> Found:
    """`guess` (1, 1, rows, columns) is a field to start from, if there is one."""
    first, field, left, quiet = _fit_freely(Estimate.first(scene, stated, 0), schedule, monitor, guess)
    if monitor.interrupted or (quiet and left < EXPLAINED):
        return Found(first, changed=False, free_field=field)
    # A phase that jumps is found only with free pixels, and a thick cell only from a flat start.
    starts = [
        first.from_planes(first.planes_of(field), OVERLAPPING),
        schedule.run(first, (*OPENING, INNER[0]), LIGHT, monitor),
    ]
    exact = min(
        (schedule.run(each, INNER[1:], LIGHT, monitor) for each in starts), key=lambda each: float(each.objective)
    )
    best = Found(exact, changed=False)
    if may_change and not monitor.interrupted and min(left, Residuals.within(exact, NEAR).surely_left()) > EXPLAINED:
        best = _best_of_rivals(exact, calibrate(scene, stated, schedule, monitor, outer=False), schedule, monitor)
    if quiet and left < 2 * Residuals.within(best.estimate, OVERLAPPING).surely_left():
        return Found(first, changed=False, free_field=field)
    estimate = (
        in_stated_unit(calibrate_outer(best.estimate, EVERYTHING, schedule, monitor)) if best.changed else best.estimate
    )
    return replace(best, estimate=schedule.run(estimate, OUTER, LIGHT, monitor))


def _fit_freely(
    first: Estimate, schedule: Schedule, monitor: Monitor, guess: Tensor | None
) -> tuple[Estimate, Tensor, float, bool]:
    """The estimate with its sharp edge; the inner frames' field; the share of their structure that this leaves; and
    whether they are quiet."""
    first, problem = with_sharp_edge(first, guess, monitor, schedule.share > 0.5)
    frames, left, noise = first.frames(OVERLAPPING), 1.0, 1.0
    steps = round(FREE_STEPS * schedule.share) if guess is None else 0
    for _ in range(ROUNDS):
        problem, steps = descended(problem, steps, monitor), ROUND_STEPS
        residuals = Residuals.of(problem.misfit, problem.guess, frames, len(first.stated.patterns.lit))
        before, left, noise = left, residuals.surely_left(), residuals.noise_share()
        if left < EXPLAINED or left > FALLING * before or monitor.interrupted:
            break
    quiet = noise < max(QUIET, 2 * left)
    if not quiet and left > EXPLAINED:  # what is left may be only what the prior has smoothed away
        unsmoothed = Descent(Pixels).improve(problem, monitor, ROUND_STEPS // 2)
        left = Residuals.of(problem.misfit, unsmoothed, frames, len(first.stated.patterns.lit)).surely_left()
    measured = float(problem.misfit.data.counts().mean()) / first.scene.amplitudes[0, 0].numel()
    return first, problem.guess, left, quiet and first.stated.patterns.single and measured > 0.9


def _best_of_rivals(exact: Estimate, soft: Found, schedule: Schedule, monitor: Monitor) -> Found:
    """Calibration needs a soft edge, which no simulation by FFT has. All go on from its specimen, as a strong phase
    may have stalled the `exact` fit."""
    model, stated = soft.estimate.model, exact.stated
    ideal = {name: getattr(stated, name) for name in ("na", "size", "bandwidth", "apodisation", "fill")}
    rivals = [
        (soft, soft.estimate, LIGHT),
        (soft, soft.estimate.under(replace(model, **ideal, edge=Edge.SHARP)), (*PUPIL, *BRIGHTNESS)),
    ]
    if soft.orientation == "as given":
        rivals.append(
            (soft, soft.estimate.under(replace(stated, phase=model.phase, gains=model.gains)), (*PUPIL, *BRIGHTNESS))
        )
        rivals += [(Found(exact, changed=False), each, LIGHT) for each in (exact, soft.estimate.under(stated))]
    fits = [replace(each, estimate=schedule.run(start, INNER[1:] * 2, free, monitor)) for each, start, free in rivals]
    return (
        soft
        if monitor.interrupted
        else min(fits, key=lambda each: float(each.estimate.objective) + HANDICAP * each.changed)
    )
