"""Projection methods: `gs` (Zheng et al., 2013) and `epry` (Ou et al., 2014)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.physics.misfit import TINY
from fpinv.physics.optics import Optics, power, to_image, to_spectrum
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step


@dataclass(frozen=True)
class Sequential(Method):
    """A step is one pass over the frames, from the axis outwards. Each frame's field takes the measured amplitude,
    and its window of the spectrum takes the result."""

    passes: int = 20
    relaxation: float = 1.0  # above 1, each correction overshoots
    frames: frozenset[int] | None = None  # only these are visited
    needs = Needs(calibrated=False, light=True)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _Pass(self, problem)


@dataclass(frozen=True)
class EPRY(Sequential):
    """Also recovers a free complex pupil, which multiplies the stated one."""

    passes: int = 40
    pupil_rate: float = 0.1  # the published 1 roughens the pupil without end

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _PassWithPupil(self, problem)


def _peaks(optics: Optics) -> Tensor:
    """The most light (batch, frames) that any one frequency sends into each frame. Pupils that overlap add up."""
    pupils, mix = optics.pupils, optics.detector.mix
    peaks = torch.cat([power(pupils[:, run]).amax((2, 3)) for run in optics.window_runs(len(pupils))], 1)
    if mix is None:
        return peaks
    peaks = (mix @ peaks[..., None])[..., 0]
    for frame, (first, last) in enumerate(optics.detector.spans):
        if last - first > 1:
            light = peaks.new_zeros(len(peaks), 1, *optics.shape)
            passed = power(pupils[:, first:last]) * mix[:, frame, first:last, None, None]
            optics.add(light, slice(first, last), passed[:, None])
            peaks[:, frame] = light.amax((1, 2, 3))
    return peaks


class _Pass(Step):
    def __init__(self, method: Sequential, problem: Problem) -> None:
        super().__init__(problem.guess, problem.steps_or(method.passes))
        data, optics = problem.misfit.data, problem.misfit.optics
        self.misfit = replace(problem.misfit, data=replace(data, weights=data.weights.clamp_max(1)))
        self.spectrum, self.pupils = to_spectrum(problem.guess), optics.pupils
        middle = (torch.tensor(optics.shape) - torch.tensor(optics.pupils.shape[2:])) / 2
        spans = [optics.detector.windows_of(slice(frame, frame + 1)) for frame in range(optics.frames)]
        radii = (optics.corners[0].cpu() - middle).norm(dim=1)
        order = (radii if optics.detector.mix is None else torch.stack([radii[span].min() for span in spans])).argsort(
            stable=True
        )
        self.order = [frame for frame in order.tolist() if method.frames is None or frame in method.frames]
        self.rates = -method.relaxation * (1 / (_peaks(optics).clamp_min(1e-6) * optics.grid[0] * optics.grid[1]))

    @torch.no_grad()
    def __call__(self) -> None:
        optics, losses = self.misfit.optics, []
        for frame in self.order:
            windows = optics.detector.windows_of(slice(frame, frame + 1))
            crops, pupils = optics.crop(self.spectrum, windows), self.pupils_of(windows)
            loss, gradient, _ = self.misfit.compare(crops * pupils, slice(frame, frame + 1))
            gradient = gradient * self.rates[:, frame, None, None, None, None]
            optics.add(self.spectrum, windows, self.correct(crops, gradient, windows))
            losses.append(loss)
        self.loss.copy_(torch.cat(losses, 1).sum(1))
        image = to_image(self.spectrum)
        self.estimate.copy_(image.real if optics.real else image)
        if optics.real:
            self.spectrum.copy_(to_spectrum(self.estimate))

    def pupils_of(self, windows: slice) -> Tensor:
        """(batch, 1, windows, height, width)."""
        return self.pupils[:, None, windows]

    def correct(self, crops: Tensor, corrections: Tensor, windows: slice) -> Tensor:
        """The change to a frame's `crops` of the spectrum, given the `corrections` to what left their pupils.
        All are (batch, channel, windows, height, width)."""
        return self.pupils_of(windows).conj() * corrections


class _PassWithPupil(_Pass):
    def __init__(self, method: EPRY, problem: Problem) -> None:
        super().__init__(method, problem)
        self.pupil_rate = method.pupil_rate
        self.aberration = self.pupils.new_ones(len(problem.guess), 1, *self.pupils.shape[2:])
        self.factor = self.aberration[:, None]

    def __call__(self) -> None:
        super().__call__()
        # A pupil that fades and an object that brightens fit equally well; the direct light fixes the unit.
        optics = self.misfit.optics
        light = power(optics.crop(self.spectrum) * self.pupils[:, None]).sum((1, 2), keepdim=True)
        drift = per_item(((light * power(self.factor)).sum((1, 2, 3, 4)) / light.sum((1, 2, 3, 4))).sqrt())
        self.factor /= drift[..., None]
        self.spectrum *= drift
        self.estimate *= drift

    def pupils_of(self, windows: slice) -> Tensor:
        return super().pupils_of(windows) * self.factor

    def correct(self, crops: Tensor, corrections: Tensor, windows: slice) -> Tensor:
        change = super().correct(crops, corrections, windows) / power(self.factor).amax((3, 4), keepdim=True)
        pull = ((crops * super().pupils_of(windows)).conj() * corrections).sum((1, 2), keepdim=True)
        self.factor += self.pupil_rate * pull / (power(crops).amax((1, 2, 3, 4), keepdim=True) + TINY)
        return change
