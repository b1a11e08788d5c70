"""`denoiser`: a trained Gaussian denoiser, grey or colour."""

from collections.abc import Callable

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.networks.unet import GaussianDenoiser, reduced_precision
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
    calls = torch.zeros((), dtype=torch.long, device=problem.device)
    # The network sees each round's image in another pose, so that its own errors average out. Faces stay upright.
    turns: list[Callable[[Tensor], Tensor]] = [lambda images: images.flip(3)]
    if trained == 1:
        turns += [lambda images: images.flip(2)] + [lambda images: images.mT] * (problem.shape[2] == problem.shape[3])

    def posed(images: Tensor, bits: list[int]) -> Tensor:
        for bit in bits:
            images = torch.where(calls & (1 << bit) > 0, turns[bit](images), images)
        return images

    def denoise(images: Tensor, sigma: Tensor) -> Tensor:
        bits, planes = list(range(len(turns))), images.reshape(-1, trained, *images.shape[2:])
        with reduced_precision(problem.device):
            cleaned = network(posed(planes, bits), sigma.repeat_interleave(len(planes) // len(images)))
        cleaned = posed(cleaned, bits[::-1]).reshape(images.shape)
        calls.add_(1)
        return cleaned

    return Denoiser(denoise, batched=True)
