"""`denoiser`: a trained Gaussian denoiser, grey or colour."""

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

    def denoise(images: Tensor, sigma: Tensor) -> Tensor:
        with reduced_precision(problem.device):
            planes = images.reshape(-1, trained, *images.shape[2:])
            return network(planes, sigma.repeat_interleave(len(planes) // len(images))).view_as(images)

    return Denoiser(denoise, batched=True)
