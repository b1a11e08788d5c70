"""A diffusion model from the `diffusers` library, as a denoiser."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fpinv.errors import InputError, first_line
from fpinv.priors import Denoiser

PREDICTIONS = ("epsilon", "sample", "v_prediction")


class DiffusionDenoiser(nn.Module):
    """The model knows x in [-1, 1] from sqrt(a) x + sqrt(1 - a) noise, for each step's share `a` of the variance.
    Scaled so, a noisy image is the input of the step whose noise matches its own."""

    levels: Tensor

    def __init__(self, unet: Any, scheduler: Any) -> None:
        super().__init__()
        self.unet, self.prediction = unet, scheduler.config.get("prediction_type", "epsilon")
        self.channels, self.stride = unet.config.in_channels, 2 ** (len(unet.config.block_out_channels) - 1)
        self.register_buffer("levels", (1 / scheduler.alphas_cumprod.float() - 1).sqrt())

    def forward(self, images: Tensor, sigma: float) -> Tensor:
        """Images (batch, channel, rows, columns) in [0, 1], whose noise has deviation `sigma`."""
        self.to(images.device)
        rows, columns = images.shape[2:]
        planes = images.reshape(-1, 1, rows, columns) if self.channels == 1 else images.expand(-1, 3, -1, -1)
        noisy = pad(2 * planes - 1, (0, -columns % self.stride, 0, -rows % self.stride), mode="replicate")
        level = 2 * sigma
        if grey_as_colour := self.channels > images.shape[1]:
            # Noise that three colours share looks like detail. Noise across the colours makes it white again.
            level *= 3**0.5
            random = torch.Generator().manual_seed(int(1e9 * sigma + 1e6 * noisy.abs().mean()))
            across = torch.randn(noisy.shape, generator=random).to(noisy)
            noisy = noisy + level * (across - across.mean(1, keepdim=True))
        step = (self.levels - level).abs().argmin()
        known, scale = self.levels[step], (1 + self.levels[step] ** 2).rsqrt()
        output = self.unet((scale * noisy).to(self.unet.dtype), step).sample[:, : self.channels].float()
        if self.prediction == "epsilon":
            clean = noisy - known * output
        else:
            clean = output if self.prediction == "sample" else scale * (scale * noisy - known * output)
        # Below the model's least noise, only a share of its correction is due.
        clean = noisy.lerp(clean, (level / known).clamp_max(1) ** 2)[..., :rows, :columns]
        return ((clean.mean(1) if grey_as_colour else clean).reshape(images.shape) + 1) / 2


def from_diffusers(model: Any) -> Denoiser:
    """A prior from an unconditional model of pixels: a pipeline, its folder, or its name on the Hugging Face Hub."""
    if isinstance(model, str | Path):
        try:
            from diffusers import DiffusionPipeline
        except ImportError as error:
            raise InputError("a diffusion model needs diffusers; run pip install 'fpinv[diffusers]'") from error
        try:
            model = DiffusionPipeline.from_pretrained(str(model), low_cpu_mem_usage=False)
        except Exception as error:
            raise InputError(f"{model}: cannot be loaded as a diffusers pipeline ({first_line(error)})") from error
    unet, scheduler = getattr(model, "unet", None), getattr(model, "scheduler", None)
    in_pixels = type(unet).__name__ == "UNet2DModel" and not any(hasattr(model, name) for name in ("vae", "vqvae"))
    if not (in_pixels and hasattr(scheduler, "alphas_cumprod")):
        raise InputError(f"{type(model).__name__} is not an unconditional DDPM of pixels, like google/ddpm-cifar10-32")
    denoiser = DiffusionDenoiser(unet, scheduler)
    if denoiser.channels not in (1, 3) or denoiser.prediction not in PREDICTIONS:
        raise InputError(f"the model must take 1 or 3 channels, and predict one of {', '.join(PREDICTIONS)}")
    return Denoiser(denoiser.eval())
