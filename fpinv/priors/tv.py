"""`tv`: total variation, rounded off near zero so that L-BFGS applies."""

import torch
from torch import Tensor

from fpinv.physics.optics import frequencies
from fpinv.priors.pixels import Pixels
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item

NOISE_FLOOR = 5e-4  # without noise, the prior still has to fill in what was not measured
ROUNDING = 0.01  # differences below this are penalised by their square
CHROMA = 3.0  # how much more a change of colour costs than one of brightness


class Variation:
    """Call it on an object (batch, channel, rows, columns) for its weighted total variation (batch,)."""

    def __init__(self, problem: Problem) -> None:
        # A free margin takes up noise too, so there the residual understates it.
        factor = 2.5 if problem.misfit.optics.grid == problem.misfit.optics.frame else 4.0
        self.weight = factor * problem.strength * (problem.noise**2 + NOISE_FLOOR**2) ** 0.75
        self.planes = Planes(problem.guess, grey=True)
        self.costs = torch.tensor([1, CHROMA**2, CHROMA**2], device=problem.device)[:, None, None]

    def __call__(self, image: Tensor) -> Tensor:
        planes = self.planes.of(image).view(len(image), -1, *image.shape[2:])
        corner = planes[..., :-1, :-1]
        slopes = (planes[..., 1:, :-1] - corner).square() + (planes[..., :-1, 1:] - corner).square()
        if image.shape[1] == 3:  # the colours share their edges
            slopes = (slopes * self.costs).sum(1, keepdim=True)
        return self.weight / self.planes.gain * (slopes + (self.planes.gain * ROUNDING) ** 2).sqrt().sum((1, 2, 3))


class TotalVariation(Pixels):
    def __init__(self, problem: Problem) -> None:
        variation = Variation(problem)
        roughness = (2 * torch.pi * frequencies(problem.misfit.optics.shape, problem.device)).square().clamp_max(6)
        super().__init__(problem, per_item(variation.weight) * roughness / (2 * ROUNDING))
        self.variation = variation

    def penalty(self) -> Tensor:
        return self.variation(self.image)
