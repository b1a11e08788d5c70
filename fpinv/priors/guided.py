"""Total variation that spares the edges which a guide has: directional total variation."""

import torch
from torch import Tensor

from fpinv.physics.optics import blur
from fpinv.priors.tv import ROUNDING, PlanesVariation
from fpinv.problem import Problem

SPARED = 0.9  # the share of a squared slope that is free, across one of the guide's edges
FAINT = 0.02  # a guide's slope that is only half an edge


def _slopes(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Down, across and twisting, in each square of four pixels of (..., rows, columns)."""
    falling, rising = images[..., 1:, 1:] - images[..., :-1, :-1], images[..., 1:, :-1] - images[..., :-1, 1:]
    twist = images.diff(dim=-1).diff(dim=-2)
    return (falling + rising) / 2, (falling - rising) / 2, twist / 2


class GuidedVariation(PlanesVariation):
    def __init__(self, problem: Problem, guide: Tensor) -> None:
        """`guide` is a real image (batch, channel, rows, columns)."""
        super().__init__(problem)
        down, across, _ = _slopes(guide)
        products = (down * down, 2 * down * across, across * across)
        structure = torch.stack([blur(each.mean(1, keepdim=True), 1.0) for each in products])
        self.spared = SPARED * structure / ((structure[0] + structure[2]).clamp_min(0) + FAINT**2)

    def penalty(self) -> Tensor:
        planes = self.variation.planes.of(self.image).view(self.image.shape)
        down, across, twist = _slopes(planes * self.variation.costs if planes.shape[1] == 3 else planes)
        squared = down * ((1 - self.spared[0]) * down - self.spared[1] * across) + (1 - self.spared[2]) * across**2
        lengths = ((squared + twist**2).sum(1).clamp_min(0) + ROUNDING**2).sqrt()
        return self.variation.weight * lengths.sum((1, 2))
