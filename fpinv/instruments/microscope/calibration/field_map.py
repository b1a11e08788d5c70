"""How the microscope changes across a wide field: the LEDs' angles, and the pupil."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.calibration import Channel
from fpinv.capture import Region
from fpinv.devices import repeated
from fpinv.instruments.microscope.calibration.brightfield import Alignment
from fpinv.instruments.microscope.calibration.probes import Probe
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.patches import patch_of
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.panel import moved, own_curvature
from fpinv.physics.pupil import DEFOCUS

PROBE_PX = 128
FIRST_REACH = 0.1  # pupil radii by which the light's curvature may move the angles at the first probes
GROWTH = 3.0  # each ring of probes lies this much further out, and starts from what the last one found
TRUSTED = 0.6  # of the share that the first probe explains


@dataclass(frozen=True)
class FieldMap:
    microscope: MicroscopeModel  # at the middle
    size: tuple[int, int]
    pupil_terms: Tensor | None = None  # (3, modes): the pupil phase's change with x, y and r^2, in millimetres
    curvature_error: float = math.inf  # the standard error, per micrometre, of a curvature that probes have measured

    @classmethod
    def of(cls, channel: Channel, size: tuple[int, int], device: torch.device) -> "FieldMap":
        terms = None if channel.pupil_terms is None else torch.from_numpy(channel.pupil_terms).to(device)
        return cls(MicroscopeModel.of(channel.setup, device), size, terms)

    def curved(self, curvature: float) -> "FieldMap":
        """In light whose wavefront has that curvature, per micrometre."""
        return replace(
            self, microscope=replace(self.microscope, curvature=torch.full_like(self.microscope.na, curvature))
        )

    def places(self, regions: list[Region]) -> Tensor:
        """The regions' middles (count, 2) as (x, y), in micrometres from the field's."""
        middles = [
            [(span.start + span.stop - length) / 2 for span, length in zip(region, self.size, strict=True)]
            for region in regions
        ]
        return self.microscope.sines.new_tensor(middles).flip(1) * self.microscope.pixel_um

    def at(self, regions: list[Region], direction: int = 1) -> MicroscopeModel:
        """A batch, with one item for each region."""
        places = self.places(regions)
        local = repeated(self.microscope, len(regions))
        pose = torch.cat([-direction * local.curvature[:, None] * places, torch.zeros_like(places)], 1)
        phase = (
            local.phase
            if self.pupil_terms is None
            else local.phase + direction * _terms(places / 1000) @ self.pupil_terms
        )
        return replace(local, sines=moved(local.sines, pose) if pose.any() else local.sines, phase=phase)

    def through(self, local: MicroscopeModel, region: Region) -> "FieldMap":
        """The map that changes as this one does, and has the microscope `local` at `region`."""
        return replace(self, microscope=replace(self, microscope=local).at([region], -1))

    def conjugated(self) -> "FieldMap":
        if self.pupil_terms is None:
            return replace(self, microscope=self.microscope.conjugated())
        terms = replace(self.microscope, phase=self.pupil_terms).conjugated().phase
        return replace(self, microscope=self.microscope.conjugated(), pupil_terms=terms)

    def refined(self, cleaner: Cleaner, home: Region, probe: Probe) -> "FieldMap":
        """Probe rings of small patches, from the calibrated one outwards. Where too few of them hold enough
        detail, the map stays as it was."""
        side, (row, column) = min(PROBE_PX, *self.size), cleaner.specimen
        furthest = max(row, column, self.size[0] - row, self.size[1] - column) - side / 2
        if furthest < side / 2 or not (first := self._probed(cleaner, cleaner.patch(side), probe)):
            return self
        bend = max(abs(float(self.microscope.curvature)), own_curvature(cleaner.capture.setup.microscope[1].height_mm))
        reach = FIRST_REACH * self.microscope.widest_na / (bend * self.microscope.pixel_um)
        found, rings = self, max(1, 1 + math.ceil(math.log(furthest / reach, GROWTH) - 0.3))
        start, local, half = (
            self.places([cleaner.patch(side)]),
            self.at([home]),
            max(self.size) * self.microscope.pixel_um / 2,
        )
        for ring in range(rings):
            radius = furthest / GROWTH ** (rings - 1 - ring)
            corners = [(row + down, column + across) for down in (-radius, radius) for across in (-radius, radius)]
            probes = [
                (region, each)
                for region in (patch_of(self.size, side, corner) for corner in corners)
                if (self.places([region]) - start).norm() > radius * self.microscope.pixel_um / 3
                and (each := found._probed(cleaner, region, probe))
                and each.explained > TRUSTED * first.explained
            ]
            if len(probes) < 3:
                break
            places = self.places([region for region, _ in probes])
            changes = {
                name: torch.cat([each.flaws[name] - value for _, each in probes]) for name, value in first.flaws.items()
            }
            gaps, tilts = places - start, -changes["pose"][:, :2]
            slope = ((tilts * gaps).sum(1) / gaps.square().sum(1)).quantile(0.5)
            changes["phase"][:, DEFOCUS] = changes["defocus"]
            terms = torch.linalg.pinv(_terms(places / half) - _terms(start / half), rtol=0.02) @ changes["phase"]
            terms = terms * (1000 / half) ** terms.new_tensor([[1], [1], [2]])
            curvature, error = found.microscope.curvature + slope, _slope_error(gaps, tilts, slope)
            found = replace(self, pupil_terms=terms if ring == rings - 1 else None, curvature_error=error).through(
                replace(local, curvature=curvature), home
            )
        return found

    def _probed(self, cleaner: Cleaner, region: Region, probe: Probe) -> Alignment | None:
        return probe(cleaner.scene([region], self.microscope.na.device), self.at([region]))


def _terms(places: Tensor) -> Tensor:
    """(count, 2) to x, y and r^2: (count, 3)."""
    return torch.cat([places, places.square().sum(1, keepdim=True)], 1)


def _slope_error(places: Tensor, tilts: Tensor, slope: Tensor) -> float:
    """The standard error of the `slope` () of `tilts` against `places`, both (count, 2) and measured from a probe that
    is as noisy as the others."""
    places, left = (pad(each, (0, 0, 0, 1)) for each in (places, tilts - slope * places))
    return float((left.var(0).sum() / (left.numel() - 3) / places.var(0).sum()).sqrt())
