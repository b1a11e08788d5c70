"""What is known of an instrument after calibration: one value, which is stored with a result."""

from dataclasses import dataclass

import numpy as np

from fpinv.setup import Setup


@dataclass(frozen=True)
class Channel:
    """A microscope at one wavelength."""

    setup: Setup  # corrected, as seen from the middle of the field
    orientation: str = "as given"  # of the LEDs' axes against the frames'
    pupil_terms: np.ndarray | None = None  # (3, modes): the pupil phase's change with x, y and r^2, in millimetres


@dataclass(frozen=True)
class Calibration:
    stated: Setup
    channels: tuple[Channel, ...] = ()  # one for each wavelength; a camera array has none

    @property
    def setup(self) -> Setup:
        """The corrected setup; with three wavelengths, at the middle one."""
        if not self.channels:
            return self.stated
        middle = self.channels[len(self.channels) // 2].setup
        return middle.changed(optics={"wavelength_nm": self.stated.microscope[0].wavelength_nm})
