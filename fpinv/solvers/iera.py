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
    That darkens the image, so each colour of the answer is scaled to fit the measured samples."""

    rounds: int = 10
    damping: float = 2.0
    needs = Needs(complex=False, calibrated=False, light=True)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _ErrorReduction(self, problem)


class _ErrorReduction(Step):
    def __init__(self, method: IERA, problem: Problem) -> None:
        self.misfit, self.damping = problem.misfit, method.damping
        super().__init__(root_mean_square(self.misfit.data, problem), problem.steps_or(method.rounds))
        self.fields = self.misfit.optics.forward(self.estimate, self.misfit.data.pixels)
        self.coverage = self.misfit.optics.coverage(self.misfit.data.weights.amax((1, 3)))

    @torch.no_grad()
    def __call__(self) -> None:
        optics, data = self.misfit.optics, self.misfit.data
        measured = data.weights * data.amplitudes
        spectrum = to_spectrum(optics.adjoint(self.fields.sgn() * measured, data.pixels))
        image = to_image(spectrum / (self.coverage + self.damping)).real
        self.fields.copy_(optics.forward(image, data.pixels))
        predicted = self.fields.abs()
        scale = (measured * predicted).sum((2, 3), True) / (data.weights * predicted.square()).sum((2, 3), True)
        self.estimate.copy_(scale * image.abs())
        self.loss.copy_(self.misfit(self.estimate))
