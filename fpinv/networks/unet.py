"""deepinv's DRUNet (Zhang et al., 2021) at any image size, and the Gaussian denoiser built on it."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from fpinv.networks.weights import Network

STRIDE = 8


def reduced_precision(device: torch.device) -> torch.autocast:
    """Twice as fast on a GPU or a processor with bfloat16. These networks return corrections, which need few digits."""
    halved = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, enabled=halved, cache_enabled=False)


class UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        from deepinv.models import DRUNet  # seconds to import

        # The coarse scales hold most of the weights and do little of the work, so they widen slowly.
        widths = (width, width + min(width, 32), min(4 * width, max(128, 2 * width)), min(8 * width, 192 + width // 2))
        self.body = DRUNet(inputs - 1, outputs, nc=widths, nb=2, pretrained=None)
        for name, weight in self.body.named_parameters():
            if "res.2" not in name and "tail" not in name:
                weight.data *= 4  # deepinv's start is so small that the coarse scales learn late
        self.body.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """(batch, inputs, rows, columns) to (batch, outputs, rows, columns)."""
        rows, columns = images.shape[-2:]
        if rows % STRIDE or columns % STRIDE:
            images = pad(images, (0, -columns % STRIDE, 0, -rows % STRIDE), mode="replicate")
        output = self.body.forward_unet(images.contiguous(memory_format=torch.channels_last))
        return output[..., :rows, :columns].float().contiguous()


class GaussianDenoiser(Network):
    kind = "denoiser"
    limits: ClassVar = {"channels": 3, "width": 256}

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels=channels, width=width)
        self.unet = UNet(2 * channels + 1, channels, width)

    def forward(self, images: Tensor, sigma: Tensor) -> Tensor:
        """Denoise images (batch, channel, rows, columns) in [0, 1] whose noise has deviation sigma (batch,)."""
        sigma = sigma.view(-1, 1, 1, 1)
        level = (sigma.log() / 4 + 2).expand_as(images[:, :1])
        # Detail in units of the noise spares the network from learning a gain that spans two decades.
        detail = (images - avg_pool2d(pad(images, (1, 1, 1, 1), mode="replicate"), 3, 1)) / (sigma + 0.005)
        return images + sigma * self.unet(torch.cat([4 * (images - 0.5), level, detail], 1))
