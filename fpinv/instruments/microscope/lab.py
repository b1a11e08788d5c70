"""A simulated microscope as a lab has it."""

import math

import numpy as np

from fpinv.physics.pupil import ASTIGMATISM
from fpinv.setup import Setup

MARGIN_PX = 32  # of the frames, over which the specimen goes on as its mirror image
LED_MM, BANDWIDTH_NM = 0.4, 20
PHOTONS, STRAY_COUNTS, DARK_COUNTS, READ_NOISE = 10_000, 1, 100, 2


def flawed(setup: Setup, amount: float, seed: int) -> Setup:
    """As a lab has it. At an `amount` of 1, the panel is a quarter of an LED's spacing off, 2.5 degrees turned and
    3% out in height; there are 0.8 depths of field of defocus, 0.1 rad of astigmatism, and LEDs uneven by 10%."""
    (lens, leds), random = setup.microscope, np.random.default_rng(seed)
    turn, height, focus = amount * random.choice([-1, 1], 3)
    sines = leds.directions() @ [1, 1j]
    places = sines / np.sqrt(1 - abs(sines) ** 2)
    spacing = np.sort(abs(places - places[abs(places).argmin()]))[:2].max()
    offset = amount * spacing / 4 * np.exp(2j * np.pi * random.random())
    places = (places + offset) * np.exp(1j * math.radians(2.5 * turn)) / (1 + 0.03 * height)
    sines = places / np.sqrt(1 + abs(places) ** 2)
    aberration = np.pad(lens.aberration_rad, (0, max(0, 3 - len(lens.aberration_rad))))
    aberration[ASTIGMATISM] += 0.1 * amount * np.exp(2j * np.pi * random.random(1)).view(float)
    depth_um = float(np.mean(lens.wavelengths_um)) / lens.na**2
    brightness = np.exp(0.1 * amount * random.normal(size=len(sines))) * (leds.brightness or 1.0)
    return setup.with_sines(np.stack([sines.real, sines.imag], 1).tolist()).changed(
        optics={"defocus_um": lens.defocus_um + 0.8 * focus * depth_um, "aberration_rad": aberration.tolist()},
        leds={"brightness": brightness.tolist()},
    )


def as_in_a_lab(field: np.ndarray, setup: Setup, upsample: int, seed: int) -> tuple[np.ndarray, Setup]:
    """A field (rows, columns[, 3]) with a margin, in its LEDs' curved light; and the microscope that is truly there,
    whose LEDs have a size and a bandwidth, and whose pixels sum over their area."""
    (lens, leds), margin = setup.microscope, MARGIN_PX * upsample
    wide = np.pad(np.atleast_3d(field), [(margin, margin), (margin, margin), (0, 0)], "symmetric")
    if radius_mm := leds.wavefront_radius_mm or leds.height_mm:
        y, x = ((np.arange(length) - length / 2) * lens.sample_pixel_um / upsample for length in wide.shape[:2])
        paths = (y[:, None] ** 2 + x**2)[..., None] / (2000 * radius_mm)
        wide = wide * np.exp(2j * np.pi * paths / lens.wavelengths_um).astype(np.complex64)
    return wide, flawed(setup, 1, seed).changed(
        optics={"pixel_fill": lens.pixel_fill or 1, "bandwidth_nm": lens.bandwidth_nm or BANDWIDTH_NM},
        leds={"width_sine": leds.width() or LED_MM / (leds.height_mm or 100)},
    )
