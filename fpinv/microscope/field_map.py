"""How the microscope changes across a wide field: the LEDs' angles, and the pupil."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.capture import Region
from fpinv.microscope.brightfield import align
from fpinv.microscope.cleaning import Cleaner
from fpinv.microscope.panel import moved, pose_between
from fpinv.physics.leds import Microscope

PROBE_PX = 128
FIRST_REACH = 0.1  # pupil radii by which the stated height moves the angles at the first probes
GROWTH = 3.0  # each ring of probes lies this much further out, and starts from what the last one found
TRUSTED = 0.6  # of the share that the middle probe explains


@dataclass(frozen=True)
class FieldMap:
    microscope: Microscope  # at the middle
    size: tuple[int, int]
    curvature: float  # per micrometre: the light's wavefront's; one over the LEDs' height, for an ideal objective
    phase_terms: Tensor | None = None  # (3, modes): the pupil's change with x, with y and with r^2, in half fields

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

    def at(self, regions: list[Region]) -> Microscope:
        """A batch, with one item for each region."""
        places = self.places(regions)
        local = self.microscope.mapped(lambda tensor: tensor.expand(len(regions), *tensor.shape[1:]))
        pose = torch.cat([-self.curvature * local.pixel_um * places, torch.zeros_like(places)], 1)
        phase = local.phase if self.phase_terms is None else local.phase + self.terms(places) @ self.phase_terms
        return replace(local, sines=moved(local.sines, pose), phase=phase)

    def refined(self, cleaner: Cleaner) -> "FieldMap":
        """Align the bright field in rings of small patches, from the middle outwards. Where too few of them hold
        enough detail, the map stays as it was."""
        side, pixel_um = min(PROBE_PX, *self.size), self.microscope.pixel_um
        furthest = (max(self.size) - side) / 2
        if furthest < side / 2 or not (middle := self._probe(cleaner, side, 0, 0)):
            return self
        reach = FIRST_REACH * self.microscope.widest_na / (self.curvature * pixel_um) if self.curvature else furthest
        found, rings = self, max(1, 1 + math.ceil(math.log(furthest / reach, GROWTH) - 0.3))
        for ring in range(rings):
            radius = furthest / GROWTH ** (rings - 1 - ring)
            probes = [
                found._probe(cleaner, side, down * radius, across * radius) for down in (-1, 1) for across in (-1, 1)
            ]
            probes = [probe for probe in probes if probe and probe[0] > TRUSTED * middle[0]]
            if len(probes) < 3:
                break
            places = torch.stack([probe[1] for probe in probes if probe])
            offsets = torch.stack(
                [pose_between(middle[2].sines[0], probe[2].sines[0])[:2] for probe in probes if probe]
            )
            curvatures = -(offsets * places).sum(1) / places.square().sum(1) / pixel_um
            changes = torch.cat([probe[2].phase - middle[2].phase for probe in probes if probe])
            terms = torch.linalg.pinv(self.terms(places), rtol=0.02) @ changes
            found = replace(
                self, curvature=float(curvatures.quantile(0.5)), phase_terms=terms if ring == rings - 1 else None
            )
        return found

    def _probe(
        self, cleaner: Cleaner, side: int, down: float, across: float
    ) -> tuple[float, Tensor, Microscope] | None:
        """The share explained, the place (2,) and the aligned microscope of a patch that far from the middle."""
        starts = (
            int(min(max(0, (length - side) / 2 + shift), length - side))
            for length, shift in zip(self.size, (down, across), strict=True)
        )
        rows, columns = (slice(start, start + side) for start in starts)
        expected = self.at([(rows, columns)])
        scene = cleaner.scene([(rows, columns)], expected)
        alignments = align(scene.amplitudes[0].square(), scene.vignetted[0], expected, ("as given",))
        return (
            (alignments[0].explained, self.places([(rows, columns)])[0], alignments[0].microscope)
            if alignments
            else None
        )
