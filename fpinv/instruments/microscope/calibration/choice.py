"""How much of a capture's microscope is to be found, and on which part of the field."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fpinv.calibration import Channel
from fpinv.capture import Region
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.periodic import fit_periodic
from fpinv.instruments.microscope.calibration.probes import by_alignment, by_fit
from fpinv.instruments.microscope.calibration.search import Found, calibrate, fit_specimen, margin_for, refocus
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import FOCUS, LIGHT
from fpinv.instruments.microscope.estimator.free_field import over_grid, plain_problem, with_sharp_edge
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import BRIGHT, FOLLOWING, Schedule
from fpinv.instruments.microscope.levelling import surface_of, thumbnail
from fpinv.job import Job
from fpinv.physics.leds import Edge
from fpinv.physics.optics import extend_into_margin
from fpinv.physics.panel import own_curvature
from fpinv.result import Result

PATCH_PX, WHOLE_PATCH_PX = 128, 160  # calibration takes a patch of the first side from frames beyond the second
SURE_ENOUGH = 0.15  # of the LEDs' own curvature: a standard error that tiles can bear
SURELY = 4  # standard errors by which light must converge, before the phase's sign is turned for it
DRIFTED = 0.2  # of what the last time's field leaves of a frame, that is taken for its variance


@dataclass(frozen=True)
class Search:
    """Each way of searching gives what was found, and the map of the field."""

    cleaner: Cleaner
    known: Channel  # as stated, or as an earlier calibration has it
    job: Job
    whole: Scene | None  # None if the field is to be tiled
    upsample: int

    def run(self) -> tuple[Found, FieldMap]:
        lens, leds = self.known.setup.microscope
        stated = FieldMap.of(self.known, self.cleaner.capture.size, self.job.device)
        if not self.whole and leds.height_mm and not leds.wavefront_radius_mm and not lens.calibrated:
            stated = stated.curved(1e-3 / leds.height_mm)
        stated = stated.curved(0) if self.whole and self.whole.periodic else stated
        if not self.job.method.needs.calibrated:
            found = self._as_published(stated)
        elif self.whole and self.whole.periodic and not lens.calibrated:
            found = self._periodic(self.whole, stated)
        elif self.whole and lens.calibrated and self.job.options.previous is not None:
            found = self._following(self.whole, stated, self.job.options.previous)
        else:
            return self._on_a_patch(stated)
        return found, replace(stated, microscope=found.estimate.model)

    def schedule(self, size: tuple[int, int]) -> Schedule:
        return Schedule.of(size, self.job.options.steps, self.job.method.needs.light)

    def _patch(self) -> tuple[Scene, Region]:
        size = self.cleaner.capture.size
        if self.whole and (max(size) <= WHOLE_PATCH_PX or self.whole.periodic):
            return self.whole, self.cleaner.patch(max(size))
        region = self.cleaner.patch(PATCH_PX)
        return self.cleaner.scene([region], self.job.device), region

    def _as_published(self, stated: FieldMap) -> Found:
        """The baselines take every capture for periodic, and its geometry as stated."""
        scene, model = self.whole or self._patch()[0], replace(stated.microscope, edge=Edge.SHARP_ON_WHOLE_BINS)
        first = Estimate.first(replace(scene, periodic=True), model, 0)
        return Found(with_sharp_edge(first, None, self.job.monitor)[0] if scene.periodic else first, changed=False)

    def _periodic(self, scene: Scene, stated: FieldMap) -> Found:
        job, first, guess = self.job, Estimate.first(scene, stated.microscope, 0), None
        grids = first.grids(first.frames(), upsample=self.upsample)
        if job.options.init is not None:
            guess = over_grid(job.initial_image((1, *grids.shape)), grids) / self.cleaner.bright**0.5
        elif job.method.needs.own_start and job.options.steps != 0:
            first = with_sharp_edge(first, None, job.monitor)[0]
            guess = job.method.start(job.pose(plain_problem(first, first.frames(), grids)), job.monitor).guess
        return fit_periodic(
            scene, stated.microscope, self.schedule(scene.size), job.monitor, job.options.calibrate, guess
        )

    def _following(self, scene: Scene, known: FieldMap, previous: Result) -> Found:
        """From the specimen and the focus of the time before."""
        channel, index = previous.calibration.nearest(self.known.setup)
        before = FieldMap.of(channel, scene.size, self.job.device).microscope
        first = Estimate.first(scene, replace(known.microscope, phase=before.phase), margin_for(scene))
        images = (np.atleast_3d(each)[..., index] for each in (previous.amplitude, previous.unwrapped_phase()))
        amplitude, phase = (torch.from_numpy(image.copy())[None, None].to(self.job.device) for image in images)
        grid = tuple(length * previous.upsample for length in first.specimen.grid)
        planes = extend_into_margin(torch.cat([amplitude / self.cleaner.bright**0.5, phase], 1), (grid[0], grid[1]))
        start = first.from_planes(planes, BRIGHT, DRIFTED)
        return Found(self.schedule(scene.size).run(start, FOLLOWING, FOCUS, self.job.monitor), self.known.orientation)

    def _on_a_patch(self, stated: FieldMap) -> tuple[Found, FieldMap]:
        (scene, region), (lens, leds), job = self._patch(), self.known.setup.microscope, self.job
        local, schedule = stated.at([region]), self.schedule(scene.size)
        if lens.calibrated:
            found = replace(refocus(scene, local, schedule, job.monitor), orientation=self.known.orientation)
        elif job.options.calibrate:
            found = calibrate(scene, local, schedule, job.monitor)
        elif job.options.init is not None:
            return Found(Estimate.first(scene, local, margin_for(scene)), changed=False), stated
        else:
            found = Found(fit_specimen(scene, local, self.light, schedule, job.monitor), changed=False)
        model = found.estimate.model
        if "curvature" not in self.light:
            return found, stated.through(replace(model, curvature=local.curvature), region)
        surface = surface_of(thumbnail(found.estimate.seen()[0]), model, scene.size, leds.height_mm)
        found = replace(found, inverted=surface.converges)
        if not found.changed:
            return found, stated.curved(surface.curvature)
        model = replace(
            model,
            sines=model.sines - surface.tilt.to(model.sines),
            curvature=torch.full_like(model.na, surface.curvature),
        )
        field_map = stated.through(model, region)
        if job.monitor.interrupted or (measured := self._measured(field_map, found, region)) is field_map:
            return found, field_map
        curvature = float(measured.microscope.curvature)
        converges = curvature < -own_curvature(leds.height_mm) / 2
        if converges and curvature > -SURELY * measured.curvature_error:
            return found, field_map
        return replace(found, inverted=converges), measured

    def _measured(self, guessed: FieldMap, found: Found, home: Region) -> FieldMap:
        """Tiles take their angles from the map, while a whole field goes on to fit its curvature."""
        aligned = guessed.refined(self.cleaner, home, by_alignment)
        own = own_curvature(self.known.setup.microscope[1].height_mm)
        if self.whole or aligned.curvature_error < SURE_ENOUGH * own:
            return aligned
        light, schedule = even_light(found.estimate), self.schedule(found.estimate.scene.size)
        probe = partial(by_fit, light=light, schedule=schedule, monitor=self.job.monitor)
        return min(aligned, guessed.refined(self.cleaner, home, probe), key=lambda each: each.curvature_error)

    @property
    def light(self) -> tuple[str, ...]:
        """The flaws that are fitted even where the microscope is to stay as it is."""
        lens, leds = self.known.setup.microscope
        return LIGHT if lens.calibrated or leds.wavefront_radius_mm else (*LIGHT, "curvature")


def even_light(estimate: Estimate, count: int = 1) -> dict[str, Tensor]:
    """The dark level and the even part of the stray light of a batch of one, for `count` other patches."""
    stray = torch.zeros_like(estimate.flaws["stray"])
    stray[..., 0] = estimate.flaws["stray"][..., 0]
    return {"dark": estimate.flaws["dark"].repeat(count), "stray": stray.repeat(count, 1, 1)}
