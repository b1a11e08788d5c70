"""How each image prior is trained."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from fpinv.errors import InputError
from fpinv.networks.dcgan import CODE_LENGTH, DCGAN, SIZE
from fpinv.networks.glow import Glow
from fpinv.networks.unet import GaussianDenoiser
from fpinv.training.images import uniform
from fpinv.training.loop import Recipe

SAMPLES = 8


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """What `module` computes in this block sends it no gradient, so that two rivals can share one loss."""
    module.requires_grad_(False)
    yield
    module.requires_grad_(True)


class GlowRecipe(Recipe):
    """Maximum likelihood. A little noise on the images keeps the flow well conditioned."""

    network: Glow
    batch, rate, noise = 64, 2e-3, 0.006

    def __init__(self, channels: int, size: int, whole: bool, depth: int = 8, levels: int = 3, width: int = 128):
        super().__init__()
        self.network = Glow(channels, size if whole else None, depth, levels, width)
        self.size, self.upright = size, whole
        if size % self.network.stride:
            raise InputError(f"a Glow of {levels} levels needs a --size that is a multiple of {self.network.stride}")

    def prepare(self, images: Tensor) -> None:
        self.network.normalise_on(images + self.noise * torch.randn_like(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.network.bits_per_value(images + self.noise * torch.randn_like(images))

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        codes = [0.8 * torch.randn_like(code) for code in self.network.encode(images[: 2 * SAMPLES])[0]]
        return {"bits_per_value": self(images).item()}, self.network.decode(codes)[0]


class PaperGlowRecipe(GlowRecipe):
    """The Glow of Shamshad et al. (2019): K = 32, L = 4, 8-bit images, a constant rate after a long warm-up."""

    batch, rate, warmup, noise = 16, 1e-4, 10_000, 1 / 256 / math.sqrt(12)

    def __init__(self, channels: int, size: int, whole: bool, depth: int = 32, levels: int = 4, width: int = 512):
        super().__init__(channels, size, whole, depth, levels, width)

    def rate_factor(self, step: int, progress: float) -> float:
        return min(1, (step + 1) / self.warmup)


class DenoiserRecipe(Recipe):
    """Squared error on the noise, at levels spread evenly in their logarithm."""

    network: GaussianDenoiser
    batch, rate = 32, 8e-4
    levels = (0.002, 0.6)

    def __init__(self, channels: int, size: int, width: int = 48) -> None:
        super().__init__()
        self.network, self.size = GaussianDenoiser(channels, width), size

    def forward(self, images: Tensor) -> Tensor:
        sigma = uniform(images, math.log(self.levels[0]), math.log(self.levels[1])).exp()
        denoised = self.network(images + sigma * torch.randn_like(images), sigma)
        return ((denoised - images) / sigma).square().mean()

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        scores = {}
        for sigma in (0.01, 0.03, 0.1):
            noisy = images + sigma * torch.randn_like(images)
            denoised = self.network(noisy, images.new_full((len(images),), sigma))
            scores[f"psnr_at_{sigma}"] = -10 * (denoised - images).square().mean().log10().item()
        return scores, torch.cat([images[:SAMPLES], noisy[:SAMPLES], denoised[:SAMPLES]])


class DCGANRecipe(Recipe):
    """The non-saturating game, with both players stepping at once."""

    network: DCGAN
    size, batch, rate, betas, upright = SIZE, 128, 4e-4, (0.5, 0.999), True
    instance_noise = 0.05  # keeps the discriminator from winning outright

    def __init__(self, channels: int, width: int = 32) -> None:
        super().__init__()
        from deepinv.models import DCGANDiscriminator  # seconds to import

        self.network = DCGAN(channels, width)
        self.logit = DCGANDiscriminator(width, channels).model[:-1]

    def judge(self, images: Tensor) -> Tensor:
        return self.logit(2 * (images + self.instance_noise * torch.randn_like(images)) - 1).float()

    def forward(self, images: Tensor) -> Tensor:
        fakes = self.network(torch.randn(len(images), CODE_LENGTH, device=images.device))
        with frozen(self.logit):
            fooling = softplus(-self.judge(fakes)).mean()
        real = self.judge(images)
        smoothed_label = 0.9 * softplus(-real) + 0.1 * softplus(real)
        return fooling + smoothed_label.mean() + softplus(self.judge(fakes.detach())).mean()

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        """Scored by what a prior needs: how near its range comes to images that it has not seen."""
        images = images[: 2 * SAMPLES]
        codes = torch.randn(len(images), CODE_LENGTH, device=images.device, requires_grad=True)
        optimiser = torch.optim.Adam([codes], 0.1)
        with torch.enable_grad(), frozen(self.network):
            for _ in range(60):
                optimiser.zero_grad()
                error = (self.network(codes) - images).square().mean()
                error.backward()
                optimiser.step()
        return {"psnr_of_fit": -10 * error.log10().item()}, self.network(torch.randn_like(codes))
