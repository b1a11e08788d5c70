"""All that is settled of one capture at one wavelength before a method is run."""

from dataclasses import dataclass, replace

from fpinv.calibration import Channel
from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.instruments.microscope.calibration.choice import Search, even_light
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.search import Found, fit_bright_field, margin_for, widen
from fpinv.instruments.microscope.calibration.wavefront import with_wavefront
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT
from fpinv.instruments.microscope.estimator.schedule import NEAR, Schedule
from fpinv.instruments.microscope.geometry import faults
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.job import Job


@dataclass(frozen=True)
class Plan:
    search: Search
    found: Found  # of the whole field, once it is `started`, or else of the patch on which it was calibrated
    field_map: FieldMap
    levelled: bool = True  # whether the light's own phase is to be taken out of the result

    @classmethod
    def of(cls, capture: Capture, known: Channel, job: Job, upsample: int, tiled: bool) -> "Plan":
        if found := faults(capture.setup, capture.size):
            raise InputError(f"{capture.name}: {found[0]}")
        job.method.check(capture.setup, upsample)
        cleaner = Cleaner.of(capture, job.likelihood)
        if job.method.needs.own_start and job.options.weights:  # a network that reads raw frames needs them all
            cleaner = replace(cleaner, empty=cleaner.empty & False)
        search = Search(cleaner, known, job, None if tiled else cleaner.scene([None], job.device), upsample)
        return cls(search, *search.run())

    def unexplained(self) -> float:
        """The share of the inner frames' structure that the estimate surely leaves."""
        return Residuals.within(self.found.estimate, NEAR).surely_left()

    @property
    def cleaner(self) -> Cleaner:
        return self.search.cleaner

    @property
    def upsample(self) -> int:
        return self.search.upsample

    @property
    def schedule(self) -> Schedule:
        return self.search.schedule(self.cleaner.capture.size)

    def with_sign(self, inverted: bool) -> "Plan":
        """The frames fit the conjugate field as well, with every LED on the opposite side."""
        if not (inverted and self.found.changed):
            return replace(self, found=replace(self.found, inverted=False))
        found = replace(self.found, estimate=self.found.estimate.conjugated(), inverted=True)
        return replace(self, found=found, field_map=self.field_map.conjugated())

    def started(self) -> "Plan":
        """With an estimate of the whole field, unless that is to be tiled."""
        scene, job, model = self.search.whole, self.search.job, self.field_map.microscope
        if scene is None or scene.size == self.found.estimate.scene.size:
            return self
        light, margin, schedule = even_light(self.found.estimate), margin_for(scene), self.schedule
        if job.options.init is not None:
            estimate = Estimate.first(scene, model, margin, light)
        else:
            estimate = fit_bright_field(scene, model, self.search.light, schedule, job.monitor, light, margin)
            if "curvature" in self.search.light and self.found.changed:
                estimate = with_wavefront(estimate, self.cleaner.capture.setup.microscope[1].height_mm, job.monitor)
            estimate = widen(estimate, LIGHT, schedule, job.monitor)
        return replace(self, found=replace(self.found, estimate=estimate))
