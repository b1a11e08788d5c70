"""From solved patches to a result: levelled, in the frames' own unit, with its calibration and its verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from fpinv.calibration import Calibration, Channel
from fpinv.capture import Stack
from fpinv.devices import item_of, mapped
from fpinv.instruments.microscope.calibration.setups import changes, corrected_setup, with_exposures_in_gains
from fpinv.instruments.microscope.estimator.flaws import background
from fpinv.instruments.microscope.levelling import Surface, offset_of, surface_of, thumbnail
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.instruments.microscope.solving import Solved
from fpinv.instruments.microscope.verdict import judge
from fpinv.instruments.radiometry import exposures, stated_dark
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.specimen import transmission
from fpinv.result import Fit, Result, StopReason

PUPIL_PICTURE = 96


@dataclass(frozen=True)
class Record:
    """What is said of one solved patch, or of all the tiles, beside the images."""

    residuals: Residuals  # a batch of one
    noise: Tensor  # ()
    guessed: Tensor  # ()
    trust: Tensor  # (frames,)
    losses: Tensor  # (steps,)
    reason: StopReason

    @classmethod
    def of(cls, solved: Solved, item: int) -> "Record":
        values = (each[item] for each in (solved.noise, solved.guessed, solved.trust, solved.losses))
        return mapped(Tensor.cpu, cls(item_of(solved.residuals, item), *values, solved.reasons[item]))  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class Finish:
    """Takes the light's own amplitude and phase out of a specimen, strip by strip."""

    surface: Surface
    light: Tensor | None  # (2, rows, columns), from a blank slide
    shape: tuple[int, int]
    unit: float

    @classmethod
    def of(cls, plan: Plan, model: MicroscopeModel, small: Tensor) -> "Finish":
        """For a specimen whose `thumbnail` is `small`, as it was solved under `model`."""
        capture, known, previous = plan.cleaner.capture, plan.search.known, plan.search.job.options.previous
        light = None if known.light is None else torch.from_numpy(known.light)
        small = _without(light, small.cpu(), small.shape[1], slice(None))
        if previous is not None:  # what has not moved since then serves as glass, so that nothing flickers
            step, index = max(1, previous.stored_field.shape[0] // 1024), previous.calibration.nearest(capture.setup)[1]
            small[1] -= thumbnail(
                torch.from_numpy(np.atleast_3d(previous.unwrapped_phase()[::step, ::step])[None, ..., index].copy())
            )[0]
        if not plan.levelled or (plan.search.whole and plan.found.estimate.scene.periodic):
            surface = offset_of(small)
        else:
            surface = surface_of(small, model, capture.size, capture.setup.microscope[1].height_mm)
        shape = (capture.size[0] * plan.upsample, capture.size[1] * plan.upsample)
        return cls(surface, light, shape, math.sqrt(plan.cleaner.bright))

    def __call__(self, planes: Tensor, maps: Mapping[str, Tensor], top: int = 0) -> dict[str, np.ndarray]:
        """The field and the maps of a strip, from its `planes` (2, rows, columns) and `maps` (rows, columns)."""
        rows = slice(top, top + planes.shape[1])
        amplitude, phase = _without(self.light, planes, self.shape[0], rows)
        phase = phase - self.surface.phase(self.shape, rows).to(phase.device)
        field = transmission(torch.stack([amplitude * self.unit, phase])[None])[0, 0]
        scaled = {name: image if "phase" in name else image * self.unit for name, image in maps.items()}
        return {name: image.cpu().numpy() for name, image in {"field": field, "phase": phase, **scaled}.items()}


def _without(light: Tensor | None, planes: Tensor, height: int, rows: slice) -> Tensor:
    """Some `rows` (2, rows, columns) of a specimen that is `height` high, without the `light` (2, any, any)."""
    if light is None:
        return planes
    y, x = ((torch.arange(length) + 0.5) * (2 / length) - 1 for length in (height, planes.shape[2]))
    places = torch.stack(torch.meshgrid(x, y[rows], indexing="xy"), 2)[None]
    amplitude, phase = grid_sample(light[None], places, padding_mode="border", align_corners=False)[0].to(planes.device)
    return torch.stack([planes[0] / amplitude, planes[1] - phase])


def whole_result(plan: Plan, solved: Solved, item: int) -> Result:
    planes, model = solved.grids.seen(solved.planes[item]), plan.found.estimate.model
    finish = Finish.of(plan, model, thumbnail(planes))
    images = finish(planes, {name: solved.grids.seen(image[item, 0]) for name, image in solved.maps.items()})
    aberration = None if solved.aberration is None else solved.aberration[item, 0].cpu()
    result = result_of(plan, model, finish.surface, images, Record.of(solved, item), aberration)
    return replace(
        result, fits=(replace(result.fits[0], surround=(solved.fields[item, 0] * finish.unit).cpu().numpy()),)
    )


def calibrated_channel(plan: Plan) -> Channel:
    """Without a method's solve."""
    estimate, model = plan.found.estimate, plan.field_map.microscope
    if not plan.search.whole:
        return channel_of(plan, model, Surface(torch.zeros(()), torch.zeros(2), float(model.curvature)))
    return channel_of(plan, estimate.model, Finish.of(plan, estimate.model, thumbnail(estimate.seen()[0])).surface)


def channel_of(plan: Plan, model: MicroscopeModel, surface: Surface) -> Channel:
    """The calibrated `model`, which takes on what the `surface` has taken from the specimen."""
    stated, known, terms = plan.cleaner.capture.setup, plan.search.known, plan.field_map.pupil_terms
    model = with_exposures_in_gains(model.cpu())
    setup = corrected_setup(stated, replace(model, sines=model.sines - surface.tilt)) if plan.found.changed else stated
    radius_mm = round(1e-3 / surface.curvature, 2) if abs(surface.curvature) > 1e-8 else None
    setup = setup.changed(leds={"wavefront_radius_mm": radius_mm})
    return Channel(setup, plan.found.orientation, None if terms is None else terms.cpu().numpy(), known.light)


def result_of(
    plan: Plan,
    model: MicroscopeModel,
    surface: Surface,
    images: Mapping[str, Stack],
    record: Record,
    aberration: Tensor | None = None,
) -> Result:
    """`aberration` (height, width) is a factor on the pupil."""
    cleaner, estimate, channel = plan.cleaner, plan.found.estimate, channel_of(plan, model, surface)
    capture, variances, model = (
        cleaner.capture,
        record.residuals.variances[0],
        with_exposures_in_gains(model.cpu()),
    )
    across = torch.linspace(-1.05, 1.05, PUPIL_PICTURE)[None, None] * model.na
    pupil = model.pupils(across, across, torch.ones(1, 1), model.widest_na / PUPIL_PICTURE / 3)[0, 0]
    if aberration is not None:
        rows, columns = (torch.linspace(0, length - 1, PUPIL_PICTURE).round().long() for length in aberration.shape)
        pupil = pupil * aberration[rows[:, None], columns]
    light = background(replace(estimate.scene, floor=0 * estimate.scene.floor), estimate.flaws)[0].cpu()
    fit = Fit(
        model.edge.value,
        pupil.numpy(),
        cleaner.stored_background(light if plan.search.whole else light[:, :1]).numpy(),
        record.trust.numpy(),
        model.sines[0].numpy(),
        aberration=None if aberration is None else aberration.numpy(),
        exposures=(exposures(capture.setup) * model.exposures[0]).numpy(),
    )
    said = changes(capture.setup, channel) if plan.found.changed else None
    verdict, notes, check = judge(plan, model, said, record.residuals, float(record.guessed), record.reason)
    unwrapped = plan.search.job.method.needs.calibrated
    return Result(
        images["field"],
        Calibration(capture.setup, (channel,)),
        cleaner.centre_frame(),
        record.losses.numpy(),
        variances.sqrt().numpy(),
        record.reason,
        residual=math.sqrt(variances.nansum() / cleaner.levels[~variances.isnan()].abs().sum()),
        noise_level=float(record.noise) * math.sqrt(cleaner.bright),
        dark_level=stated_dark(capture),
        fits=(fit,),
        maps={name: image for name, image in images.items() if name != "field" and (unwrapped or name != "phase")},
        verdict=verdict,
        notes=notes,
        findings={
            "check": check,
            "cleaning": cleaner.summary(),
            "calibration": said,
        },
    )
