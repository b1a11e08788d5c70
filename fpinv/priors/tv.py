"""`tv`: total variation, rounded off near zero so that L-BFGS applies."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.physics.optics import frequencies
from fpinv.priors import Prior
from fpinv.priors.coupled import CoupledVariation
from fpinv.priors.pixels import Pixels
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item

NOISE_FLOOR = 5e-4  # without noise, the prior still has to fill in what was not measured
ROUNDING = 0.01  # differences below this are penalised by their square
CHROMA = 3.0  # how much more a change of colour costs than one of brightness


class RoundedVariation(torch.autograd.Function):
    """Of images (batch, groups, planes, rows, columns), whose planes share their edges: the summed length (batch,)
    of their slopes, rounded off below `rounding`. Autograd takes four times as long over the gradient."""

    @staticmethod
    def forward(context: Any, images: Tensor, rounding: float) -> Tensor:
        corner = images[..., :-1, :-1]
        down, across = images[..., 1:, :-1] - corner, images[..., :-1, 1:] - corner
        squared = down.square().addcmul_(across, across)
        squared = (squared.sum(2, keepdim=True) if images.shape[2] > 1 else squared).add_(rounding**2)
        inverse = squared.rsqrt()
        if context.needs_input_grad[0]:
            context.gradient = pad(down.mul_(inverse), (0, 1, 1, 0))
            context.gradient[..., :-1, 1:] += across.mul_(inverse)
            context.gradient[..., :-1, :-1] -= down.add_(across)
        return squared.mul_(inverse).sum((1, 2, 3, 4))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_length: Tensor) -> tuple[Tensor, None]:
        return context.gradient * by_length.view(-1, 1, 1, 1, 1), None


class Variation:
    """Call it on an object (batch, channel, rows, columns) for its weighted total variation (batch,)."""

    def __init__(self, problem: Problem) -> None:
        # A free margin takes up noise too, so there the residual understates it.
        factor = 2.5 if problem.misfit.optics.periodic else 4.0
        self.weight = factor * problem.strength * (problem.noise**2 + NOISE_FLOOR**2) ** 0.75
        self.planes = Planes(problem.guess, grey=True)
        self.costs = torch.tensor([1, CHROMA, CHROMA], device=problem.device)[:, None, None]

    def __call__(self, image: Tensor) -> Tensor:
        planes = self.planes.of(image).view(len(image), -1, *image.shape[2:])
        groups = (planes * self.costs)[:, None] if image.shape[1] == 3 else planes[:, :, None]
        return self.weight / self.planes.gain * RoundedVariation.apply(groups, self.planes.gain * ROUNDING)


class PlanesVariation(Pixels):
    def __init__(self, problem: Problem) -> None:
        variation = Variation(problem)
        roughness = (2 * torch.pi * frequencies(problem.misfit.optics.shape, problem.device)).square().clamp_max(6)
        super().__init__(problem, per_item(variation.weight) * roughness / (2 * ROUNDING))
        self.variation = variation

    def penalty(self) -> Tensor:
        return self.variation(self.image)


class TotalVariation(Prior):
    """Of a specimen's amplitude and phase together, where the problem has one; else of the object's planes."""

    steps, tolerance, optimiser, capturable = None, None, "lbfgs", True
    _needs: ClassVar = {"light": True, "coupled": True}

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        specimen, weight = problem.specimen, problem.strength * problem.noise**2
        self.body = CoupledVariation(specimen.moved_to(problem.guess), weight) if specimen else PlanesVariation(problem)
        self._stride = self.body._stride

    def forward(self) -> Tensor:
        return self.body()

    def penalty(self) -> Tensor | float:
        return self.body.penalty()
