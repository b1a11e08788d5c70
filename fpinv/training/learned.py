"""How the prior for specimens is trained: on the solver's own rounds, for captures simulated as they are needed."""

import numpy as np
import torch
from torch import Tensor

from fpinv.devices import mapped
from fpinv.networks.specimen import INPUTS, SpecimenNetwork
from fpinv.physics.optics import blur
from fpinv.priors.coupled import mixed
from fpinv.solvers.learned import ROUNDS, Rounds
from fpinv.training.captures import random_microscope, random_problem
from fpinv.training.images import augment, draw_patches
from fpinv.training.loop import Recipe
from fpinv.training.recipes import SAMPLES
from fpinv.training.specimens import random_specimen, zoomed

SIDE, PATCH = 72, 40  # of an example, and of the part of it that a step takes
TOGETHER = 6  # specimens under one microscope
POOL, HELD_OUT = 10_000, 4  # examples, and microscopes
STEPS_A_CAPTURE = 40  # fewer at first, while the pool is small
DETAIL, SMOOTHEST = 3.0, 8.0  # pixels: errors that are smoother count for little, and for nothing
GOOD_ENOUGH = 0.08  # of the detail
PHOTOGRAPH_PX = 64  # the least; larger ones are cut into tiles of up to four times that
FINE_TUNING_RATE = 5e-4
OWN_SHARE = 0.7  # of the specimens, where a lab gives its own


def _detail(images: Tensor) -> Tensor:
    return images - 0.85 * blur(images, DETAIL)


def _squared(errors: Tensor, weights: Tensor) -> Tensor:
    """The field's mean squared error (batch,), from that of the whitened planes (batch, 2, rows, columns) and the
    `weights` (batch, 3, rows, columns) that take those to the amplitude and to the phase."""
    errors = _detail(errors)
    return ((errors[:, 0] * weights[:, 0]).square() + (errors * weights[:, 1:]).sum(1).square()).mean((1, 2))


class SpecimenRecipe(Recipe):
    """Its tiles are photographs, or have two channels: a lab's own amplitudes and phases."""

    network: SpecimenNetwork
    batch, rate, warmup, capturable = 12, 2e-3, 100, False

    def __init__(self, size: int, width: int = 16) -> None:
        super().__init__()
        self.network, self.size = SpecimenNetwork(width), size
        self.pool: list[Tensor] = []
        self.held_out: Tensor | None = None
        self.due = 0

    @torch.no_grad()
    def examples(self, images: Tensor) -> Tensor:
        """From images (2 * TOGETHER, channel, size, size): each round's hints, the correction that it should get,
        and the weights of `_squared`, as (ROUNDS * TOGETHER, INPUTS + 5, SIDE, SIDE)."""
        random, images = np.random.default_rng(int(torch.randint(2**62, ()))), images.cpu()

        def specimen(pair: Tensor, side: int, period: float) -> Tensor:
            if pair.shape[1] == 2 and random.random() < OWN_SHARE:
                return zoomed(random, pair[0], side, 0.6)
            return random_specimen(random, side, period, augment(pair[:, :1].clamp(0, 1), upright=False))

        problem, truth = random_problem(
            random,
            *random_microscope(random),
            SIDE,
            lambda *sizes: torch.stack([specimen(pair, *sizes) for pair in images.split(2)]),
        )
        device = next(self.network.parameters()).device
        rounds, examples = Rounds(mapped(lambda tensor: tensor.to(device), problem), self.network), []
        truth, matrix = truth.to(device), rounds.colouring.flatten(1)[:, [0, 2, 3], None, None]
        weights = matrix * torch.cat([torch.ones_like(truth[:, :1]), truth[:, [0, 0]]], 1)

        def missing(planes: Tensor) -> Tensor:
            whitened = mixed(rounds.whitening, truth - planes)
            return whitened - blur(whitened, SMOOTHEST)

        # Errors count as shares of total variation's, so that easy and hard captures weigh alike.
        unit = _squared(missing(rounds.start.planes), weights) + GOOD_ENOUGH**2 * _squared(missing(0 * truth), weights)
        weights = weights / (unit + 1e-12).sqrt().view(-1, 1, 1, 1)
        for _ in range(ROUNDS):
            hints = rounds.refit()
            examples.append(torch.cat([hints, missing(rounds.specimen.planes), weights], 1))
            rounds.correct(hints)
        return torch.cat(examples)[..., :SIDE, :SIDE].nan_to_num(0, 0, 0).clamp(-100, 100)

    def refresh(self, tiles: Tensor, step: int) -> None:
        if step >= self.due:
            self.pool = [*self.pool, *self.examples(draw_patches(tiles, 2 * TOGETHER, self.size)).half()][-POOL:]
            self.due = step + min(STEPS_A_CAPTURE, 2 + len(self.pool) // 70)

    def draw(self, tiles: Tensor) -> Tensor:
        patches = []
        for which, top, left, pose in (
            (torch.rand(self.batch, 4) * torch.tensor([len(self.pool), SIDE - PATCH, SIDE - PATCH, 8])).long().tolist()
        ):
            patch = self.pool[which][:, top : top + PATCH, left : left + PATCH]
            patches.append((patch.mT if pose > 3 else patch).rot90(pose, (1, 2)))
        return torch.stack(patches).float()

    def forward(self, images: Tensor) -> Tensor:
        hints, wanted, weights = images.split([INPUTS, 2, 3], 1)
        return (_squared(self.network(hints) - wanted, weights) + 0.3).sqrt().mean()

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        """The error that one round leaves, as a share of the error before it."""
        if self.held_out is None:
            pairs = images[torch.arange(2 * TOGETHER) % len(images)]
            self.held_out = torch.cat([self.examples(pairs.roll(turn, 0))[:TOGETHER] for turn in range(HELD_OUT)])
        hints, wanted, weights = self.held_out.split([INPUTS, 2, 3], 1)
        found = self.network(hints)
        share = (_squared(found - wanted, weights) / _squared(wanted, weights)).log().nanmean().div(2).exp()
        shown = [(2 * hints[:, :2] + change)[:: max(1, len(hints) // SAMPLES), 1:] for change in (wanted, 0, found)]
        return {"error_left": share.item()}, torch.cat(shown) / 10 + 0.5
