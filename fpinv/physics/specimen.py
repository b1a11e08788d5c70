"""A thin specimen as its amplitude and its phase, which is thus never wrapped and holds no vortex."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fpinv.physics.optics import Size, resample


class _Polar(torch.autograd.Function):
    """`torch.polar` and its gradient take four times as long."""

    @staticmethod
    def forward(context: Any, amplitude: Tensor, phase: Tensor) -> Tensor:
        context.parts = amplitude, cosine, sine = amplitude, phase.cos(), phase.sin()
        return torch.complex(amplitude * cosine, amplitude * sine)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_field: Tensor) -> tuple[Tensor, Tensor]:
        amplitude, cosine, sine = context.parts
        real, imaginary = by_field.real.contiguous(), by_field.imag.contiguous()
        by_phase = (imaginary * cosine).addcmul_(real, sine, value=-1).mul_(amplitude)
        return (real * cosine).addcmul_(imaginary, sine), by_phase


def transmission(planes: Tensor, wavefront: Tensor | None = None) -> Tensor:
    """The field (batch, 1, rows, columns) behind a specimen (batch, 2, rows, columns), in light whose phase is
    `wavefront` (batch, 1, rows, columns)."""
    return _Polar.apply(planes[:, :1], planes[:, 1:] if wavefront is None else planes[:, 1:] + wavefront)


@dataclass(frozen=True)
class Specimen:
    """What is believed of it: its prior is the total variation of `whitening @ planes`, with slopes for each of the
    frames' pixels, rounded off below `rounding`."""

    planes: Tensor  # (batch, 2, rows, columns): the amplitude, and the phase in radians
    whitening: Tensor  # (batch, 2, 2)
    rounding: Tensor  # (batch,)
    grid: Size  # the frames' pixels that `planes` covers
    wavefront: Tensor | None = None  # (batch, 1, rows, columns): the light's own phase
    information: Tensor | None = None  # (batch, 3, rows, columns // 2 + 1): see `physics.information`

    @property
    def shape(self) -> Size:
        return self.planes.shape[2], self.planes.shape[3]

    @property
    def fineness(self) -> float:
        """Its pixels for each of the frames', along a side."""
        return math.sqrt(math.prod(self.shape) / math.prod(self.grid))

    def field(self) -> Tensor:
        """(batch, 1, rows, columns), as it is lit."""
        return transmission(self.planes, self.wavefront)

    def resampled(self, shape: Size) -> "Specimen":
        return replace(self, planes=resample(self.planes, shape).real.contiguous(), wavefront=None, information=None)

    def moved_to(self, field: Tensor) -> "Specimen":
        """The nearest one that has this `field` (batch, 1, rows, columns), as it is lit."""
        change = (
            field * transmission(torch.cat([torch.ones_like(field.real), self.planes[:, 1:]], 1), self.wavefront).conj()
        )
        # An amplitude that rings a little below zero has not turned its phase.
        signs = torch.where((self.planes[:, :1] < 0) & (change.real < 0), -1, 1)
        return replace(self, planes=torch.cat([signs * field.abs(), self.planes[:, 1:] + (signs * change).angle()], 1))
