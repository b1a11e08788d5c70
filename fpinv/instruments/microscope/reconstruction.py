"""A microscope's capture, from stored frames to a result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv import calibration as values
from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.panel import oriented, pose_between
from fpinv.instruments.microscope.calibration.search import Calibration, calibrate
from fpinv.instruments.microscope.calibration.trials import sharp_rim
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.effort import FULL_STEPS, Schedule
from fpinv.instruments.microscope.geometry import faults
from fpinv.instruments.microscope.levelling import Wavefront, plausible_wavefront, without_global_phase
from fpinv.instruments.microscope.scene import Scene
from fpinv.instruments.microscope.stages import first_estimate
from fpinv.job import Job
from fpinv.physics.leds import Grids, MicroscopeModel, Rim
from fpinv.physics.optics import extend_into_margin, resample
from fpinv.physics.pupil import DEFOCUS, defocus_modes
from fpinv.problem import Problem, WarmUp, per_item
from fpinv.result import POOR_FIT_NOTE, Fit, Result, StopReason
from fpinv.setup import Setup

PUPIL_PICTURE = 96
POOR_FIT = 0.35  # a residual of the trusted frames
MAX_OBJECT_PIXELS = 2**26  # of one solve, tiled or not


@dataclass(frozen=True)
class Solved:
    """A batch of patches."""

    fields: Tensor  # (batch, rows, columns), with the margin, in the solver's unit
    variances: Tensor  # (batch, frames)
    noise: Tensor  # (batch,)
    trust: Tensor  # (batch, frames)
    losses: list[Tensor]
    reasons: list[StopReason]
    aberration: Tensor | None = None  # (batch, 1, height, width): what `epry` found


@dataclass(frozen=True)
class Plan:
    """All that is settled before the field is solved for: one capture at one wavelength."""

    cleaner: Cleaner
    stated: MicroscopeModel
    calibration: Calibration
    field_map: FieldMap
    upsample: int
    effort: Schedule
    whole: Scene | None  # None if the field is to be tiled

    @classmethod
    def of(cls, capture: Capture, job: Job, upsample: int, tiled: bool) -> "Plan":
        if found := faults(capture.setup, capture.size):
            raise InputError(f"{capture.name}: {found[0]}")
        job.method.check(capture.setup, upsample)
        device, monitor, needs = job.device, job.monitor, job.method.needs
        field_map = FieldMap.stated(capture, tiled, device)
        stated = field_map.microscope
        cleaner, steps = Cleaner.of(capture, stated), job.options.steps
        # A network's steps, or a user's, say nothing of how good a start is wanted.
        effort = Schedule.of(capture.size, FULL_STEPS if steps and not needs.light else steps)
        whole = None if tiled else cleaner.scene([None], stated)
        if not needs.calibrated:  # the baselines run as published: periodic, and with the geometry as stated
            plain = replace(stated, rim=sharp_rim(whole, monitor)[0].rim if whole else Rim.SHARP_ON_WHOLE_BINS)
            calibration = Calibration(plain, cleaner.floor().to(device))
        else:
            calibration = calibrate(cleaner, field_map, whole, effort if job.options.calibrate else None, monitor)
        field_map = replace(field_map, microscope=calibration.microscope)
        if calibration.changed and calibration.microscope.rim == Rim.SOFT:
            field_map = field_map.refined(cleaner)
            centred = replace(calibration.microscope, sines=field_map.microscope.sines)  # with the specimen's pupil
            calibration = replace(calibration, microscope=centred)
        if whole:
            whole = replace(
                whole, background=calibration.background, curvature=field_map.curvature, start=calibration.start
            ).under(calibration.microscope)
        return cls(cleaner, stated, calibration, field_map, upsample, effort, whole)

    def solve(self, scene: Scene, job: Job, brightness: Tensor) -> Solved:
        """Solve a batch of patches, whose units of intensity are `brightness` (batch,)."""
        frames, options = scene.frames(), job.options
        fine = max(self.upsample, math.ceil(scene.microscope.showing(frames).band()))
        grids = scene.grids(frames, fine)
        if math.prod(grids.shape) > MAX_OBJECT_PIXELS:
            raise InputError(
                f"an object of {grids.shape[0]} x {grids.shape[1]} is too large; lower --upsample or --tile"
            )
        problem = _posed(scene, grids, job, self.effort)
        if options.noise_level is not None:
            problem = replace(problem, noise=options.noise_level / brightness.sqrt())
        if options.init is not None:
            start = job.initial_image((1, grids.frame[0] * fine, grids.frame[1] * fine)).to(problem.guess)
            problem = replace(
                problem,
                guess=extend_into_margin(start, grids.shape) / per_item(brightness.sqrt()),
                fitted=False,
                effort=replace(problem.effort, steps=50),
            )
        outcome = job.solve(replace(problem, misfit=replace(problem.misfit, likelihood=job.likelihood)))
        fields = resample(outcome.estimate, (grids.grid[0] * self.upsample, grids.grid[1] * self.upsample))[:, 0]
        trust = torch.zeros_like(scene.weights).index_copy_(1, frames, problem.misfit.data.weights.amax((1, 3)))
        found = replace(
            problem, misfit=replace(problem.misfit, optics=problem.misfit.optics.aberrated(outcome.aberration))
        )
        variances = scene.variances(found, frames, outcome.estimate)
        return Solved(fields, variances, problem.noise, trust, outcome.losses, outcome.reasons, outcome.aberration)

    def wavefront(self, field: Tensor) -> Wavefront:
        """What to take out of the phase of a field (rows, columns) at the middle of the frames."""
        found, height_mm = self.calibration.microscope, self.cleaner.capture.setup.microscope[1].height_mm
        if found.rim != Rim.SOFT:
            return Wavefront()
        x, y, _, _ = self.pose(found.sines[0]).tolist()
        moved, height_um = (x, y) if self.calibration.changed else None, height_mm and 1000 * height_mm
        pixel_um = found.pixel_um / self.upsample
        return plausible_wavefront(field, pixel_um, found.wavelength_um, self.field_map.curvature, height_um, moved)

    def pose(self, sines: Tensor) -> Tensor:
        """The pose (4,) of the panel with `sines` (LEDs, 2), against the stated one."""
        return pose_between(oriented(self.stated.sines[0], self.calibration.orientation), sines)

    def result(self, field: Any, surround: Tensor | None, wavefront: Wavefront, solved: Solved, item: int) -> Result:
        """`field` is the finished array; the rest is said of `item` of `solved`."""
        cleaner, found = self.cleaner, self.calibration.microscope.mapped(Tensor.cpu)
        capture, variances = cleaner.capture, solved.variances[item].cpu()
        sines = found.sines[0] - torch.tensor(wavefront.tilt)
        across = torch.linspace(-1.05, 1.05, PUPIL_PICTURE)[None, None] * found.na
        setup = _corrected_setup(capture, found, sines) if self.calibration.changed else capture.setup
        pupil, aberration = found.pupils(across, across, torch.ones(1, 1), found.widest_na / PUPIL_PICTURE), None
        if solved.aberration is not None:
            aberration = solved.aberration[item, 0].cpu()
            rows, columns = (torch.linspace(0, length - 1, PUPIL_PICTURE).round().long() for length in aberration.shape)
            pupil = pupil * aberration[rows[:, None], columns]
        radius_mm = round(1e-3 / wavefront.curvature, 2) if wavefront.curvature else None
        channel = values.Channel(setup.changed(leds={"wavefront_radius_mm": radius_mm}), self.calibration.orientation)
        fit = Fit(
            found.rim.value,
            pupil[0, 0].numpy(),
            cleaner.stored_background(self.calibration.background[0].cpu()).numpy(),
            solved.trust[item].cpu().numpy(),
            found.sines[0].numpy(),
            None if surround is None else surround.cpu().numpy(),
            None if aberration is None else aberration.numpy(),
        )
        trust = solved.trust[item].cpu()
        poor = (trust * variances).nansum() > POOR_FIT**2 * (trust * cleaner.levels).nansum()
        return Result(
            field,
            values.Calibration(capture.setup, (channel,)),
            cleaner.centre_frame(),
            solved.losses[item].numpy(),
            variances.sqrt().numpy(),
            solved.reasons[item],
            residual=math.sqrt(variances.nansum() / cleaner.levels[~variances.isnan()].sum()),
            noise_level=float(solved.noise[item]) * math.sqrt(cleaner.bright),
            fits=(fit,),
            notes=(POOR_FIT_NOTE,) if poor else (),
            findings={
                "cleaning": cleaner.summary(),
                "calibration": self.changes(channel) if self.calibration.changed else None,
            },
        )

    def changes(self, calibrated: values.Channel) -> dict[str, Any]:
        """What calibration found, in a lab's units."""
        (lens, leds), stated = calibrated.setup.microscope, self.cleaner.capture.setup.microscope[1]
        x, y, closer, turn = self.pose(self.stated.sines.new_tensor(leds.directions())).tolist()
        changes: dict[str, Any] = {"orientation": self.calibration.orientation}
        if stated.height_mm:
            height = stated.height_mm / math.exp(closer)
            changes |= {"offset_mm": [round(each * height, 3) + 0 for each in (x, y)], "height_mm": round(height, 2)}
        else:
            changes |= {"offset_sines": [round(x, 5), round(y, 5)], "scale": round(math.exp(closer), 4)}
        changes |= {"rotation_deg": round(math.degrees(turn), 3), "na": lens.na, "defocus_um": lens.defocus_um}
        changes["other_aberrations_rad"] = round(float(np.linalg.norm(lens.aberration_rad)), 3)
        return changes | {"wavefront_radius_mm": leds.wavefront_radius_mm}


def _posed(scene: Scene, grids: Grids, job: Job, effort: Schedule) -> Problem:
    """The problem of all the frames in use, with the start that the method is due."""
    needs, image = job.method.needs, None
    if not needs.calibrated:
        return scene.problem(scene.frames(), grids)
    if needs.own_start:
        problem = job.method.start(job.pose(scene.problem(scene.frames(), grids)), job.monitor)
        if problem.fitted:
            return problem
        image = problem.guess
    problem = first_estimate(scene, grids, image, effort, job.monitor)
    # The guess fits the noise too. A light method's own steps mend that, but networks know no noise so coarse.
    return problem if needs.light else replace(problem, warm_up=(WarmUp(),))


def _corrected_setup(capture: Capture, found: MicroscopeModel, sines: Tensor) -> Setup:
    def listed(values: Tensor, digits: int) -> list[Any]:
        return values.double().round(decimals=digits).tolist()

    per_micrometre = defocus_modes(float(found.na), found.wavelength_um)
    defocus = round(float(found.phase[0, DEFOCUS] / per_micrometre[DEFOCUS]), 2)
    return capture.setup.with_sines(listed(sines, 6)).changed(
        optics={
            "na": round(float(found.na), 5),
            "defocus_um": defocus,
            "aberration_rad": listed(found.phase[0] - defocus * per_micrometre, 4),
            "fading": listed(found.fading[0], 4),
        },
        leds={"brightness": listed(found.gains[0].square().clamp_min(1e-4), 4)},
    )


def solve_whole(plans: Sequence[Plan], job: Job) -> list[Result]:
    """Untiled captures whose scenes have one `Scene.kind`, as one batch."""
    scene = Scene.batch([plan.whole for plan in plans if plan.whole])
    brightness = scene.weights.new_tensor([plan.cleaner.bright for plan in plans], dtype=torch.float64)
    solved = plans[0].solve(scene, job, brightness.float())
    results = []
    for item, plan in enumerate(plans):
        rows, columns = (length * plan.upsample for length in plan.cleaner.capture.size)
        wavefront, microscope = plan.wavefront(solved.fields[item, :rows, :columns]), plan.stated
        surround = solved.fields[item] * math.sqrt(plan.cleaner.bright)
        field = wavefront.removed_from(
            surround[:rows, :columns], microscope.pixel_um / plan.upsample, microscope.wavelength_um
        )
        results.append(plan.result(without_global_phase(field).cpu().numpy(), surround, wavefront, solved, item))
    return results
