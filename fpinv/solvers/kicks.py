"""The noise that a sampler injects."""

import math

import torch
from torch import Tensor

from fpinv.problem import Problem


class Kicks:
    """White noise of deviation 1 for each step, the same on every device and for every item of a batch.

    Within each run of `run` steps, the kicks sum to zero. A chain wanders as widely, but most of its wandering
    cancels in the mean of its samples, which is then as good as that of a chain four times as long.
    """

    def __init__(self, problem: Problem, shape: tuple[int, ...], steps: int, run: int | None) -> None:
        random, size = problem.generator(), math.prod(shape)
        # Distinct shifts of one white noise are uncorrelated.
        self.noise = torch.randn(2 * size, generator=random).to(problem.device)
        self.shifts = torch.randint(size, (steps,), generator=random).to(problem.device)
        self.window, self.total = torch.arange(size, device=problem.device), self.noise.new_zeros(shape)
        left = torch.arange(steps, device=problem.device).flip(0) % run + 1 if run else torch.inf * (self.shifts + 1)
        self.pulls, self.gain = 1 / left, (1 - 1 / (run or math.inf)) ** -0.5

    def __call__(self, count: Tensor) -> Tensor:
        """The kick of step `count` (1,)."""
        shift, pull = (each.index_select(0, count) for each in (self.shifts, self.pulls))
        kick = (1 - pull).sqrt() * self.noise[self.window + shift].view_as(self.total) - pull * self.total
        self.total.add_(kick)
        return self.gain * kick
