"""`iera` (Holloway et al., 2016): error reduction over all the frames at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fpinv.physics.misfit import Measurements
from fpinv.physics.optics import to_image, to_spectrum
from fpinv.problem import Problem
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step


def root_mean_square(data: Measurements, problem: Problem) -> Tensor:
    """Of the frames, with unmeasured pixels as zeros: the published start (batch, channel, rows, columns)."""
    squares = data.weights * data.amplitudes.square()
    if data.pixels is None:
        total = squares.sum(2)
    else:
        total = squares.new_zeros(problem.shape).flatten(2)
        total.scatter_add_(2, data.pixels.expand_as(squares).flatten(2), squares.flatten(2))
    return (total / problem.misfit.optics.frames).sqrt().view(problem.shape)


@dataclass(frozen=True)
class IERA(Method):
    """All frames take the measured amplitudes at once, with unmeasured pixels as zeros, as published.
    Each colour of the answer is scaled to a peak of 1."""

    rounds: int = 10
    damping: float = 2.0
    needs = Needs(complex=False, calibrated=False, light=True)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _ErrorReduction(self, problem)


class _ErrorReduction(Step):
    def __init__(self, method: IERA, problem: Problem) -> None:
        self.misfit, self.damping = problem.misfit, method.damping
        self.image = root_mean_square(self.misfit.data, problem)
        super().__init__(self.image, problem.steps_or(method.rounds))
        self.coverage = self.misfit.optics.coverage(self.misfit.data.weights.amax((1, 3)))

    @torch.no_grad()
    def __call__(self) -> None:
        optics, data = self.misfit.optics, self.misfit.data
        fields = optics.forward(self.image, data.pixels).sgn() * (data.weights * data.amplitudes)
        self.image.copy_(
            to_image(to_spectrum(optics.adjoint(fields, data.pixels)) / (self.coverage + self.damping)).real
        )
        self.estimate.copy_(self.image.abs() / self.image.abs().amax((2, 3), keepdim=True))
        self.loss.copy_(self.misfit(self.estimate))
