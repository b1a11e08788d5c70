"""What a setup's numbers alone say about a microscope."""

from dataclasses import dataclass

import numpy as np

from fpinv.errors import InputError
from fpinv.setup import Setup

OVERSAMPLING = 1.2  # the amplitude has finer detail than the complex field's band
MIN_RADIUS_BINS = 2
MAX_PUPIL_CYCLES = 1.0  # beyond this, four frequencies or more fold onto each of a frame's


def spacing(places: np.ndarray) -> float:
    """The typical distance from one of `places` (count, 2) to its nearest neighbour."""
    sample = places[:: len(places) // 500 + 1]
    return float(np.median(np.partition(np.linalg.norm(sample[:, None] - places, axis=2), 1)[:, 1]))


@dataclass(frozen=True)
class Geometry:
    """At the shortest wavelength."""

    pupil_cycles: float  # the pupil's radius, in cycles a pixel
    overlap: float  # the area that a typical pupil shares with its nearest neighbour
    synthetic_na: float
    resolution_um: float  # the finest period that is passed
    upsample: int

    @classmethod
    def of(cls, setup: Setup) -> "Geometry":
        lens, leds = setup.microscope
        used = sorted(
            {led for lit, unused in zip(leds.lit(), setup.unused(), strict=True) if not unused for led in lit}
        )
        if len(used) < 2 or (~setup.unused()).sum() < 2:
            raise InputError("one LED's frame holds no phase; capture and use several")
        sines, wavelength = leds.directions()[used], min(lens.wavelengths_um)
        gap = min(1.0, spacing(sines) / (2 * lens.na))
        overlap = 2 / np.pi * (np.arccos(gap) - gap * np.sqrt(1 - gap**2))
        cycles_per_sine, synthetic = lens.sample_pixel_um / wavelength, float(np.hypot(*sines.T).max()) + lens.na
        band = 2 * (np.abs(sines).max() + lens.na) * cycles_per_sine
        return cls(
            lens.na * cycles_per_sine,
            float(overlap),
            synthetic,
            wavelength / synthetic,
            max(2, int(np.ceil(OVERSAMPLING * band))),
        )


def faults(setup: Setup, size: tuple[int, int]) -> list[str]:
    """Why frames of `size` cannot be solved as stated, each with its remedy."""
    geometry, (lens, leds), found = Geometry.of(setup), setup.microscope, []
    if geometry.pupil_cycles > MAX_PUPIL_CYCLES:
        found.append(
            f"the frames alias too much: pixels of {lens.sample_pixel_um:.3g} um at the sample are wider than "
            f"wavelength / NA = {lens.sample_pixel_um / geometry.pupil_cycles:.3g} um; "
            "check pixel_um, magnification and na"
        )
    if geometry.pupil_cycles * min(size) < MIN_RADIUS_BINS:
        found.append(
            "the pupil is under two frequency bins wide; check pixel_um (it is the camera's), magnification and na, "
            "or use larger frames"
        )
    if geometry.overlap < 0.01:
        found.append("neighbouring pupils do not overlap; check the units of pitch_mm, positions_mm, height_mm and na")
    if geometry.synthetic_na < 1.05 * lens.na:
        found.append("all LEDs light the sample from one direction; check that positions and height are in millimetres")
    if np.hypot(*leds.directions().T).min() > 1.2 * lens.na:
        found.append("no LED lies inside the objective's aperture; check offset_mm, the positions and na")
    return found
