"""What a prior or a solver is told: never the truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import Optics
from fpinv.physics.specimen import Specimen


@dataclass(frozen=True)
class Effort:
    """What a descent on free pixels is due, where its prior leaves that open."""

    steps: int
    tolerance: float = 1e-4


@dataclass(frozen=True)
class WarmUp:
    """A descent under total variation, weighted as for at least so much `noise`."""

    noise: float = 0.0
    steps: int | None = None


@dataclass(frozen=True)
class Problem:
    """A batch of captures, in a unit in which a bright part of the object is near 1."""

    misfit: Misfit  # object -> half the squared error of the amplitudes, (batch,)
    guess: Tensor  # (batch, channel, rows, columns); real for a camera array, complex for a microscope
    noise: Tensor  # (batch,): the deviation of a measured amplitude
    effort: Effort
    fitted: bool = False  # whether the guess fits the frames already, low-frequency phase and all
    specimen: Specimen | None = None  # a microscope's guess, unwrapped, unless the frames leave a prior little to do
    warm_up: tuple[WarmUp, ...] = ()  # what `WarmStarted` runs
    steps: int | None = None  # the most that the method may take, if the user has said
    strength: float = 1.0  # a prior multiplies its own weight by this
    seed: int = 0
    weights: Path | None = None

    @property
    def optics(self) -> Optics:
        """The linear operator."""
        return self.misfit.optics

    @property
    def shape(self) -> torch.Size:
        return self.guess.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.guess.dtype

    @property
    def device(self) -> torch.device:
        return self.guess.device

    def steps_or(self, default: int) -> int:
        return default if self.steps is None else self.steps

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


def channels_last(images: Tensor) -> np.ndarray:
    """(batch, channel, rows, columns) as (batch, rows, columns[, 3])."""
    return images.permute(0, 2, 3, 1).squeeze(3).contiguous().cpu().numpy()
