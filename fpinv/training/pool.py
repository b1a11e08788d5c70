"""Simulation is slower than a step and cannot be replayed as a graph, so examples wait in a pool."""

import torch
from torch import Tensor


class Pool:
    """Fresh examples fill it, and then take the place of the oldest."""

    def __init__(self, capacity: int, like: Tensor) -> None:
        """For about `capacity` examples, which come in lots `like` this one (count, ...)."""
        self.lots = like.new_empty(max(2, capacity // len(like)), *like.shape)
        self.filled, self.added = torch.zeros((), device=like.device), 0

    def add(self, lot: Tensor) -> None:
        """(count, ...)."""
        self.lots[self.added % len(self.lots)] = lot
        self.added += 1
        self.filled.fill_(min(self.added, len(self.lots)) * len(lot))

    def draw(self, count: int) -> Tensor:
        """(count, ...)."""
        return self.lots.flatten(0, 1)[(torch.rand(count, device=self.lots.device) * (self.filled - 0.01)).long()]
