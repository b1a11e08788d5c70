"""`tv`: total variation, rounded off near zero so that L-BFGS applies."""

import torch
from torch import Tensor

from fpinv.physics.optics import frequencies
from fpinv.priors.pixels import Pixels
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item


class TotalVariation(Pixels):
    steps = 300
    rounding = 0.01  # differences below this are penalised by their square
    chroma = 3.0  # how much more a change of colour costs than one of brightness
    k = 0.7
    p = 1.5
    s0 = 0.004

    def __init__(self, problem: Problem) -> None:
        weight = problem.strength * self.k * (problem.noise**2 + self.s0**2) ** (self.p / 2)
        roughness = (2 * torch.pi * frequencies(problem.misfit.optics.shape, problem.device)).square().clamp_max(6)
        super().__init__(problem, per_item(weight) * roughness / (2 * self.rounding))
        self.weight, self.planes = weight, Planes(problem.guess, grey=True)
        self.colour = problem.shape[1] == 3
        self.costs = torch.tensor([1, self.chroma**2, self.chroma**2], device=problem.device)[:, None, None]

    def penalty(self) -> Tensor:
        planes = self.planes.of(self.image).view(len(self.image), -1, *self.image.shape[2:])
        corner = planes[..., :-1, :-1]
        slopes = (planes[..., 1:, :-1] - corner).square() + (planes[..., :-1, 1:] - corner).square()
        if self.colour:  # the colours share their edges
            slopes = (slopes * self.costs).sum(1, keepdim=True)
        return self.weight * (slopes + self.rounding**2).sqrt().sum((1, 2, 3))
