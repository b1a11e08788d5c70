"""The contract of an instrument, and the one place that asks which instrument a setup describes."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fpinv.calibration import Calibration
from fpinv.capture import Capture
from fpinv.instruments.cameras import CameraArray
from fpinv.instruments.inspection import Inspection
from fpinv.instruments.microscope.instrument import Microscope
from fpinv.job import Job
from fpinv.physics.optics import Optics, Size
from fpinv.result import Result
from fpinv.setup import Setup


class Instrument(Protocol):
    """Turns captures into problems, and their outcomes into results. It knows no method's name."""

    complex_object: bool  # a field with a phase, or else a real scene of the frames' own size

    def calibrate(self, capture: Capture, blank: Capture | None, job: Job) -> Calibration: ...

    def reconstruct(self, captures: Sequence[Capture], job: Job) -> list[Result]:
        """Of captures of one shape."""

    def optics(self, setup: Setup, size: Size, upsample: int | None, device: torch.device) -> list[Optics]:
        """As stated, for frames of `size` and a periodic object: one for each wavelength, or one for all colours."""

    def stage(
        self, image: np.ndarray, phase: np.ndarray | None, setup: Setup, upsample: int | None
    ) -> tuple[np.ndarray, Size]:
        """The object (rows, columns[, 3]) that pictures of that shape stand for, and the size of its frames."""

    def predict(self, result: Result) -> Tensor:
        """The intensities (channel, frames, rows, columns) that a result implies, at their exposures."""

    def inspect(self, capture: Capture) -> Inspection: ...


def instrument_of(setup: Setup) -> Instrument:
    return CameraArray() if setup.cameras else Microscope()
