"""The LED-array microscope."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fpinv.calibration import Calibration, Channel
from fpinv.capture import MIN_SIDE, Capture
from fpinv.devices import alike, batched
from fpinv.errors import InputError
from fpinv.instruments.inspection import Inspection
from fpinv.instruments.microscope.calibration.setups import channel_for
from fpinv.instruments.microscope.colour import in_colour, without_crosstalk
from fpinv.instruments.microscope.geometry import Geometry, faults
from fpinv.instruments.microscope.inspection import inspect
from fpinv.instruments.microscope.mistakes import at_one_wavelength, mend_by_trials, mend_order
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.prediction import predict
from fpinv.instruments.microscope.results import calibrated_channel, whole_result
from fpinv.instruments.microscope.solving import solve
from fpinv.instruments.microscope.tiling.tiles import needs_tiles, solve_tiled
from fpinv.instruments.microscope.verdict import UNEXPLAINED
from fpinv.io.images import LUMA
from fpinv.job import Job
from fpinv.physics.leds import Edge, MicroscopeModel
from fpinv.physics.optics import Optics, Size
from fpinv.problem import channels_first
from fpinv.result import Result, Verdict, worst
from fpinv.setup import Setup

FLAT_MM = 1e9  # the radius of a wavefront that is flat
LIGHT_PX = 8  # of the frames, in each of which a blank's light is averaged


class Microscope:
    complex_object = True

    def calibrate(self, capture: Capture, blank: Capture | None, job: Job) -> Calibration:
        mended, plans = _plans(without_crosstalk(capture), job)
        for plan in plans:
            left = plan.unexplained() if plan.found.changed else 0
            if left > UNEXPLAINED[1]:
                raise InputError(
                    f"{capture.name}: no microscope near the stated one fits these frames; check with `fpinv inspect`"
                )
        channels = [calibrated_channel(plan.started()) for plan in plans]
        if blank:
            channels = [replace(each, light=_light_of(without_crosstalk(blank), each, job)) for each in channels]
        return Calibration(mended.setup, tuple(channels), mended.notes)

    def reconstruct(self, captures: Sequence[Capture], job: Job) -> list[Result]:
        """Each wavelength of each capture is calibrated alone; those that then have one shape are solved together."""
        planned = [_plans(without_crosstalk(capture), job) for capture in captures]
        plans = [plan.started() for _, each in planned for plan in each]
        parts = {index: solve_tiled(plan) for index, plan in enumerate(plans) if not plan.search.whole}
        for group in alike(_kind(plan) if plan.search.whole else None for plan in plans):
            if plans[group[0]].search.whole:
                parts.update(zip(group, _solve_whole([plans[index] for index in group], job), strict=True))
        in_order = (parts[index] for index in range(len(plans)))
        results = [in_colour([next(in_order) for _ in each], capture.setup) for capture, each in planned]
        return [
            _with_notes(result, capture, mended)
            for result, (mended, _), capture in zip(results, planned, captures, strict=True)
        ]

    def optics(self, setup: Setup, size: Size, upsample: int | None, device: torch.device) -> list[Optics]:
        upsample = upsample or Geometry.of(setup).upsample
        models = (replace(MicroscopeModel.of(each, device), edge=Edge.SHARP) for each in setup.by_wavelength())
        shape = (size[0] * upsample, size[1] * upsample)
        return [model.optics(model.grids(size, size, shape), model.windows(grid=size)) for model in models]

    def stage(
        self, image: np.ndarray, phase: np.ndarray | None, setup: Setup, upsample: int | None
    ) -> tuple[np.ndarray, Size]:
        """The field is cropped to a whole number of the frames' pixels."""
        colours, planes = len(setup.microscope[0].wavelengths_um), [image] if phase is None else [image, phase]
        if planes[0].shape[:2] != planes[-1].shape[:2]:
            raise InputError(f"the amplitude is {planes[0].shape[:2]} and the phase {planes[1].shape[:2]}; crop one")
        planes = [np.atleast_3d(plane @ LUMA if plane.ndim == 3 and colours == 1 else plane) for plane in planes]
        field = planes[0] * (np.exp(2j * np.pi * planes[1]) if planes[1:] else 1)
        if found := faults(setup, image.shape[:2]):
            raise InputError(found[0])
        upsample = upsample or Geometry.of(setup).upsample
        size = (image.shape[0] // upsample, image.shape[1] // upsample)
        if min(size) < MIN_SIDE:
            raise InputError(f"too small to be shrunk {upsample} times; give {MIN_SIDE * upsample} pixels a side")
        shape = (size[0] * upsample, size[1] * upsample)
        field = np.broadcast_to(field[: shape[0], : shape[1]], (*shape, colours)).astype(np.complex64)
        return field[..., 0] if colours == 1 else field, size

    def predict(self, result: Result) -> Tensor:
        parts = zip(result.calibration.channels, result.fits, channels_first(result.field)[0], strict=True)
        frames, crosstalk = (
            torch.stack([predict(*part, result.upsample) for part in parts]),
            result.setup.frames.crosstalk,
        )
        return frames if crosstalk is None else torch.tensordot(torch.tensor(crosstalk), frames, 1)

    def inspect(self, capture: Capture) -> Inspection:
        return inspect(capture)


def _plans(capture: Capture, job: Job) -> tuple[Capture, list[Plan]]:
    """One for each wavelength, and the capture with the mistakes of its setup mended."""
    upsample, calibration = job.options.upsample or Geometry.of(capture.setup).upsample, job.calibration

    def plan(setup: Setup) -> Plan:
        known = channel_for(setup, calibration) if calibration else Channel(setup)
        return Plan.of(
            replace(capture, setup=setup, truth=None), known, job, upsample, needs_tiles(capture, job.options)
        )

    may_mend = (
        job.options.calibrate
        and job.method.needs.calibrated
        and not (calibration or capture.setup.microscope[0].calibrated)
    )
    capture = mend_order(capture) if may_mend else capture
    first = plan(at_one_wavelength(capture).setup)
    capture = mend_by_trials(capture, first) if may_mend else capture
    if first.cleaner.capture.setup not in capture.setup.by_wavelength():
        upsample = job.options.upsample or Geometry.of(capture.setup).upsample
        first = plan(at_one_wavelength(capture).setup)
    plans = [first if setup == first.cleaner.capture.setup else plan(setup) for setup in capture.setup.by_wavelength()]
    return capture, [each.with_sign(any(other.found.inverted for other in plans)) for each in plans]


def _with_notes(result: Result, capture: Capture, mended: Capture) -> Result:
    """A mistake that was noted and not mended leaves a doubt."""
    notes, verdict = mended.notes[len(capture.notes) :], result.verdict or Verdict.GOOD
    doubt = Verdict.DOUBTFUL if notes and mended.setup == capture.setup else Verdict.GOOD
    return replace(result, notes=(*notes, *result.notes), verdict=worst([verdict, doubt]))


def _kind(plan: Plan) -> Hashable:
    """Plans of one kind can be solved as a batch without changing each other's results."""
    estimate, free_field = plan.found.estimate, plan.found.free_field
    model, frames = estimate.model, estimate.frames()
    shapes = (
        estimate.specimen.shape,
        free_field is not None and free_field.shape,
        estimate.grids(frames),
        plan.upsample,
    )
    return (
        shapes,
        model.wavelength_um,
        model.pixel_um,
        model.edge,
        str((frames.tolist(), model.patterns.drive.tolist())),
    )


def _solve_whole(plans: Sequence[Plan], job: Job) -> list[Result]:
    found = batched([replace(plan.found, estimate=plan.found.estimate.without_probes()) for plan in plans])
    bright = found.estimate.settled.new_tensor([plan.cleaner.bright for plan in plans])
    solved = solve(found.estimate, found.free_field, job, plans[0].schedule, plans[0].upsample, bright)
    return [whole_result(plan, solved, item) for item, plan in enumerate(plans)]


def _light_of(blank: Capture, channel: Channel, job: Job) -> np.ndarray:
    """The smooth amplitude and phase (2, rows, columns) of bare glass."""
    radius_mm = channel.setup.microscope[1].wavefront_radius_mm or FLAT_MM
    setup = channel.setup.changed(
        frames={"periodic": False}, optics={"calibrated": False}, leds={"wavefront_radius_mm": radius_mm}
    )
    job, blank = replace(job, options=replace(job.options, calibrate=False)), replace(blank, setup=setup, truth=None)
    plan = Plan.of(blank, replace(channel, setup=setup), job, 2, needs_tiles(blank, job.options))
    plan = replace(plan.started(), levelled=False)
    result = _solve_whole([plan], job)[0] if plan.search.whole else solve_tiled(plan)
    planes = torch.from_numpy(np.stack([result.amplitude / np.median(result.amplitude), result.phase]))
    return avg_pool2d(planes, 2 * LIGHT_PX, ceil_mode=True).numpy()
