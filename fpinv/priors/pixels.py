"""`none`: free pixels, in coordinates in which the misfit is about equally curved in every direction."""

from dataclasses import asdict

import torch
from torch import Tensor, nn
from torch.fft import ifft2

from fpinv.priors import Prior
from fpinv.priors.slow_phase import slow_gains, slow_phase
from fpinv.problem import Polish, Problem, per_item

FLOOR = 0.02  # of the largest curvature: keeps barely covered frequencies from taking long steps
ROUGH_FIELD = Polish(50, 1e-4)


class Pixels(Prior):
    """The guess plus Fourier modes; a complex field that is still rough is also multiplied by a slow phase."""

    steps, optimiser, capturable = 300, "lbfgs", True

    def __init__(self, problem: Problem, stiffness: Tensor | float = 0.0) -> None:
        """`stiffness` (batch, 1, rows, columns) is a penalty's curvature along each uncentred Fourier mode."""
        super().__init__()
        self.start, self.shape = problem.guess, problem.misfit.optics.shape
        curvature = problem.misfit.curvature()
        if self.start.is_complex():
            curvature = curvature / 2  # only the part of a change that is in phase with the field shows
            for name, value in asdict(problem.polish or ROUGH_FIELD).items():
                if next(kind for kind in type(self).__mro__ if name in vars(kind)) in (Pixels, Prior):  # not chosen
                    setattr(self, name, value)
        self.slow: Tensor | None = None
        if self.start.is_complex() and problem.polish is None:
            self.slow_gains = slow_gains(problem.misfit, problem.guess)
            self.slow = nn.Parameter(torch.zeros_like(self.slow_gains, dtype=torch.complex64))
        self.gains = (curvature + FLOOR * per_item(curvature.flatten(1).amax(1)) + stiffness).rsqrt()
        self.modes = nn.Parameter(torch.zeros_like(problem.guess, dtype=torch.complex64))

    def forward(self) -> Tensor:
        change = ifft2(self.gains * self.modes, norm="ortho")
        self.image = self.start + (change if self.start.is_complex() else change.real)
        if self.slow is not None:
            phase = slow_phase(self.slow_gains * self.slow, self.shape)
            self.image = self.image * torch.complex(phase.cos(), phase.sin())
        return self.image  # kept for a subclass's penalty
