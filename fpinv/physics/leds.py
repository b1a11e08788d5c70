"""The LED-array microscope.

A window lies at the whole bin nearest to its LED, and its pupil is moved by the rest, which is exact for any
position. A real specimen is not periodic, so the grids are wider than the frames and the pupil's rim is
soft, so that the frames vary smoothly with the LEDs' positions. Frames that were simulated with FFTs are periodic
and have a sharp rim.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.physics.optics import Optics, Size
from fpinv.physics.pupil import MODES, defocus_modes, pupils
from fpinv.setup import Setup

RIM_WIDTH_BINS = 0.6


class Rim(StrEnum):
    SOFT = "soft"
    SHARP = "sharp"
    SHARP_ON_WHOLE_BINS = "sharp on whole bins"


@dataclass(frozen=True)
class Grids:
    frame: Size  # the pixels that were measured
    grid: Size  # those and an unmeasured margin, after the last row and the last column
    shape: Size  # the object's pixels over `grid`

    def seen(self, image: Tensor) -> Tensor:
        """The part of an object (..., *shape) that lies over the frames."""
        rows, columns = (
            each * fine // grid for each, fine, grid in zip(self.frame, self.shape, self.grid, strict=True)
        )
        return image[..., :rows, :columns]


@dataclass(frozen=True)
class MicroscopeModel:
    """Every tensor's first axis is the batch, so that each item can have, and learn, its own."""

    sines: Tensor  # (batch, LEDs, 2), as (x, y)
    gains: Tensor  # (batch, LEDs), of the amplitude
    na: Tensor  # (batch,)
    phase: Tensor  # (batch, modes): the pupil's, in radians
    fading: Tensor  # (batch, modes): the logarithm of its transmission
    lit: tuple[tuple[int, ...], ...]  # the LEDs of each frame
    wavelength_um: float
    pixel_um: float  # at the sample
    widest_na: float  # sizes the windows, and so bounds `na`
    rim: Rim = Rim.SOFT

    @classmethod
    def of(cls, setup: Setup, device: torch.device) -> "MicroscopeModel":
        """A batch of one, for a setup with one wavelength."""
        lens, leds = setup.microscope
        (wavelength,) = lens.wavelengths_um
        sines = torch.from_numpy(leds.directions()).float()
        gains = torch.tensor(leds.brightness or [1.0] * len(sines)).sqrt()
        phase, fading = (
            pad(torch.tensor(modes), (0, len(MODES) - len(modes))) for modes in (lens.aberration_rad, lens.fading)
        )
        phase = phase + lens.defocus_um * defocus_modes(lens.na, wavelength)
        na, lit = torch.tensor(lens.na), tuple(map(tuple, leds.lit()))
        alone = cls(sines, gains, na, phase, fading, lit, wavelength, lens.sample_pixel_um, lens.na)
        return alone.mapped(lambda tensor: tensor[None].to(device))

    def mapped(self, function: Callable[..., Tensor], *others: "MicroscopeModel") -> "MicroscopeModel":
        """With `function` applied to every tensor, followed by the same tensor of each of `others`."""
        names = [field.name for field in fields(self) if isinstance(getattr(self, field.name), Tensor)]
        changed: dict[str, Any] = {name: function(*(getattr(each, name) for each in (self, *others))) for name in names}
        return replace(self, **changed)

    def showing(self, frames: Tensor) -> "MicroscopeModel":
        """The same microscope with some of its frames (count,) only."""
        return replace(self, lit=tuple(self.lit[frame] for frame in frames.tolist()))

    def radii(self) -> Tensor:
        """How far off the axis the innermost LED of each frame is: (batch, frames), as a sine."""
        return self.sines.norm(dim=2)[:, self.windows()[0]].amin(2)

    def windows(self) -> tuple[Tensor, Tensor]:
        """The LED of each window (frames, per_frame), and whether it is on: frames with fewer LEDs are padded."""
        most = max(map(len, self.lit))
        leds = torch.tensor([(*frame, *frame[:1] * (most - len(frame))) for frame in self.lit])
        on = torch.arange(most) < torch.tensor([len(frame) for frame in self.lit])[:, None]
        return leds.to(self.sines.device), on.to(self.sines.device)

    def band(self) -> float:
        """The width of the spectrum that the frames cover, over that of a frame's own."""
        reach = float(self.sines[:, self.windows()[0]].abs().max()) + self.widest_na
        return 2 * reach * self.pixel_um / self.wavelength_um

    def bins_per_sine(self, grid: Size) -> tuple[float, float]:
        """Along rows and columns."""
        return grid[0] * self.pixel_um / self.wavelength_um, grid[1] * self.pixel_um / self.wavelength_um

    def optics(self, grids: Grids, windows: tuple[Tensor, Tensor] | None = None) -> Optics:
        """Differentiable in every tensor. Pass `windows()` where nothing may be copied from the host."""
        leds, on = windows or self.windows()
        corners, offsets = [], []
        per_sine = self.bins_per_sine(grids.grid)
        for axis in (0, 1):
            centres = self.sines[:, leds.flatten(), 1 - axis] * per_sine[axis]
            centres = centres.round() if self.rim == Rim.SHARP_ON_WHOLE_BINS else centres
            length = min(2 * math.ceil(self.widest_na * per_sine[axis]) + 1, grids.grid[axis], grids.shape[axis])
            centres = centres + grids.shape[axis] // 2
            corner = (centres.detach().round() - length // 2).nan_to_num(0).clamp(0, grids.shape[axis] - length)
            steps = torch.arange(length, device=centres.device)
            corners.append(corner.long())
            offsets.append(((corner - centres)[..., None] + steps) / per_sine[axis])
        gains = (self.gains[:, leds] * on).flatten(1)
        passed = self.pupils(offsets[0], offsets[1], gains, RIM_WIDTH_BINS / math.sqrt(per_sine[0] * per_sine[1]))
        return Optics(grids.shape, grids.grid, grids.frame, torch.stack(corners, 2), passed, leds.shape[1])

    def intensities(self, field: Tensor, grids: Grids) -> Tensor:
        """A field (batch, 1, *grids.shape) to its frames (batch, 1, frames, *grids.frame)."""
        return self.optics(grids).intensities(field)

    def pupils(self, down: Tensor, across: Tensor, gains: Tensor, rim_width: float) -> Tensor:
        """(batch, windows, height, width), over sines `down` (batch, windows, height) and `across` (batch, windows,
        width), with `gains` (batch, windows). `rim_width` is a sine."""
        na = self.na[:, None, None]
        slope = na / rim_width if self.rim == Rim.SOFT else None
        return pupils(self.phase, self.fading, gains, down / na, across / na, slope)
