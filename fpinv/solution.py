"""The record of a solve. `Result` adds what can be done with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.setup import Setup

POOR_FIT_NOTE = "the result fits the frames poorly; check the setup with `fpinv inspect`"


@dataclass(frozen=True)
class Calibrated:
    """A microscope at one wavelength, as the solve found it."""

    setup: Setup  # corrected
    rim: str  # a `Rim`: how the frames' borders were modelled
    pupil: np.ndarray  # (rows, columns), complex, across the aperture
    background: np.ndarray  # (frames,): dark level and stray light, as a stored intensity
    trust: np.ndarray  # (frames,): each frame's weight, from 0 to 1
    sines: np.ndarray  # (LEDs, 2): as solved with, before the phase was levelled
    surround: np.ndarray | None  # the field as solved, with its margin; None if it was tiled
    aberration: np.ndarray | None  # (height, width): the factor on the stated pupil that `epry` found
    tile_pupils: np.ndarray | None = None  # (down, across, modes): each tile's pupil phase; NaN if it is unfinished


@dataclass(frozen=True)
class Solution:
    stored_field: Stack  # a tiled result's lies on disk
    setup: Setup  # as stated
    options: dict[str, Any]
    summary: dict[str, Any]
    losses: np.ndarray  # (steps,)
    frame_residuals: np.ndarray  # (frames,): root mean square, over the bright field's amplitude; NaN if unused
    centre_frame: np.ndarray  # (rows, columns[, 3]): the most nearly axial frame's amplitude, for comparison
    microscopes: tuple[Calibrated, ...] = ()  # one for each wavelength
    truth: np.ndarray | None = None

    @property
    def field(self) -> np.ndarray:
        """(rows, columns[, 3]) in the unit of the measured amplitudes: complex for a microscope, else real."""
        return np.asarray(self.stored_field[...])

    @property
    def amplitude(self) -> np.ndarray:
        return np.abs(self.field)

    @property
    def phase(self) -> np.ndarray:
        """In radians, from -pi to pi; zero for a camera array."""
        return np.angle(self.field).astype(np.float32)

    @property
    def stop_reason(self) -> str:
        return self.summary["stop_reason"]

    @property
    def upsample(self) -> int:
        return self.summary.get("upsample", 1)

    @property
    def pixel_um(self) -> float | None:
        return self.setup.optics.sample_pixel_um / self.upsample if self.setup.optics else None

    @property
    def corrected_setup(self) -> Setup:
        """What calibration found; with three wavelengths, at the middle one."""
        if not self.microscopes:
            return self.setup
        middle = self.microscopes[len(self.microscopes) // 2].setup
        return middle.changed(optics={"wavelength_nm": self.setup.microscope[0].wavelength_nm})

    @property
    def pupil(self) -> np.ndarray:
        """(rows, columns), complex, across the aperture."""
        self._need_microscope("a recovered pupil")
        return self.microscopes[len(self.microscopes) // 2].pupil

    @property
    def leds(self) -> np.ndarray:
        """The refined sines (LEDs, 2), as (x, y)."""
        return self.corrected_setup.microscope[1].directions()

    def _need_microscope(self, what: str) -> None:
        if not self.microscopes:
            raise InputError(f"{what} needs a microscope's result; a camera array's scene has no phase")
