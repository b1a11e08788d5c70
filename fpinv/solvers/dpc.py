"""`dpc`: the linear deconvolution of differential phase contrast (Tian and Waller, 2015)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import Optics, extend_into_margin, mirror, power, to_image, to_spectrum, with_band
from fpinv.physics.specimen import transmission
from fpinv.problem import Problem
from fpinv.setup import Setup
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step

LEAST_DIRECT = 0.25  # of a frame's light; with less, it is not linear in the specimen


@dataclass(frozen=True)
class DPC(Method):
    """One Tikhonov solve for a weak specimen's absorption and phase, from the frames that get direct light."""

    absorption_weight: float = 0.1
    phase_weight: float = 0.005
    needs = Needs(real=False, calibrated=False, light=True)

    def check(self, setup: Setup, upsample: int) -> None:
        if (setup.bright_field() & ~setup.unused()).sum() < 2:
            raise InputError("dpc needs two bright-field frames or more; leave out --method")

    @torch.no_grad()
    def step(self, problem: Problem, monitor: Monitor) -> Step:
        misfit, optics = problem.misfit, problem.misfit.optics
        normal = problem.guess.new_zeros(5, *problem.shape[:2], *optics.grid)  # the frames hold no finer detail
        level, count = torch.zeros_like(problem.guess.real[..., :1, :1]), 0
        for frame, alone in enumerate(torch.eye(optics.frames, device=problem.device)):
            windows = optics.detector.windows_of(slice(frame, frame + 1))
            shares = optics.detector.by_window(alone[None])[:, windows]
            crossed, direct = _transfer(optics, windows, shares, problem.guess)
            total = (shares * power(optics.pupils[:, windows]).amax((2, 3))).sum(1)
            if not (direct.flatten() > LEAST_DIRECT * total).all():
                continue
            contrast, mean = _contrast(misfit, frame)
            crossed, opposite = (with_band(each, optics.grid) / direct for each in (crossed, mirror(crossed).conj()))
            absorption, phase = crossed + opposite, 1j * (crossed - opposite)
            terms = (
                (absorption, absorption),
                (phase, phase),
                (absorption, phase),
                (absorption, contrast),
                (phase, contrast),
            )
            normal += torch.stack([first.conj() * second for first, second in terms])
            level, count = level + mean / direct, count + 1
        a, b, shared, by_absorption, by_phase = normal
        a, b = a + self.absorption_weight + 1e-9, b + self.phase_weight + 1e-9
        spectra = torch.stack([b * by_absorption - shared * by_phase, a * by_phase - shared.conj() * by_absorption])
        logarithm, delay = to_image(with_band(spectra / (a * b - power(shared)), optics.shape)).real
        field = transmission(torch.cat([(level / max(count, 1)).sqrt() * logarithm.exp(), delay], 1))
        return Step(field * problem.guess.sgn(), 0)  # the guess carries the light's own phase


def _transfer(optics: Optics, windows: slice, shares: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """How each frequency of a field `like` this one (batch, 1, *shape) beats with a frame's direct light, and that
    light (batch, 1, 1, 1). Its `windows` have `shares` (batch, windows) of it."""
    crossed, pupils = torch.zeros_like(like), optics.pupils[:, None, windows]
    middle = (..., optics.shape[0] // 2, optics.shape[1] // 2)
    crossed[middle] = 1
    passed = (optics.crop(crossed, windows) * pupils).sum((3, 4), keepdim=True)
    optics.add(crossed.zero_(), windows, pupils * passed.conj() * shares[:, None, :, None, None])
    return crossed, crossed[middle].real[..., None, None]


def _contrast(misfit: Misfit, frame: int) -> tuple[Tensor, Tensor]:
    """The spectrum (batch, 1, *grid) of a frame over its mean, less 1, and that mean (batch, 1, 1, 1)."""
    optics, light = misfit.optics, misfit.data.amplitudes[:, :, frame : frame + 1].square()
    light = light - misfit.lit(torch.zeros_like(light), slice(frame, frame + 1))
    weights = misfit.data.weights[:, :, frame : frame + 1].expand_as(light)
    weights = weights / weights.mean(3, keepdim=True).clamp_min(1e-12)
    mean = (light * weights).mean(3, keepdim=True).clamp_min(1e-12)
    image = (weights * (light / mean - 1)).view(len(light), 1, *optics.frame)
    return to_spectrum(extend_into_margin(image, optics.grid)), mean
