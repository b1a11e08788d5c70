"""`none`: free pixels, in coordinates in which the misfit is about equally curved in every direction."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fpinv.physics.fourier import ifft2
from fpinv.priors import Prior
from fpinv.priors.low_frequency_phase import low_frequency_gains, low_frequency_phase
from fpinv.problem import Problem, per_item

FLOOR = 0.02  # of the largest curvature: keeps barely covered frequencies from taking long steps


class Pixels(Prior):
    """The guess plus Fourier modes; a complex field that is still rough is multiplied by a low-frequency phase."""

    steps: int | None = None
    tolerance: float | None = None
    optimiser, capturable, warm_start = "lbfgs", True, False
    _needs: ClassVar = {"light": True}

    def __init__(self, problem: Problem, precision: Tensor | float = 0.0) -> None:
        """`precision` (batch, 1, rows, columns) is a penalty's curvature along each uncentred Fourier mode."""
        super().__init__()
        self.start, self.shape = problem.guess, problem.misfit.optics.shape
        curvature = problem.misfit.curvature()
        if self.start.is_complex():
            curvature = curvature / 2  # only the part of a change that is in phase with the field shows
        self.slow: Tensor | None = None
        if self.start.is_complex() and not problem.fitted:
            self.low_frequency_gains = low_frequency_gains(problem.misfit, problem.guess)
            self.slow = nn.Parameter(torch.zeros_like(self.low_frequency_gains, dtype=torch.complex64))
        self.gains = (curvature + FLOOR * per_item(curvature.flatten(1).amax(1)) + precision).rsqrt()
        self.modes = nn.Parameter(torch.zeros_like(problem.guess, dtype=torch.complex64))

    def forward(self) -> Tensor:
        change = ifft2(self.gains * self.modes, norm="ortho")
        self.image = self.start + (change if self.start.is_complex() else change.real)
        if self.slow is not None:
            phase = low_frequency_phase(self.low_frequency_gains * self.slow, self.shape)
            self.image = self.image * torch.complex(phase.cos(), phase.sin())
        return self.image  # kept for a subclass's penalty
