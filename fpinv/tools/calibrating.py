"""`fpinv.calibrate`."""

from pathlib import Path
from typing import Any

import torch

from fpinv.calibration import Calibration
from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.instruments import instrument_of
from fpinv.io.captures import load_series
from fpinv.job import Job
from fpinv.options import Options
from fpinv.solvers.driver import Callback, Monitor


def calibrate(
    capture: Capture | str | Path,
    blank: Capture | str | Path | None = None,
    *,
    setup: Any = None,
    device: Any = "auto",
    callback: Callback | None = None,
) -> Calibration:
    """A microscope at every wavelength and across the field, from a capture of any specimen that has detail; of a
    series, from the first. Pass it to `solve` as `calibration`.

    `blank` is a capture of bare glass, whose amplitude and phase are the light's own, and are taken out of results.
    """
    capture = capture if isinstance(capture, Capture) else load_series(capture, setup).capture()
    blank = blank if blank is None or isinstance(blank, Capture) else load_series(blank, capture.setup).capture()
    if blank and (blank.size, blank.setup.frame_count) != (capture.size, capture.setup.frame_count):
        raise InputError(f"{blank.name}: a blank needs as many frames as {capture.name} has, and of their size")
    instrument, monitor = instrument_of(capture.setup), Monitor(callback, propagates_interrupts=True)
    with torch.no_grad():
        return instrument.calibrate(
            capture, blank, Job.of(Options("tv", device=device), instrument.complex_object, monitor)
        )
