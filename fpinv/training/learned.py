"""How the prior for specimens is trained: on the solver's own rounds, for captures simulated as they are needed."""

import itertools
import multiprocessing
from concurrent.futures import Future, ProcessPoolExecutor, wait

import numpy as np
import torch
from torch import Tensor

from fpinv.networks.specimen import INPUTS, SpecimenNetwork
from fpinv.physics.optics import blur
from fpinv.priors.coupled import mixed
from fpinv.solvers.learned import ROUNDS, Rounds
from fpinv.training.captures import random_microscope, random_problem
from fpinv.training.images import augment, crops, draw_patches, sometimes
from fpinv.training.loop import Recipe
from fpinv.training.pool import Pool
from fpinv.training.recipes import SAMPLES
from fpinv.training.specimens import random_specimen, zoomed

SIDE, PATCH = 72, {"cpu": 40, "cuda": 64}  # of an example, and of the part of it that a step takes
TOGETHER = 6  # specimens under one microscope
POOL, HELD_OUT = {"cpu": 10_000, "cuda": 40_000}, 4  # examples, and microscopes
STEPS_A_CAPTURE = 40  # at most; fewer at first, while the pool is small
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


@torch.no_grad()
def examples(width: int, state: dict[str, np.ndarray], images: np.ndarray, seed: int) -> np.ndarray:
    """From a network's `state` and images (2 * TOGETHER, channel, size, size): each round's hints, the correction that
    it should get, and the weights of `_squared`, as (ROUNDS * TOGETHER, INPUTS + 5, SIDE, SIDE). Arrays pass between
    processes without shared memory, of which a container has little."""
    random = np.random.default_rng(seed)

    def specimen(pair: Tensor, side: int, period: float) -> Tensor:
        if pair.shape[1] == 2 and random.random() < OWN_SHARE:
            return zoomed(random, pair[0], side, 0.6)
        return random_specimen(random, side, period, augment(pair[:, :1].clamp(0, 1), upright=False))

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = SpecimenNetwork(width).requires_grad_(False)
        network.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
        problem, truth = random_problem(
            random,
            *random_microscope(random),
            SIDE,
            lambda *sizes: torch.stack([specimen(pair, *sizes) for pair in torch.from_numpy(images).split(2)]),
        )
    rounds, made = Rounds(problem, network), []
    matrix = rounds.colouring.flatten(1)[:, [0, 2, 3], None, None]
    weights = matrix * torch.cat([torch.ones_like(truth[:, :1]), truth[:, [0, 0]]], 1)

    def missing(planes: Tensor) -> Tensor:
        whitened = mixed(rounds.whitening, truth - planes)
        return whitened - blur(whitened, SMOOTHEST)

    # Errors count as shares of total variation's, so that easy and hard captures weigh alike.
    unit = _squared(missing(rounds.start.planes), weights) + GOOD_ENOUGH**2 * _squared(missing(0 * truth), weights)
    weights = weights / (unit + 1e-12).sqrt().view(-1, 1, 1, 1)
    for _ in range(ROUNDS):
        hints = rounds.refit()
        made.append(torch.cat([hints, missing(rounds.specimen.planes), weights], 1))
        rounds.correct(hints)
    return torch.cat(made)[..., :SIDE, :SIDE].nan_to_num(0, 0, 0).clamp(-100, 100).half().numpy()


class SpecimenRecipe(Recipe):
    """Its tiles are photographs, or have two channels: a lab's own amplitudes and phases.

    The captures are too small and too unlike for a GPU, so while one trains, the other cores simulate them.
    """

    network: SpecimenNetwork
    batch, rate, warmup = 12, 2e-3, 100

    def __init__(self, size: int, width: int = 16) -> None:
        super().__init__()
        self.network, self.size = SpecimenNetwork(width), size
        self.pool: Pool | None = None
        self.held_out: Tensor | None = None
        self.workers: ProcessPoolExecutor | None = None
        self.coming: set[Future[np.ndarray]] = set()
        self.due = 0

    def _order(self, images: Tensor) -> tuple[int, dict[str, np.ndarray], np.ndarray, int]:
        """The arguments of `examples`."""
        state = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        return self.network.config["width"], state, images.cpu().numpy(), int(torch.randint(2**62, ()))

    def _lots(self, tiles: Tensor, due: bool) -> list[np.ndarray]:
        """The `examples` that are ready; some, if they are `due`."""
        orders = (self._order(draw_patches(tiles, 2 * TOGETHER, self.size)) for _ in itertools.count())
        if not tiles.is_cuda:
            return [examples(*next(orders))] if due else []
        cores = max(1, torch.get_num_threads() - 1)
        self.workers = self.workers or ProcessPoolExecutor(
            cores, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)
        )
        self.coming |= {self.workers.submit(examples, *next(orders)) for _ in range(2 * cores - len(self.coming))}
        ready, self.coming = wait(self.coming, None if due else 0, "FIRST_COMPLETED")
        return [each.result() for each in ready]

    def refresh(self, tiles: Tensor, step: int) -> None:
        for made in self._lots(tiles, step >= self.due):
            lot = torch.from_numpy(made).to(tiles.device)
            self.pool = self.pool or Pool(POOL[tiles.device.type], lot)
            self.pool.add(lot)
            self.due = step + min(STEPS_A_CAPTURE, 2 + self.pool.added // 6)

    def draw(self, tiles: Tensor) -> Tensor:
        assert self.pool
        side, every = PATCH[tiles.device.type], torch.arange(self.batch, device=tiles.device)
        patches = crops(self.pool.draw(self.batch), every, side).float()
        for turned in (lambda images: images.flip(2), lambda images: images.flip(3), lambda images: images.mT):
            patches = sometimes(0.5, turned(patches), patches)
        return patches

    def forward(self, images: Tensor) -> Tensor:
        hints, wanted, weights = images.split([INPUTS, 2, 3], 1)
        return (_squared(self.network(hints) - wanted, weights) + 0.3).sqrt().mean()

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        """The error that one round leaves, as a share of the error before it."""
        if self.held_out is None:
            pairs = images[torch.arange(2 * TOGETHER) % len(images)]
            orders = zip(*(self._order(pairs.roll(turn, 0)) for turn in range(HELD_OUT)), strict=True)
            lots = self.workers.map(examples, *orders) if self.workers else map(examples, *orders)
            self.held_out = torch.cat([torch.from_numpy(lot[:TOGETHER]) for lot in lots]).to(images)
        hints, wanted, weights = self.held_out.split([INPUTS, 2, 3], 1)
        found = self.network(hints)
        share = (_squared(found - wanted, weights) / _squared(wanted, weights)).log().nanmean().div(2).exp()
        shown = [(2 * hints[:, :2] + change)[:: max(1, len(hints) // SAMPLES), 1:] for change in (wanted, 0, found)]
        return {"error_left": share.item()}, torch.cat(shown) / 10 + 0.5
