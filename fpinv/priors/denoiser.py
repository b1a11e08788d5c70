"""`denoiser`: a trained Gaussian denoiser, grey or colour."""

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.networks.unet import GaussianDenoiser
from fpinv.networks.weights import shipped
from fpinv.priors import Denoiser
from fpinv.problem import Problem


def trained_denoiser(problem: Problem) -> Denoiser:
    channels = problem.shape[1]
    path = problem.weights or shipped("denoiser-colour" if channels == 3 else "denoiser-grey")
    network = GaussianDenoiser.load(path).to(problem.device)
    trained = network.config["channels"]
    if trained > channels:
        raise InputError(f"{path}: denoises colour images, but the object is grey; train with --grey")
    on_gpu = problem.device.type == "cuda"
    # Twice as fast where the processor has bfloat16; the network returns noise, which needs few digits.
    halved = on_gpu or torch.cpu._is_avx512_bf16_supported()

    def denoise(images: Tensor, sigma: Tensor) -> Tensor:
        with torch.autocast(problem.device.type, enabled=halved, cache_enabled=False):
            planes = images.reshape(-1, trained, *images.shape[2:])
            return network(planes, sigma.repeat_interleave(len(planes) // len(images))).view_as(images)

    return Denoiser(denoise, batched=True)
