"""A specimen that is held near its start by a spring at each pixel, so that only what the frames settle moves."""

from torch import Tensor

from fpinv.physics.optics import squared_norm
from fpinv.physics.specimen import Specimen
from fpinv.priors.coupled import CoupledVariation, Laplace, mixed
from fpinv.problem import per_item


class Tied(CoupledVariation):
    def __init__(self, specimen: Specimen, whitening: Tensor, stiffness: Tensor) -> None:
        """A change of 1 at one pixel, after `whitening` (batch, 2, 2), costs half the `stiffness` (batch,)."""
        assert specimen.information is not None
        matrix = (whitening.mT @ whitening).flatten(1)[:, [0, 3, 1], None, None] * per_item(stiffness)
        super().__init__(specimen, stiffness, Laplace(specimen.information, matrix))
        self.whitening = whitening

    def penalty(self) -> Tensor:
        return self.weight / 2 * squared_norm(mixed(self.whitening, self.planes - self.specimen.planes))
