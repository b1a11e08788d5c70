"""Fitting the frames near an anchor: the half of a round that a sampler's prior has no part in."""

from dataclasses import replace

import torch
from torch import Tensor

from fpinv.physics.misfit import Likelihood
from fpinv.physics.optics import power
from fpinv.problem import Problem, per_item

ENOUGH = 0.8  # samples for each pixel: with fewer, the frames cannot settle an object even under a good prior
FEWEST = 0.2
OVERSTEP = 1.15  # the curvature is a bound that is seldom reached


def density(problem: Problem) -> Tensor:
    """The measured samples for each of the frames' pixels: (batch,)."""
    rows, columns = problem.misfit.optics.frame
    return problem.misfit.data.counts().sum(1) / (rows * columns)


def scarcity(problem: Problem) -> Tensor:
    """(batch,), from 0 with `ENOUGH` samples to 1 with the `FEWEST`."""
    return ((ENOUGH / density(problem)).log() / torch.tensor(ENOUGH / FEWEST).log()).clamp(0, 1)


class Proximal:
    """Minimises misfit + tie / 2 * |object - anchor|^2, by a few accelerated steps.

    An object that is uncertain gives its fields a variance, which adds to their expected intensity. Fitting that
    sum spares the faint fields, whose phases are not known yet, and so avoids many local minima.
    """

    def __init__(self, problem: Problem, steps: Tensor) -> None:
        """Each item takes its own number of `steps` (batch,)."""
        misfit, optics = problem.misfit, problem.misfit.optics
        self.blur = problem.noise.new_zeros(len(steps), 1, 1, 1)
        self.misfit = replace(misfit, likelihood=self.softened(misfit.likelihood, self.blur))
        self.passed = per_item(power(optics.pupils).sum((2, 3)).mean(1)) / problem.guess[0, 0].numel()
        self.curvature = torch.fft.fftshift(misfit.curvature(), (-2, -1))
        self.taken = [per_item(steps > number) for number in range(int(steps.max()))]

    @staticmethod
    def softened(likelihood: Likelihood, variance: Tensor) -> Likelihood:
        return lambda intensity, measured: likelihood(intensity.add_(variance), measured)

    def __call__(self, anchor: Tensor, tie: Tensor, start: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The fitted spectrum and its misfit (batch,). `anchor` and `start` are centred spectra (batch, channel, rows,
        columns), against which `tie` broadcasts. `variance` (batch, 1, 1, 1) is that of the object's pixels."""
        torch.mul(self.passed, variance, out=self.blur)
        spectrum = ahead = start
        rates, loss = 1 / (self.curvature / OVERSTEP + tie), self.blur.new_zeros(len(start))
        for number, taken in enumerate(self.taken):
            misfit, gradient = self.misfit.gradient(ahead)
            moved = torch.where(taken, ahead - rates * (gradient + tie * (ahead - anchor)), spectrum)
            spectrum, ahead = moved, moved + (number + 1) / (number + 4) * (moved - spectrum)
            loss = misfit.where(taken.flatten(), loss)
        return spectrum, loss
