"""`copram` and `block-copram` (Jagatap et al., 2018): alternate a phase estimate with CoSaMP."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fpinv.errors import InputError
from fpinv.physics.fourier import fft2
from fpinv.physics.optics import squared_norm
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step
from fpinv.solvers.iera import root_mean_square

BASES = ("pixel", "fourier", "dct")
SETTLED = 0.01  # a round of CoSaMP that changes less than this share is the last for these phases


@dataclass(frozen=True)
class CoPRAM(Method):
    """A step is one round of CoSaMP. It starts afresh for each of `outer` estimates of the phases."""

    outer: int = 10
    inner: int = 10  # the most rounds for one estimate
    conjugate_steps: int = 5
    sparsity: float = 0.25
    block: int = 1
    basis: str = "pixel"
    needs = Needs(complex=False, calibrated=False, light=True)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        if self.basis not in BASES:
            raise InputError(f"unknown basis {self.basis!r}; choose {', '.join(BASES)}")
        return _CoSaMP(self, problem)


def _hartley(images: Tensor) -> Tensor:
    """Of (..., rows, columns). It is its own inverse, and holds the spectrum of a real image in real numbers."""
    spectrum = fft2(images, norm="ortho")
    return spectrum.real - spectrum.imag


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
        self.target = torch.zeros_like(self.coefficients)  # the rephased samples, under the adjoint
        self.rounds = torch.zeros_like(per_item(self.loss))  # for these phases
        self.estimates = torch.zeros_like(self.loss)  # of the phases, that are done with

    def analyse(self, image: Tensor) -> Tensor:
        """(batch, channel, rows, columns) to coefficients of that shape."""
        if self.method.basis == "fourier":
            return _hartley(image)
        return self.transforms[0] @ image @ self.transforms[1].T if self.transforms else image

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The inverse of `analyse`."""
        if self.transforms:
            return self.transforms[0].T @ coefficients @ self.transforms[1]
        return self.analyse(coefficients)

    def measure(self, coefficients: Tensor) -> Tensor:
        """(batch, channel, rows, columns) to the fields at the measured pixels (batch, channel, frames, samples)."""
        return self.misfit.optics.forward(self.synthesise(coefficients), self.misfit.data.pixels)

    def correlate(self, fields: Tensor) -> Tensor:
        """The weighted adjoint of `measure`."""
        return self.analyse(self.misfit.optics.adjoint(fields * self.misfit.data.weights, self.misfit.data.pixels))

    def largest(self, coefficients: Tensor, share: float) -> Tensor:
        """A mask of the `share` of the blocks with the most energy, in each of (batch, channel, rows, columns)."""
        energy, block = coefficients.square(), self.method.block
        if self.method.basis == "fourier":  # a Fourier coefficient lies at two opposite frequencies
            energy = energy + energy.flip(2, 3).roll((1, 1), (2, 3))
        energy = avg_pool2d(energy, block, ceil_mode=True)
        kept = max(1, math.ceil(min(share, 1) * energy[0, 0].numel()))
        mask = energy >= energy.flatten(2).topk(kept).values[..., -1:, None]
        mask = mask[:, :, :, None, :, None].expand(-1, -1, -1, block, -1, block).flatten(4).flatten(2, 3)
        return mask[..., : coefficients.shape[2], : coefficients.shape[3]]

    def least_squares(self, support: Tensor) -> Tensor:
        """A few conjugate-gradient steps from zero, on the `support` (batch, channel, rows, columns)."""
        direction = residual = self.target * support
        solution = torch.zeros_like(residual)
        for _ in range(self.method.conjugate_steps):
            curved = self.correlate(self.measure(direction)) * support
            before = per_item(squared_norm(residual))
            length = before / ((direction * curved).sum((1, 2, 3), keepdim=True) + 1e-30)
            solution, residual = solution + length * direction, residual - length * curved
            direction = residual + per_item(squared_norm(residual)) / (before + 1e-30) * direction
        return solution

    @torch.no_grad()
    def __call__(self) -> None:
        afresh, fields = self.rounds == 0, self.measure(self.coefficients)
        correlated = self.correlate(torch.where(afresh, fields.sgn() * self.misfit.data.amplitudes, fields))
        torch.where(afresh, correlated, self.target, out=self.target)
        before, residual = self.coefficients * ~afresh, self.target - correlated * ~afresh
        solution = self.least_squares(self.largest(residual, 2 * self.method.sparsity) | (before != 0))
        self.coefficients.copy_(solution * self.largest(solution, self.method.sparsity))
        settled = squared_norm(self.coefficients - before) < SETTLED**2 * squared_norm(self.coefficients)
        self.rounds.add_(1).mul_(~per_item(settled) & (self.rounds < self.method.inner))
        self.done.copy_(self.estimates.add_(self.rounds.flatten() == 0) >= self.method.outer)
        self.estimate.copy_(self.synthesise(self.coefficients).abs())
        self.loss.copy_(self.misfit(self.estimate))
