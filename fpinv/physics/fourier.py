"""PyTorch's complex 2D transforms, scaled here. On several threads, MKL scales one of 2048 x 2048 twice
(pytorch/pytorch#169670)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

Norm = Literal["backward", "ortho", "forward"]
FORWARD_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}  # of the pixels' count, by which `fft2` divides


def fft2(images: Tensor, size: Sequence[int] | None = None, norm: Norm = "backward") -> Tensor:
    """Of (..., rows, columns), padded to `size`."""
    return _divided(torch.fft.fft2(images, size, norm="backward"), FORWARD_POWERS[norm])  # noqa: TID251


def ifft2(spectra: Tensor, size: Sequence[int] | None = None, norm: Norm = "backward") -> Tensor:
    """Of (..., rows, columns), padded to `size`."""
    return _divided(torch.fft.ifft2(spectra, size, norm="forward"), 1 - FORWARD_POWERS[norm])  # noqa: TID251


def _divided(planes: Tensor, power: float) -> Tensor:
    return planes.mul_((planes.shape[-2] * planes.shape[-1]) ** -power) if power else planes
