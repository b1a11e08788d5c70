"""Ulyanov's hourglass with narrow skip connections (Deep Image Prior, 2018)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

SKIP_CHANNELS = 4


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    # With one image, this group norm is the original's batch norm.
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(outputs, outputs), nn.LeakyReLU(0.2))


class SkipNetwork(nn.Module):
    """`width` channels on the coarse scales, and half as many at full size, where the work is."""

    def __init__(self, shape: torch.Size, outputs: int, width: int, scales: int, gain: float) -> None:
        """For inputs of `shape` (batch, channel, rows, columns), with fewer `scales` if they are small."""
        super().__init__()
        self.gain, scales = gain, max(1, min(scales, int(math.log2(min(shape[2:]))) - 2))
        above = [shape[1]] + [width] * (scales - 1)
        self.skips = nn.ModuleList(_layer(channels, SKIP_CHANNELS, 1) for channels in above)
        self.downs = nn.ModuleList(
            nn.Sequential(_layer(channels, width, 3, 2), _layer(width, width, 3)) for channels in above
        )
        narrow = max(1, width // 2)
        self.ups = nn.ModuleList(
            nn.Sequential(_layer(below + SKIP_CHANNELS, channels, 3), _layer(channels, out, 1))
            for below, channels, out in [
                (narrow if scales > 1 else width, narrow, narrow),
                *((width, width, narrow if scale == 1 else width) for scale in range(1, scales)),
            ]
        )
        self.output = nn.Conv2d(narrow, outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        """(1, inputs, rows, columns) to (1, outputs, rows, columns)."""
        skipped = []
        for skip, down in zip(self.skips, self.downs, strict=True):
            skipped.append(skip(image))
            image = down(image)
        for up, detail in zip(reversed(self.ups), reversed(skipped), strict=True):
            image = up(torch.cat([interpolate(image, detail.shape[2:], mode="bilinear"), detail], 1))
        return self.gain * self.output(image)
