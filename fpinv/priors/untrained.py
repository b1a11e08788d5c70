"""`dip` and `decoder`: the weights of a network with a fixed input, one network an item."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_

from fpinv.networks.skip import SkipNetwork
from fpinv.physics.optics import blur
from fpinv.priors import Prior
from fpinv.priors.planes import Planes
from fpinv.priors.tv import Variation
from fpinv.problem import Problem


class Networks(nn.Module):
    """One network for each item of a batch. All start alike, and with an output of zero."""

    def __init__(self, problem: Problem, build: Callable[[], nn.Module]) -> None:
        """The last parameters of what `build` gives are those of its output layer."""
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(problem.seed)
            network = build()
        first = dict(network.to(problem.device).named_parameters())
        for parameter in list(first.values())[-2:]:
            nn.init.zeros_(parameter)
        self.sets = nn.ParameterList(
            value.detach().expand(problem.shape[0], *value.shape).clone() for value in first.values()
        )
        template, names = copy.deepcopy(network).to("meta"), list(first)
        self.run = lambda values, inputs: functional_call(template, dict(zip(names, values, strict=True)), inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        """(batch, inputs, rows, columns) to (batch, outputs, rows, columns)."""
        if len(inputs) == 1:
            return self.run([values[0] for values in self.sets], inputs.contiguous(memory_format=torch.channels_last))
        return torch.vmap(self.run)(list(self.sets), inputs[:, None])[:, 0]


class _Untrained(Prior):
    """The network adds to a smoothed guess, so that it spends no steps on what is already known."""

    stops_early, capturable = True, True
    width: int
    start_blur = 1.0  # pixels
    variation = 0.6  # this share of the weight of `tv` is added as a penalty
    refit = True  # whether a real scene's pixels are then freed, under the network's edges

    def network(self) -> nn.Module:
        """From `self.inputs` to a change of `self.start`, which is real."""
        raise NotImplementedError

    def draw_inputs(self, random: torch.Generator) -> Tensor:
        """(batch, channel, rows, columns), on any grid."""
        raise NotImplementedError

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.planes, self.total_variation = Planes(problem.guess, grey=False), Variation(problem)
        self.start = blur(self.planes.of(problem.guess), self.start_blur).reshape(
            len(problem.guess), -1, *problem.shape[2:]
        )
        self.inputs = self.draw_inputs(problem.generator())
        self.networks = Networks(problem, self.network)

    def forward(self) -> Tensor:
        image = self.start + self.networks(self.inputs)
        self.image = self.planes.object(image.flatten(0, 1)[:, None] if self.planes.count > 1 else image)
        return self.image

    def penalty(self) -> Tensor:
        return self.variation * self.total_variation(self.image)


class DeepImagePrior(_Untrained):
    """Its input is the smoothed guess and a little fixed noise."""

    steps, rate, decay = 300, 0.005, 1.0
    width = 32
    scales = 3

    def draw_inputs(self, random: torch.Generator) -> Tensor:
        noise = 0.05 * torch.randn(1, 4, *self.start.shape[2:], generator=random).to(self.start.device)
        return torch.cat([4 * (self.start - 0.5), noise.expand(len(self.start), -1, -1, -1)], 1)

    def network(self) -> nn.Module:
        return SkipNetwork(self.inputs.shape, self.start.shape[1], self.width, self.scales, gain=0.1)


class DeepDecoder(_Untrained):
    steps, rate, decay = 300, 0.01, 1.0
    width = 24
    layers = 5

    def draw_inputs(self, random: torch.Generator) -> Tensor:
        size = (max(2, length // 16) for length in self.start.shape[2:])
        inputs = torch.randn(1, self.width, *size, generator=random).to(self.start.device)
        return inputs.expand(len(self.start), -1, -1, -1)

    def network(self) -> nn.Module:
        from deepinv.models import ConvDecoder  # seconds to import

        network = ConvDecoder(tuple(self.start.shape[1:]), tuple(self.inputs.shape[2:]), self.layers, self.width)
        return replace_all_batch_norm_modules_(network)
