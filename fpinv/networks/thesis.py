"""The architectures of Eriksen's thesis. Its text gives their parts and their sizes; the layers are ours."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, scaled_dot_product_attention

RESIDUAL_BLOCKS = 16
DENSE_LAYERS = (6, 8, 12, 16)


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def _activated(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(1, inputs), nn.LeakyReLU(0.2), _convolution(inputs, outputs, kernel))


def _enlarging(inputs: int, width: int, outputs: int, factor: int) -> nn.Sequential:
    shuffled = [_activated(inputs, width * factor**2, 1), nn.PixelShuffle(factor)]
    return nn.Sequential(*shuffled, _convolution(width, width), nn.LeakyReLU(0.2), _convolution(width, outputs))


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class NonLocal(nn.Module):
    """Every place attends to the whole image (Wang et al., 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project, self.output = (
            _activated(channels, 3 * (channels // 2), 1),
            _convolution(channels // 2, channels, 1),
        )
        nn.init.zeros_(self.output.weight)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, channels, rows, columns) to the same."""
        query, key, value = self.project(features).chunk(3, 1)
        key, value = (avg_pool2d(part, 2, ceil_mode=True) for part in (key, value))
        queries, keys, values = (part.flatten(2).mT[:, None].contiguous() for part in (query, key, value))
        attended = scaled_dot_product_attention(queries, keys, values)
        return features + self.output(attended[:, 0].mT.reshape(query.shape))


class ResNet(nn.Sequential):
    """Frames (batch, frames, rows, columns) to one image, `upsample` times larger. 44 M weights at width 96."""

    def __init__(self, frames: int, width: int, upsample: int) -> None:
        wide = 4 * width
        blocks: list[nn.Module] = [
            _Residual(_activated(wide, wide), _activated(wide, wide)) for _ in range(RESIDUAL_BLOCKS)
        ]
        blocks.insert(RESIDUAL_BLOCKS // 2, NonLocal(wide))
        super().__init__(_convolution(frames, wide), *blocks, _enlarging(wide, width, 1, upsample))


class _Dense(nn.Module):
    """Each layer sees the outputs of all before it (Huang et al., 2017)."""

    def __init__(self, inputs: int, growth: int, layers: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_activated(inputs + index * growth, growth) for index in range(layers))
        self.transition = _activated(inputs + layers * growth, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return self.transition(features)


class DenseUNet(nn.Module):
    """Frames (batch, frames, rows, columns) to amplitude and phase, `upsample` times larger. The frames that are
    `bright` and the others enter through branches of their own. 66 M weights at width 96."""

    def __init__(self, bright: list[bool], width: int, upsample: int) -> None:
        super().__init__()
        self.groups = [
            group for kind in (True, False) if (group := [index for index, lit in enumerate(bright) if lit == kind])
        ]
        self.branches = nn.ModuleList(
            nn.Sequential(_convolution(len(group), 2 * width), _Dense(2 * width, width, DENSE_LAYERS[0], 2 * width))
            for group in self.groups
        )
        channels = [2 * width * len(self.groups), *[4 * width] * (len(DENSE_LAYERS) - 1)]
        self.downs = nn.ModuleList(
            _Dense(above, width, layers, 4 * width) for above, layers in zip(channels, DENSE_LAYERS[1:], strict=False)
        )
        self.ups = nn.ModuleList(
            _Dense(4 * width + above, width, layers, 4 * width)
            for above, layers in zip(channels, DENSE_LAYERS[:-1], strict=False)
        )
        self.head = _enlarging(4 * width, width, 2, upsample)

    def forward(self, frames: Tensor) -> Tensor:
        scales = [
            torch.cat([branch(frames[:, group]) for branch, group in zip(self.branches, self.groups, strict=True)], 1)
        ]
        for down in self.downs:
            scales.append(down(avg_pool2d(scales[-1], 2, ceil_mode=True)))
        features = scales.pop()
        for up, skipped in zip(reversed(self.ups), reversed(scales), strict=True):
            features = up(torch.cat([interpolate(features, skipped.shape[2:]), skipped], 1))
        return self.head(features)


def discriminator(width: int) -> nn.Sequential:
    """Scores the patches of one image (batch, 1, rows, columns): 1 for real, 0 for generated."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [_convolution(inputs, outputs, 3, 2), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, NonLocal(4 * width), _activated(4 * width, 1))
