"""The three methods of Shamshad et al. (2019), as published: from their own starts, on the misfit alone."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fpinv.networks.skip import SkipNetwork
from fpinv.priors import Prior
from fpinv.priors.dcgan import DCGANCode
from fpinv.priors.glow import flow_for
from fpinv.priors.planes import Planes
from fpinv.priors.untrained import Networks
from fpinv.problem import Problem

AS_PUBLISHED = {"complex": False, "calibrated": False}
PROBES = 8


class DeepPtych(DCGANCode):
    _needs: ClassVar = AS_PUBLISHED | {"weights": True}


class InvertiblePtych(Prior):
    """Glow's latent code, from zero. The paper names no optimiser and no rule for stopping."""

    steps, optimiser, tolerance, stops_early, averaging, capturable = 300, "lbfgs", 0.0, True, 0.8, True
    _needs: ClassVar = AS_PUBLISHED | {"weights": True}

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.glow, self.shape = flow_for(problem), problem.shape
        self.planes = Planes(problem.guess, grey=self.glow.config["channels"] == 1)
        size = (length + -length % self.glow.stride for length in self.shape[2:])
        self.scaled = nn.Parameter(problem.guess.new_zeros(*self.shape[:2], *size))
        # A coarse code moves the image a hundred times as far as a fine one. Steps make up for half of that, in
        # decibels: all of it would let the fine codes fit the samples before the coarse ones have.
        with torch.enable_grad():
            code = torch.zeros_like(self.scaled[:1]).view(-1, self.glow.config["channels"], *self.scaled.shape[2:])
            image = self.glow.decode(self.glow.split(code.requires_grad_()))[0]
            probes = torch.randn(PROBES, *image.shape, generator=problem.generator()).to(image)
            moves = torch.stack([torch.autograd.grad(image, code, each, retain_graph=True)[0] for each in probes])
        by_channel = [each.mean((2, 3), True).expand_as(each) for each in self.glow.split(moves.square().mean(0))]
        rates = self.glow.join(by_channel).view_as(self.scaled[:1]) ** -0.25
        self.rates = rates / rates.min()

    def forward(self) -> Tensor:
        code = (self.rates * self.scaled).view(-1, self.glow.config["channels"], *self.scaled.shape[2:])
        return self.planes.object(self.glow.decode(self.glow.split(code))[0][..., : self.shape[2], : self.shape[3]])


class UntrainedPtych(Prior):
    """The weights of Ulyanov's skip network, whose input is fixed noise. His has a `width` of 128."""

    steps, rate, decay, stops_early, capturable = 600, 0.01, 1.0, True, True
    width, scales = 32, 5
    _needs: ClassVar = AS_PUBLISHED

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        batch, channels, *size = problem.shape
        noise = 0.1 * torch.rand(1, 8, *size, generator=problem.generator()).to(problem.device)
        self.inputs = noise.expand(batch, -1, -1, -1)
        self.networks = Networks(problem, lambda: SkipNetwork(noise.shape, channels, self.width, self.scales, gain=1.0))

    def forward(self) -> Tensor:
        return self.networks(self.inputs).sigmoid()
