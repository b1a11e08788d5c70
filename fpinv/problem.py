"""What a prior or a solver is told: never the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.io.images import read_image
from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import resample


@dataclass(frozen=True)
class Polish:
    """The effort that free pixels are still due, as `Prior` states it."""

    steps: int
    tolerance: float


@dataclass(frozen=True)
class Problem:
    """A batch of captures, in a unit in which a bright part of the object is near 1."""

    misfit: Misfit  # object -> half the squared error of the amplitudes, (batch,)
    guess: Tensor  # (batch, channel, rows, columns); real for a camera array, complex for a microscope
    noise: Tensor  # (batch,): the deviation of a measured amplitude
    strength: float = 1.0  # a prior multiplies its own weight by this
    polish: Polish | None = None  # given when the guess is a field that is fitted already, slow phase and all
    seed: int = 0
    weights: Path | None = None

    @property
    def shape(self) -> torch.Size:
        return self.guess.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.guess.dtype

    @property
    def device(self) -> torch.device:
        return self.guess.device

    def generator(self) -> torch.Generator:
        """On the CPU, so that every device draws the same numbers. Share one draw among the batch's items:
        an item's result then does not depend on its companions."""
        return torch.Generator().manual_seed(self.seed)


def per_item(values: Tensor) -> Tensor:
    """(batch,) as (batch, 1, 1, 1), to scale images by."""
    return values.view(-1, 1, 1, 1)


def channels_first(image: np.ndarray) -> Tensor:
    """(rows, columns[, 3]) as a batch of one: (1, channel, rows, columns)."""
    return torch.from_numpy(np.ascontiguousarray(np.atleast_3d(image).transpose(2, 0, 1)))[None]


def initial_image(init: Any, shape: Sequence[int]) -> Tensor:
    """A user's start, a file or an array, as (1, *shape) for `shape` = (channel, rows, columns)."""
    image = channels_first(read_image(init))
    if not image.isfinite().all():
        raise InputError("the initial image holds values that are not finite; replace them")
    image = image if image.shape[1] == shape[0] else image.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)
    if image.shape[2:] == tuple(shape[1:]):
        return image
    resized = resample(image, (shape[1], shape[2]))
    return resized if image.is_complex() else resized.real
