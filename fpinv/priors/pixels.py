"""`none`: free pixels, in coordinates in which the misfit is about equally curved in every direction."""

import torch
from torch import Tensor, nn
from torch.fft import ifft2

from fpinv.priors import Prior
from fpinv.priors.slow_phase import slow_gains, slow_phase
from fpinv.problem import Problem, per_item

FLOOR = 0.02  # of the largest curvature: keeps barely covered frequencies from taking long steps
FIELD_STEPS, HASTY_STEPS, FIELD_TOLERANCE = 15, 4, 3e-4  # a microscope's guess has been fitted already


class Pixels(Prior):
    """The guess plus Fourier modes; a complex field is also multiplied by a slow phase."""

    steps, optimiser, capturable = 300, "lbfgs", True

    def __init__(self, problem: Problem, stiffness: Tensor | float = 0.0) -> None:
        """`stiffness` (batch, 1, rows, columns) is a penalty's curvature along each uncentred Fourier mode."""
        super().__init__()
        self.start, self.shape = problem.guess, problem.misfit.optics.shape
        curvature = problem.misfit.curvature()
        if self.start.is_complex():
            curvature = curvature / 2  # only the part of a change that is in phase with the field shows
            if not {"steps", "tolerance"} & vars(type(self)).keys():
                self.steps, self.tolerance = HASTY_STEPS if problem.hasty else FIELD_STEPS, FIELD_TOLERANCE
            self.slow_gains = slow_gains(problem.misfit, problem.guess)
            self.slow = nn.Parameter(torch.zeros_like(self.slow_gains, dtype=torch.complex64))
        self.gains = (curvature + FLOOR * per_item(curvature.flatten(1).amax(1)) + stiffness).rsqrt()
        self.modes = nn.Parameter(torch.zeros_like(problem.guess, dtype=torch.complex64))

    def forward(self) -> Tensor:
        change = ifft2(self.gains * self.modes, norm="ortho")
        if self.start.is_complex():
            phase = slow_phase(self.slow_gains * self.slow, self.shape)
            self.image = (self.start + change) * torch.complex(phase.cos(), phase.sin())
        else:
            self.image = self.start + change.real
        return self.image  # kept for a subclass's penalty
