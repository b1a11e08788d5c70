"""The small U-Net that corrects a specimen's whitened amplitude and phase."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fpinv.networks.weights import Network

INPUTS = 15
STRIDE, REACH = 4, 28  # pixels
STRIP = 256  # rows that are corrected at once, to bound the memory


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(True), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images).add_(images)


class SpecimenNetwork(Network):
    """It sees `REACH` pixels to each side: enough for an edge or a bar, and too little to recall a whole cell."""

    kind = "specimen"
    limits: ClassVar = {"width": 256}

    def __init__(self, width: int) -> None:
        super().__init__(width=width)
        fine, middle, coarse = width, 2 * width, 4 * width
        self.first = nn.Sequential(nn.Conv2d(INPUTS, fine, 3, padding=1), _Residual(fine))
        self.down = nn.Sequential(nn.Conv2d(fine, middle, 2, 2), _Residual(middle))
        self.bottom = nn.Sequential(
            nn.Conv2d(middle, coarse, 2, 2), _Residual(coarse), nn.ConvTranspose2d(coarse, middle, 2, 2)
        )
        self.up = nn.Sequential(_Residual(middle), nn.ConvTranspose2d(middle, fine, 2, 2))
        self.last = nn.Sequential(_Residual(fine), tail := nn.Conv2d(fine, 2, 3, padding=1, bias=False))
        for name, weight in self.named_parameters():
            if weight.ndim > 1 and ".0.weight" in name:
                weight.data *= 2  # the default start shrinks the signal at each layer
        nn.init.zeros_(tail.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, hints: Tensor) -> Tensor:
        """(batch, INPUTS, rows, columns) to the correction (batch, 2, rows, columns)."""
        strips, rows = [], STRIP if hints.shape[2] > 2 * STRIP else 2 * STRIP
        for top in range(0, hints.shape[2], rows):
            above = min(top, REACH)
            strips.append(self._whole(hints[:, :, top - above : top + rows + REACH])[:, :, above : above + rows])
        return torch.cat(strips, 2)

    def _whole(self, hints: Tensor) -> Tensor:
        rows, columns = hints.shape[2:]
        if rows % STRIDE or columns % STRIDE:
            hints = pad(hints, (0, -columns % STRIDE, 0, -rows % STRIDE), mode="replicate")
        fine = self.first(hints.contiguous(memory_format=torch.channels_last))
        middle = self.down(fine)
        output = self.last(fine + self.up(middle + self.bottom(middle)))
        return output[..., :rows, :columns].float().contiguous()
