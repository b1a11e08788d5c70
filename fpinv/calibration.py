"""What is known of an instrument after calibration: one value, which is stored with a result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpinv.setup import Setup


@dataclass(frozen=True)
class Channel:
    """A microscope at one wavelength."""

    setup: Setup  # corrected, as seen from the middle of the field
    orientation: str = "as given"  # of the LEDs' axes against the frames'
    pupil_terms: np.ndarray | None = None  # (3, modes): the pupil phase's change with x, y and r^2, in millimetres
    light: np.ndarray | None = None  # (2, rows, columns): a blank slide's amplitude, about 1, and its phase


@dataclass(frozen=True)
class Calibration:
    stated: Setup
    channels: tuple[Channel, ...] = ()  # one for each wavelength; a camera array has none
    notes: tuple[str, ...] = ()  # what had to be assumed or mended

    @property
    def setup(self) -> Setup:
        """The corrected setup."""
        return Setup.in_colour([channel.setup for channel in self.channels]) if self.channels else self.stated

    def nearest(self, setup: Setup) -> tuple[Channel, int]:
        """The channel whose wavelength is nearest to that of `setup`, and its index."""
        gaps = [
            abs(each.setup.microscope[0].wavelengths_um[0] - setup.microscope[0].wavelengths_um[0])
            for each in self.channels
        ]
        return self.channels[index := int(np.argmin(gaps))], index

    def save(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Write `calibration.h5` and the corrected `setup.toml` into `folder`."""
        from fpinv.io.calibrations import save_calibration  # the only import that runs upwards

        return save_calibration(self, Path(folder), overwrite)
