"""Four bright patterns of 37 LEDs in all, on a microscope that is calibrated already."""

from dataclasses import replace

import numpy as np

import fpinv
from benchmarks import literal
from benchmarks.measuring import heading, now, row
from fpinv.io.images import read_image

SETUP = {
    "frames": {"values": "intensity"},
    "optics": {"wavelength_nm": 525, "na": 0.25, "magnification": 10, "pixel_um": 6.5},
    "leds": {"height_mm": 55, "grid": [7, 7], "pitch_mm": 4},
}
SIDES, UPSAMPLE = (256, 1024), 2


def measure(arguments):
    pictures = [read_image(arguments.data / "images/fields" / name) for name in ("a.png", "b.png")]
    heading("Frames", "Method", "Seconds", "Field error")
    for side in SIDES:
        a, b = (np.pad(each, (0, UPSAMPLE * side - len(each)), "symmetric") for each in pictures)
        capture = fpinv.simulate(0.8 + 0.2 * a, fpinv.design(SETUP, 4), phase=0.2 * b, lab=True, upsample=UPSAMPLE)
        truth, capture = capture.truth, replace(capture, truth=None)  # scoring is no part of a solve
        calibration = fpinv.calibrate(capture)
        for name, options in {"dpc": {"method": "dpc"}, "auto": {}}.items():
            started = now()
            result = fpinv.solve(capture, calibration=calibration, upsample=UPSAMPLE, **options)
            row(f"4 of {side}", f"`{name}`", now() - started, literal.field_error(result.field, truth))
