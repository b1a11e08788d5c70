"""`dcgan` (Deep Ptych): the 100 latent numbers of a DCGAN."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fpinv.errors import InputError
from fpinv.networks.dcgan import CODE_LENGTH, DCGAN, SIZE
from fpinv.networks.weights import shipped
from fpinv.priors import Prior
from fpinv.problem import Problem


class DCGANCode(Prior):
    steps, rate, decay, capturable = 1000, 0.05, 0.0, True  # as in the paper
    warm_start = False
    _needs: ClassVar = {"weights": True, "complex": False}

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.network = DCGAN.load(problem.weights or shipped("dcgan-faces")).to(problem.device)
        made = (self.network.config["channels"], SIZE, SIZE)
        if problem.shape[1:] != made or problem.dtype.is_complex:
            raise InputError(
                f"this dcgan makes only real images of shape {made}, but the object is {tuple(problem.shape[1:])}; "
                "use --prior glow or denoiser"
            )
        code = torch.randn(CODE_LENGTH, generator=problem.generator())
        self.codes = nn.Parameter(code.repeat(problem.shape[0], 1).to(problem.device))

    def forward(self) -> Tensor:
        return self.network(self.codes)
