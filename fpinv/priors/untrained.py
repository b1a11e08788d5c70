"""`dip` (Untrained Ptych) and `decoder`: the weights of a network with a fixed input, one network an item."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_

from fpinv.networks.skip import SkipNetwork
from fpinv.physics.optics import blur
from fpinv.priors import Prior
from fpinv.priors.planes import Planes
from fpinv.priors.tv import Variation
from fpinv.problem import Problem


class _Untrained(Prior):
    """The network adds to a smoothed guess, so that it spends no steps on what is already known."""

    stops_early, capturable = True, True
    width: int
    start_blur = 1.0  # pixels
    variation = 0.6  # this share of the weight of `tv` is added as a penalty

    def build(self, start: Tensor, random: torch.Generator) -> tuple[nn.Module, Tensor]:
        """A network whose last parameters are its output layer's, and its input (batch, channel, rows, columns),
        for a first object `start` (batch, channel, rows, columns), which is real."""
        raise NotImplementedError

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.planes, self.total_variation = Planes(problem.guess, grey=False), Variation(problem)
        self.start = blur(self.planes.of(problem.guess), self.start_blur).reshape(
            len(problem.guess), -1, *problem.shape[2:]
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(problem.seed)
            network, self.inputs = self.build(self.start, problem.generator())
        first = dict(network.to(problem.device).named_parameters())
        for parameter in list(first.values())[-2:]:
            nn.init.zeros_(parameter)
        self.names = list(first)
        self.sets = nn.ParameterList(
            value.detach().expand(len(self.start), *value.shape).clone() for value in first.values()
        )
        template = copy.deepcopy(network).to("meta")
        self.run = lambda values, inputs: functional_call(template, dict(zip(self.names, values, strict=True)), inputs)

    def forward(self) -> Tensor:
        if len(self.start) == 1:
            change = self.run(
                [values[0] for values in self.sets], self.inputs.contiguous(memory_format=torch.channels_last)
            )
        else:
            change = torch.vmap(self.run)(list(self.sets), self.inputs[:, None])[:, 0]
        image = self.start + change
        self.image = self.planes.object(image.flatten(0, 1)[:, None] if self.planes.count > 1 else image)
        return self.image

    def penalty(self) -> Tensor:
        return self.variation * self.total_variation(self.image)


class DeepImagePrior(_Untrained):
    """Its input is the smoothed guess and a little fixed noise."""

    steps, rate, decay = 600, 0.005, 1.0
    width = 32
    scales = 3

    def build(self, start: Tensor, random: torch.Generator) -> tuple[nn.Module, Tensor]:
        scales = max(1, min(self.scales, int(math.log2(min(start.shape[2:]))) - 2))
        noise = 0.05 * torch.randn(1, 4, *start.shape[2:], generator=random).to(start.device)
        inputs = torch.cat([4 * (start - 0.5), noise.expand(len(start), -1, -1, -1)], 1)
        return SkipNetwork(inputs.shape[1], start.shape[1], self.width, scales), inputs


class DeepDecoder(_Untrained):
    steps, rate, decay = 1000, 0.01, 1.0
    width = 24
    layers = 5

    def build(self, start: Tensor, random: torch.Generator) -> tuple[nn.Module, Tensor]:
        from deepinv.models import ConvDecoder  # seconds to import

        seed_size = tuple(max(2, length // 16) for length in start.shape[2:])
        network = ConvDecoder(tuple(start.shape[1:]), seed_size, self.layers, self.width)
        inputs = torch.randn(1, self.width, *seed_size, generator=random).to(start.device)
        return replace_all_batch_norm_modules_(network), inputs.expand(len(start), -1, -1, -1)
