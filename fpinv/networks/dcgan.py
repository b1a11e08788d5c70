"""DCGAN's generator of 64 x 64 images (Radford et al., 2015), from deepinv."""

from typing import ClassVar

from torch import Tensor

from fpinv.networks.weights import Network

SIZE = 64
CODE_LENGTH = 100


class DCGAN(Network):
    kind = "dcgan"
    limits: ClassVar = {"channels": 3, "width": 256}

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels=channels, width=width)
        from deepinv.models import DCGANGenerator  # seconds to import

        self.generator = DCGANGenerator(SIZE, CODE_LENGTH, width, channels)

    def forward(self, codes: Tensor) -> Tensor:
        """Standard normal codes (batch, 100) to images (batch, channel, 64, 64) in [0, 1]."""
        return (self.generator(codes[..., None, None]) + 1) / 2
