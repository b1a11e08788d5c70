"""How the microscope changes across a wide field: the LEDs' angles, and the pupil."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.capture import Capture, Region
from fpinv.instruments.microscope.calibration.brightfield import Alignment, align
from fpinv.instruments.microscope.calibration.panel import moved, pose_between
from fpinv.instruments.microscope.calibration.specimen import patch_of
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.physics.leds import MicroscopeModel

PROBE_PX = 128
FIRST_REACH = 0.1  # pupil radii by which the stated height moves the angles at the first probes
GROWTH = 3.0  # each ring of probes lies this much further out, and starts from what the last one found
TRUSTED = 0.6  # of the share that the first probe explains


@dataclass(frozen=True)
class FieldMap:
    microscope: MicroscopeModel  # at the middle
    size: tuple[int, int]
    curvature: float  # per micrometre: the light's wavefront's; one over the LEDs' height, for an ideal objective
    phase_terms: Tensor | None = None  # (3, modes): the pupil's change with x, with y and with r^2, in half fields

    @classmethod
    def stated(cls, capture: Capture, wide: bool, device: torch.device) -> "FieldMap":
        """As the setup has it. Unless that gives the wavefront, the light is flat, but over a `wide` field."""
        leds = capture.setup.microscope[1]
        radius_mm = leds.wavefront_radius_mm or (leds.height_mm if wide else None)
        return cls(MicroscopeModel.of(capture.setup, device), capture.size, 1e-3 / radius_mm if radius_mm else 0.0)

    def places(self, regions: list[Region]) -> Tensor:
        """The regions' middles (count, 2) as (x, y), in pixels from the field's."""
        middles = [
            [(span.start + span.stop - length) / 2 for span, length in zip(region, self.size, strict=True)]
            for region in regions
        ]
        return self.microscope.sines.new_tensor(middles).flip(1)

    def terms(self, places: Tensor) -> Tensor:
        """(count, 2) in pixels to (count, 3), which multiply `phase_terms`."""
        places = places / (max(self.size) / 2)
        return torch.cat([places, places.square().sum(1, keepdim=True)], 1)

    def at(self, regions: list[Region]) -> MicroscopeModel:
        """A batch, with one item for each region."""
        places = self.places(regions)
        local = self.microscope.mapped(lambda tensor: tensor.expand(len(regions), *tensor.shape[1:]))
        pose = torch.cat([-self.curvature * local.pixel_um * places, torch.zeros_like(places)], 1)
        phase = local.phase if self.phase_terms is None else local.phase + self.terms(places) @ self.phase_terms
        return replace(local, sines=moved(local.sines, pose), phase=phase)

    def through(self, local: MicroscopeModel, region: Region) -> "FieldMap":
        """The map that changes as this one does, and has the microscope `local` at `region`."""
        backwards = FieldMap(local, self.size, -self.curvature, None if self.phase_terms is None else -self.phase_terms)
        return replace(self, microscope=backwards.at([region]))

    def refined(self, cleaner: Cleaner) -> "FieldMap":
        """Align the bright field in rings of small patches, from the calibrated one outwards. Where too few of them
        hold enough detail, the map stays as it was."""
        side, pixel_um, (row, column) = min(PROBE_PX, *self.size), self.microscope.pixel_um, cleaner.specimen
        furthest, home = max(row, column, self.size[0] - row, self.size[1] - column) - side / 2, cleaner.patch(side)
        if furthest < side / 2 or not (first := self._probe(cleaner, home)):
            return self
        reach = FIRST_REACH * self.microscope.widest_na / abs(self.curvature * pixel_um) if self.curvature else furthest
        found, rings = self, max(1, 1 + math.ceil(math.log(furthest / reach, GROWTH) - 0.3))
        start = self.places([home])
        for ring in range(rings):
            radius = furthest / GROWTH ** (rings - 1 - ring)
            corners = [(row + down, column + across) for down in (-radius, radius) for across in (-radius, radius)]
            regions = [patch_of(self.size, side, corner) for corner in corners]
            probes = [
                (region, probe.microscope)
                for region in regions
                if (self.places([region]) - start).norm() > radius / 3
                and (probe := found._probe(cleaner, region))
                and probe.explained > TRUSTED * first.explained
            ]
            if len(probes) < 3:
                break
            places = self.places([region for region, _ in probes])
            offsets = torch.stack([pose_between(first.microscope.sines[0], each.sines[0])[:2] for _, each in probes])
            curvatures = -(offsets * (places - start)).sum(1) / (places - start).square().sum(1) / pixel_um
            changes = torch.cat([each.phase - first.microscope.phase for _, each in probes])
            terms = torch.linalg.pinv(self.terms(places) - self.terms(start), rtol=0.02) @ changes
            found = replace(
                self, curvature=float(curvatures.quantile(0.5)), phase_terms=terms if ring == rings - 1 else None
            ).through(self.at([home]), home)
        return found

    def _probe(self, cleaner: Cleaner, region: Region) -> Alignment | None:
        expected = self.at([region])
        scene = cleaner.scene([region], expected)
        return next(iter(align(scene.amplitudes[0].square(), scene.vignetted[0], expected, ("as given",))), None)
