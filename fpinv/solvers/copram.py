"""`copram` and `block-copram` (Jagatap et al., 2018): alternate a phase estimate with CoSaMP."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fpinv.errors import InputError
from fpinv.physics.optics import squared_norm
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step
from fpinv.solvers.iera import root_mean_square


@dataclass(frozen=True)
class CoPRAM(Method):
    """A step is one round of CoSaMP; every `inner` steps the phases are estimated again."""

    outer: int = 10
    inner: int = 10
    conjugate_steps: int = 5
    sparsity: float = 0.25
    block: int = 1
    basis: str = "pixel"  # or "dct"
    needs = Needs(complex=False, calibrated=False, light=True)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        if self.basis not in ("pixel", "dct"):
            raise InputError(f"unknown basis {self.basis!r}; choose pixel or dct")
        return _CoSaMP(self, problem)


class _CoSaMP(Step):
    def __init__(self, method: CoPRAM, problem: Problem) -> None:
        from scipy.fft import dct  # slow to import

        self.method, self.misfit = method, problem.misfit
        super().__init__(root_mean_square(self.misfit.data, problem), problem.steps_or(method.outer * method.inner))
        self.transforms = [
            torch.from_numpy(dct(np.eye(length), norm="ortho", axis=0)).to(self.estimate)
            for length in (problem.shape[2:] if method.basis == "dct" else ())
        ]
        self.coefficients = self.analyse(self.estimate).clone()
        self.target = self.measure(self.coefficients)

    def analyse(self, image: Tensor) -> Tensor:
        """(batch, channel, rows, columns) to coefficients of that shape."""
        return self.transforms[0] @ image @ self.transforms[1].T if self.transforms else image

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The inverse of `analyse`."""
        return self.transforms[0].T @ coefficients @ self.transforms[1] if self.transforms else coefficients

    def measure(self, coefficients: Tensor) -> Tensor:
        """(batch, channel, rows, columns) to the fields at the measured pixels (batch, channel, frames, samples)."""
        return self.misfit.optics.forward(self.synthesise(coefficients), self.misfit.data.pixels)

    def correlate(self, fields: Tensor) -> Tensor:
        """The weighted adjoint of `measure`."""
        return self.analyse(self.misfit.optics.adjoint(fields * self.misfit.data.weights, self.misfit.data.pixels))

    def largest(self, coefficients: Tensor, share: float) -> Tensor:
        """A mask of the `share` of the blocks with the most energy, in each of (batch, channel, rows, columns)."""
        energy = avg_pool2d(coefficients.square(), self.method.block, ceil_mode=True)
        kept = math.ceil(min(share, 1) * energy[0, 0].numel())
        mask = energy >= energy.flatten(2).topk(kept).values[..., -1:, None]
        mask = (
            mask[:, :, :, None, :, None]
            .expand(-1, -1, -1, self.method.block, -1, self.method.block)
            .flatten(4)
            .flatten(2, 3)
        )
        return mask[..., : coefficients.shape[2], : coefficients.shape[3]]

    @torch.no_grad()
    def __call__(self) -> None:
        solution, fields = self.coefficients.clone(), self.measure(self.coefficients)
        rephased = fields.sgn() * self.misfit.data.amplitudes
        torch.where(self.count % self.method.inner == 0, rephased, self.target, out=self.target)
        residual = self.correlate(self.target - fields)
        support = self.largest(residual, 2 * self.method.sparsity) | (solution != 0)
        direction = residual = residual * support
        for _ in range(self.method.conjugate_steps):
            curved = self.correlate(self.measure(direction)) * support
            before = per_item(squared_norm(residual))
            length = before / ((direction * curved).sum((1, 2, 3), keepdim=True) + 1e-30)
            solution, residual = solution + length * direction, residual - length * curved
            direction = residual + per_item(squared_norm(residual)) / (before + 1e-30) * direction
        self.coefficients.copy_(solution * self.largest(solution, self.method.sparsity))
        self.estimate.copy_(self.synthesise(solution).abs())
        self.loss.copy_(self.misfit(self.estimate))
