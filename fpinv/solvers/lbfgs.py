"""L-BFGS for a batch of independent problems, with one gradient a step and no branch on the host."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.linalg import solve_triangular

MEMORY = 6


def _rows(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(len(tensor), -1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """(batch, size) twice to (batch,). A single pair needs no array of products, which a CPU is slow to fill."""
    single = len(first) == 1 and first.is_cpu
    return torch.dot(first[0], second[0])[None] if single else torch.linalg.vecdot(first, second)


class BatchedLBFGS:
    """Every parameter's first axis is the batch.

    There is no line search. A trial that fails to lower the loss is taken back and the next is shorter, but what
    it showed of the curvature is kept. The update is in the compact form of Byrd, Nocedal and Schnabel (1994).
    """

    def __init__(self, parameters: Sequence[Tensor], steps: int, memory: int | None = None, stride: float = 0) -> None:
        """A `stride` is the multiple of the gradient that is known to suit most directions. A few stiff ones then
        cannot shorten the steps along all the others."""
        memory, self.stride = max(1, min(memory, steps - 2) if memory else min(MEMORY, steps // 2)), stride
        self.parameters = parameters
        self.point = torch.cat([_rows(parameter.detach()) for parameter in parameters], 1)
        batch, size = self.point.shape
        zeros = self.point.new_zeros
        self.gradient, self.move = zeros(batch, size), zeros(batch, size)
        self.loss = zeros(batch).fill_(torch.inf)
        self.trust, self.scale = zeros(batch).fill_(1), zeros(batch)
        self.pairs = zeros(batch, 2, memory, size)  # moves and changes of the gradient, in a ring
        self.products = zeros(batch, 2, memory, memory)  # of each of those with each change
        self.slots = torch.arange(memory, device=self.point.device)  # the ring's slots, oldest first

    @torch.no_grad()
    def step(self, loss: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        """Given the loss (batch,) and its gradients at the parameters, move them to the next trial.

        Returns which items (batch,) accepted the present one.
        """
        gradient = torch.cat([_rows(part) for part in gradients], 1)
        squared = _dot(gradient, gradient)
        finite = loss.isfinite() & squared.isfinite()
        first, accepted = self.loss.isinf(), self.judge(loss.where(finite, torch.nan))
        change = gradient.nan_to_num_(0, 0, 0) - self.gradient
        curvature, stiffness = _dot(self.move, change), _dot(change, change)
        useful = finite & (curvature > 1e-4 * (stiffness * _dot(self.move, self.move)).sqrt())

        newest = self.slots[:1].clone()
        self.slots.copy_(self.slots.roll(-1))
        self.pairs[:, 0].index_copy_(1, newest, (self.move * useful[:, None])[:, None])
        self.pairs[:, 1].index_copy_(1, newest, change.mul_(useful[:, None])[:, None])
        self.gradient.lerp_(gradient, accepted[:, None].float())
        self.trust.copy_((2 * self.trust).clamp_max(1).where(accepted, self.trust / 3))
        opening = torch.full_like(loss, self.stride) if self.stride else (loss / (squared + 1e-30)).abs().clamp_max(1)
        learned = (curvature / stiffness).clamp_min(self.stride / 2).where(useful, self.scale)
        self.scale.copy_(opening.where(first, learned).nan_to_num(0))

        self._aim(change, newest)
        self._assign(self.point + self.move)
        return accepted

    def judge(self, loss: Tensor) -> Tensor:
        """Keep the present trial for the items (batch,) whose `loss` (batch,) it lowered. In place of `step`, this
        ends a descent with no need of a gradient."""
        accepted = loss.isfinite() & (loss <= self.loss)
        self.point.addcmul_(self.move, accepted[:, None].float())
        self.loss.copy_(loss.where(accepted, self.loss))
        return accepted

    def settle(self) -> None:
        """Put the parameters at the best point found, in place of the next trial."""
        self._assign(self.point)

    def _assign(self, point: Tensor) -> None:
        parts = point.split([_rows(parameter).shape[1] for parameter in self.parameters], 1)
        for parameter, values in zip(self.parameters, parts, strict=True):
            real = torch.view_as_real(parameter.detach()) if parameter.is_complex() else parameter.detach()
            real.copy_(values.view(real.shape))

    def _aim(self, change: Tensor, newest: Tensor) -> None:
        """Set `move`, given the latest change of the gradient (batch, size) and its slot (1,)."""
        pairs = self.pairs.flatten(1, 2)
        both = torch.stack([change, self.gradient], 1) @ pairs.mT
        with_change, with_gradient = both.view(len(both), 2, 2, -1, 1).unbind(1)
        self.products.index_copy_(3, newest, with_change)
        self.products[:, 1].index_copy_(1, newest, with_change[:, 1].mT)
        crossed, changes = self.products.index_select(2, self.slots).index_select(3, self.slots).unbind(1)
        along_moves, along_changes = with_gradient.index_select(2, self.slots).unbind(1)
        empty = crossed.diagonal(0, 1, 2) <= 0
        upper = crossed.triu() + empty.diag_embed()
        scale = self.scale[:, None, None]
        inner = solve_triangular(upper, along_moves, upper=True)
        right = upper.diagonal(0, 1, 2)[..., None] * inner + scale * (changes @ inner - along_changes)
        ordered = torch.stack([solve_triangular(upper.mT, right, upper=False), -scale * inner], 1)
        mix = torch.empty_like(ordered).index_copy_(2, self.slots, ordered).nan_to_num(0, 0, 0).flatten(1)
        direction = (mix[:, None] @ pairs)[:, 0].addcmul_(self.gradient, self.scale[:, None])
        torch.mul(direction, -self.trust[:, None], out=self.move)
