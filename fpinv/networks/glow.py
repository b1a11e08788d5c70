"""Glow (Kingma and Dhariwal, 2018) on normflows. It is convolutional, so it takes any multiple of `stride`."""

import math
import warnings
from typing import ClassVar, Self

import normflows as nf
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_shuffle, pixel_unshuffle

from fpinv.networks.weights import Network

LOG_SCALE_BOUND = 1.5  # an unbounded coupling scale lets decoding explode


class _BoundScale(nn.Module):
    """Bounds the odd channels, which normflows reads as log scales."""

    def forward(self, parameters: Tensor) -> Tensor:
        shift, log_scale = parameters.unflatten(1, (-1, 2)).unbind(2)
        return torch.stack([shift, LOG_SCALE_BOUND * torch.tanh(log_scale / LOG_SCALE_BOUND)], 2).flatten(1, 2)


class _Folded(nf.flows.Flow):
    """A 1x1 convolution and an ActNorm as one fixed affine map, so that decoding inverts no matrix."""

    decoding: Tensor
    encoding: Tensor
    shift: Tensor
    log_det: Tensor

    def __init__(self, mixing: nf.flows.Invertible1x1Conv, norm: nf.flows.ActNorm) -> None:
        super().__init__()
        identity = torch.eye(mixing.num_channels, device=norm.s.device)[..., None, None]
        matrix = mixing(identity)[0][..., 0, 0].T.double() * norm.s.exp().view(-1, 1)
        self.register_buffer("decoding", matrix.float()[..., None, None].contiguous())
        self.register_buffer("encoding", matrix.inverse().float()[..., None, None].contiguous())
        self.register_buffer("shift", norm.t.detach().clone())
        self.register_buffer("log_det", matrix.slogdet()[1].float())

    def forward(self, code: Tensor) -> tuple[Tensor, Tensor]:
        return conv2d(code, self.decoding, self.shift.flatten()), self.log_det * code[0, 0].numel()

    def inverse(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return conv2d(image - self.shift, self.encoding), -self.log_det * image[0, 0].numel()


class Glow(Network):
    """`depth` steps (the paper's K) on each of `levels` scales (its L).

    `size` is the side of the whole images that it was trained on, or None if it was trained on patches.
    """

    kind = "glow"
    limits: ClassVar = {"channels": 3, "depth": 48, "levels": 6, "width": 512}

    def __init__(self, channels: int, size: int | None, depth: int, levels: int, width: int) -> None:
        super().__init__(channels=channels, size=size, depth=depth, levels=levels, width=width)
        self.stride = 2**levels
        scales = [
            [*(flow for _ in range(depth) for flow in _step(channels * 2 ** (level + 1), width)), nf.flows.Squeeze()]
            for level in range(levels, 0, -1)
        ]
        merges = [nf.flows.Merge() for _ in range(levels - 1)]
        self.flow = nf.MultiscaleFlow([nn.Identity() for _ in range(levels)], scales, merges, class_cond=False)

    def encode(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Images (batch, channel, rows, columns) in [0, 1] to a code for each scale, and the log determinant."""
        return self.flow.inverse_and_log_det(images - 0.5)

    def decode(self, codes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The inverse of `encode`."""
        images, log_det = self.flow.forward_and_log_det(codes)
        return images + 0.5, log_det

    def join(self, codes: list[Tensor]) -> Tensor:
        """Each scale's code as one array (batch, channel, rows, columns), in which a number lies where it acts."""
        joined = pixel_shuffle(codes[0], 2)
        for finer in codes[1:]:
            joined = pixel_shuffle(torch.cat([joined, finer], 1), 2)
        return joined

    def split(self, joined: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        codes: list[Tensor] = []
        for _ in range(self.config["levels"] - 1):
            joined, finer = pixel_unshuffle(joined, 2).chunk(2, 1)
            codes.insert(0, finer)
        return [pixel_unshuffle(joined, 2), *codes]

    def bits_per_value(self, images: Tensor) -> Tensor:
        """The mean code length of images (batch, channel, rows, columns) in [0, 1], at 8-bit precision."""
        codes, log_det = self.encode(images)
        nats = (sum(code.float().square().sum() for code in codes) / 2 - log_det.sum()) / images.numel()
        return (nats + math.log(2 * math.pi) / 2) / math.log(2) + 8

    @torch.no_grad()
    def normalise_on(self, images: Tensor) -> None:
        """ActNorm's data-dependent start, from images (batch, channel, rows, columns) in [0, 1]."""
        for layer in self.modules():
            if isinstance(layer, nf.flows.ActNorm):
                layer.data_dep_init_done = False
        self.encode(images)

    @torch.no_grad()
    def fold(self) -> Self:
        """Make a frozen network faster; it can no longer be trained or saved."""
        for level, flows in enumerate(self.flow.flows):
            steps = zip(flows[0:-1:3], flows[1:-1:3], flows[2:-1:3], strict=True)
            folded = [flow for coupling, mixing, norm in steps for flow in (coupling, _Folded(mixing, norm))]
            self.flow.flows[level] = nn.ModuleList([*folded, flows[-1]])
            for coupling in flows[0:-1:3]:
                layers = coupling.flows[1].param_map.net
                layers[1] = layers[3] = nn.ReLU(inplace=True)  # normflows has a leaky one that does not leak
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _step(channels: int, width: int) -> list[nf.flows.Flow]:
    with warnings.catch_warnings(action="ignore"):  # normflows calls the deprecated Tensor.lu
        coupling, mixing, norm = nf.flows.GlowBlock(channels, width, scale_map="exp").flows
    coupling.flows[1].param_map.net.append(_BoundScale())
    # As a buffer, this flag would synchronise the GPU on every call.
    del norm.data_dep_init_done
    norm.data_dep_init_done = True
    return [coupling, mixing, norm]
