"""From an estimate to the problem that a method is given, and from its outcome to fields."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.errors import InputError
from fpinv.instruments.microscope.estimator.estimate import FINE, LOW_FREQUENCY, Estimate
from fpinv.instruments.microscope.estimator.flaws import hardly_shows_focus
from fpinv.instruments.microscope.estimator.free_field import over_grid, plain_problem, with_all_frames
from fpinv.instruments.microscope.estimator.schedule import Schedule
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.job import Job
from fpinv.physics.information import probe, probing
from fpinv.physics.leds import Grids
from fpinv.physics.optics import resample
from fpinv.physics.pupil import DEFOCUS
from fpinv.physics.specimen import Specimen, transmission
from fpinv.priors.coupled import Laplace
from fpinv.problem import Problem, WarmUp, per_item
from fpinv.result import StopReason
from fpinv.solvers.deviations import specimen_deviations

MAX_OBJECT_PIXELS = 2**26  # of one solve, tiled or not
FOCUS_DOUBT = 0.4  # of the detail, that is in doubt for each radian of a defocus which the frames hardly show
UNWRAPPED_FINENESS = 2  # a free field is unwrapped on so many pixels for each of the frames', at most


@dataclass(frozen=True)
class Solved:
    """A batch of patches, in the solver's unit, on the result's grid with its margin."""

    grids: Grids
    fields: Tensor  # (batch, 1, rows, columns), as they are lit
    planes: Tensor  # (batch, 2, rows, columns): the specimen's amplitude and unwrapped phase
    maps: dict[str, Tensor]  # each (batch, 1, rows, columns)
    residuals: Residuals
    noise: Tensor  # (batch,)
    trust: Tensor  # (batch, frames)
    guessed: Tensor  # (batch,): the share of the detail within the LEDs' band that the frames leave to the prior
    losses: list[Tensor]
    reasons: list[StopReason]
    aberration: Tensor | None = None  # (batch, 1, height, width): what `epry` found


def solve(
    estimate: Estimate, free_field: Tensor | None, job: Job, schedule: Schedule, upsample: int, bright: Tensor
) -> Solved:
    """`bright` (batch,) is each patch's unit of intensity. A `free_field` is as `Found` has it."""
    frames, options = estimate.frames(), job.options
    grids = estimate.grids(frames, FINE, max(upsample, math.ceil(estimate.model.band(frames))))
    if math.prod(grids.shape) > MAX_OBJECT_PIXELS:
        raise InputError(f"an object of {grids.shape[0]} x {grids.shape[1]} is too large; lower --upsample or --tile")
    problem = _posed(estimate.with_final_prior(), free_field, grids, job, schedule, bright)
    if options.noise_level is not None:
        problem = replace(problem, noise=options.noise_level / bright.sqrt())
    outcome = job.solve(problem)
    field, misfit = (
        outcome.estimate,
        replace(problem.misfit, optics=problem.misfit.optics.aberrated(outcome.aberration)),
    )
    residuals = Residuals.of(misfit, field, frames, len(estimate.stated.patterns.lit))
    specimen = problem.specimen or _unwrapped(estimate, field)
    maps, guessed = dict(outcome.maps), torch.zeros_like(problem.noise)
    if problem.specimen:
        guessed = Laplace.of(specimen, problem.noise**2).guessed(
            specimen, misfit.optics, estimate.model.pupil_cycles, problem.noise
        )
    if problem.specimen and hardly_shows_focus(estimate.stated, estimate.scene):
        doubt = (FOCUS_DOUBT * estimate.model.phase[:, DEFOCUS].abs()).clamp_max(0.8)  # no failure by itself
        guessed = (1 - (1 - guessed**2) * (1 - doubt**2)).sqrt()
    if options.uncertainty and "phase_deviation" not in maps and not job.monitor.interrupted:
        own = replace(grids, shape=misfit.optics.shape)
        final = _on(estimate, specimen, own, field)
        final = final if problem.specimen else estimate.with_planes(final.planes).specimen
        about = replace(
            problem, misfit=misfit, noise=problem.noise.fmax(residuals.variances.nanmedian(1).values.sqrt())
        )
        about = replace(about, specimen=_informed(final, about, estimate))
        maps |= specimen_deviations(about, own.seen, estimate.model.pupil_cycles, guessed, job.monitor)
    grids = replace(grids, shape=(grids.grid[0] * upsample, grids.grid[1] * upsample))
    fields = resample(field, grids.shape)
    weights = problem.misfit.data.weights.amax((1, 3)).clamp_max(1)
    return Solved(
        grids,
        fields,
        _on(estimate, specimen, grids, fields).planes,
        {
            name: image if image.shape[2:] == grids.shape else interpolate(image, grids.shape, mode="bilinear")
            for name, image in maps.items()
        },
        residuals,
        problem.noise,
        torch.zeros_like(estimate.variances).index_copy_(1, frames, weights),
        guessed,
        outcome.losses,
        outcome.reasons,
        outcome.aberration,
    )


def _on(estimate: Estimate, specimen: Specimen, grids: Grids, field: Tensor) -> Specimen:
    """The specimen near this one that has the `field` (batch, 1, *grids.shape)."""
    return replace(estimate, specimen=specimen).on(grids).moved_to(field)


def _unwrapped(estimate: Estimate, field: Tensor) -> Specimen:
    rows, columns = (min(UNWRAPPED_FINENESS * each, 512) if each < 512 else each for each in estimate.specimen.grid)
    return replace(estimate.specimen, planes=estimate.planes_of(resample(field, (rows, columns))))


def _posed(
    estimate: Estimate, free_field: Tensor | None, grids: Grids, job: Job, schedule: Schedule, bright: Tensor
) -> Problem:
    """The problem of all the frames in use, with the start that the method is due."""
    needs, frames = job.method.needs, estimate.frames()
    if job.options.init is not None:
        image = job.initial_image((1, *grids.seen(torch.empty(grids.shape, device="meta")).shape))
        problem = plain_problem(estimate, frames, grids, over_grid(image, grids) / per_item(bright.sqrt()))
        left = Residuals.of(problem.misfit, problem.guess, frames, len(estimate.stated.patterns.lit))
        white = (left.variances - left.shared).nanmedian(1).values.fmin(estimate.variances.nanmedian(1).values)
        return replace(
            problem, noise=white.clamp_min(0).sqrt(), effort=replace(schedule.final, steps=problem.effort.steps)
        )
    if not needs.calibrated:
        return plain_problem(estimate, frames, grids)
    if needs.own_start and job.options.steps == 0:
        return job.method.start(job.pose(plain_problem(estimate, frames, grids)), job.monitor)
    if free_field is not None:
        problem = with_all_frames(estimate, grids, free_field, schedule, job.monitor)
    else:
        problem = specimen_problem(estimate, estimate.grids(frames, FINE) if needs.coupled else grids, schedule)
    # The guess fits the noise too. A light method's own steps mend that, but networks know no noise so coarse.
    return problem if needs.light else replace(problem, warm_up=(WarmUp(),))


def specimen_problem(estimate: Estimate, grids: Grids, schedule: Schedule) -> Problem:
    """Of all the frames in use, each weighed by its own variance."""
    frames = estimate.frames()
    specimen, misfit = estimate.on(grids), estimate.misfit(grids, frames)
    variances = estimate.variances_of(frames, misfit, field := specimen.field())
    typical = variances.median(1, keepdim=True).values
    misfit = misfit.weighted((typical / variances)[:, None, :, None])
    problem = Problem(misfit, field, typical[:, 0].sqrt(), schedule.final, fitted=True)
    return replace(problem, specimen=_informed(specimen, problem, estimate))


def _informed(specimen: Specimen, problem: Problem, estimate: Estimate) -> Specimen:
    """With the information of the problem's misfit, in its unit."""
    white, low = probing(problem.misfit), LOW_FREQUENCY * estimate.model.pupil_cycles / specimen.fineness
    information, _ = probe(lambda planes: white(transmission(planes, specimen.wavefront)), specimen.planes, low)
    return replace(specimen, information=information)
