"""Cleaned frames of a batch of patches, in a unit in which the bright field is near 1."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.capture import Region
from fpinv.instruments.radiometry import measured_mean
from fpinv.physics.misfit import Likelihood, Measurements, amplitude
from fpinv.physics.optics import Size


@dataclass(frozen=True)
class Scene:
    amplitudes: Tensor  # (batch, frames, rows, columns): the root of intensity plus floor; NaN where unmeasured
    floor: Tensor  # (batch, frames): added before the root, which then evens out the noise of dark and bright pixels
    levels: Tensor  # (batch, frames): the mean intensity, floor and all; NaN for a frame that is not in use
    dark_spread: Tensor  # (batch, frames): what a dark level that is off by its own uncertainty adds
    periodic: bool = False  # whether the frames wrap round, as a simulation by FFT makes them
    likelihood: Likelihood = amplitude

    @property
    def size(self) -> Size:
        return self.amplitudes.shape[2], self.amplitudes.shape[3]

    @property
    def in_use(self) -> Tensor:
        """(frames,)."""
        return ~self.levels.isnan().all(0)

    def measured_share(self) -> Tensor:
        """(batch,): of the pixels of the first frame in use."""
        return (~self.amplitudes[:, int(self.in_use.float().argmax())].isnan()).float().mean((1, 2))

    def cropped(self, region: Region) -> "Scene":
        """Periodic frames stay whole."""
        amplitudes = self.amplitudes[(..., *region)]
        if amplitudes.shape == self.amplitudes.shape or self.periodic:
            return self
        levels = measured_mean(amplitudes.square(), (2, 3)).where(~self.levels.isnan(), torch.nan)
        return replace(self, amplitudes=amplitudes, levels=levels)

    def black_where_unmeasured(self, in_use: Tensor) -> "Scene":
        """With the frames that are `in_use` (frames,) elsewhere in the field dark, in a patch that has none of them."""
        missing = (self.levels.isnan() | ~in_use).all(1, keepdim=True) & in_use
        if not missing.any():
            return self
        amplitudes = self.amplitudes.where(~missing[..., None, None], self.floor.sqrt()[..., None, None])
        return replace(self, amplitudes=amplitudes, levels=self.levels.where(~missing, self.floor))

    def measurements(self, frames: Tensor) -> Measurements:
        """Of `frames` (count,), each pixel with a weight of 1."""
        everything = len(frames) == self.amplitudes.shape[1]
        return Measurements.of((self.amplitudes if everything else self.amplitudes[:, frames])[:, None], gather=False)
