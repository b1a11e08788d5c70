"""Plug-and-play: fit the data, add noise, denoise; anneal the noise, then average the samples.

Fitting near the last denoised image and denoising alternate as in a split Gibbs sampler. The mean of its samples
estimates the posterior mean, which has a lower squared error than any one of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.physics.optics import to_image, to_spectrum
from fpinv.priors import Denoiser
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step

ROUNDS, ROUND_PIXELS = (40, 300), 9_000_000  # small images get more rounds, as they can afford them
NOISE_FLOOR = 1e-4
QUIET_BELOW = 0.003  # with less noise than this there is little to average, and sampling only slows the descent


@dataclass(frozen=True)
class PlugAndPlay(Method):
    denoiser: Denoiser | Callable[[Problem], Denoiser]  # or what loads one for a problem
    first_sigma: float = 0.2  # the denoiser's level in the first round
    fit_steps: int = 4  # gradient steps in each round
    role = "prior"

    @property
    def needs(self) -> Needs:
        return (
            Needs(warm_start=self.denoiser.warm_start) if isinstance(self.denoiser, Denoiser) else Needs(weights=True)
        )

    @property
    def code(self) -> Any:
        return self.denoiser

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _Round(self, problem, self.denoiser if isinstance(self.denoiser, Denoiser) else self.denoiser(problem))


class _Round(Step):
    def __init__(self, method: PlugAndPlay, problem: Problem, denoiser: Denoiser) -> None:
        affordable = min(ROUNDS[1], max(ROUNDS[0], ROUND_PIXELS // problem.guess[0, 0].numel()))
        super().__init__(problem.guess, problem.steps_or(ROUNDS[0] if problem.fitted else affordable))
        self.misfit, self.denoiser, self.capturable = problem.misfit, denoiser, denoiser.batched
        self.fit_steps, self.planes = method.fit_steps, Planes(problem.guess, grey=False)
        self.curvature = torch.fft.fftshift(problem.misfit.curvature(), (-2, -1))
        self.variance = 0.82 * problem.strength * (problem.noise**2 + NOISE_FLOOR**2)
        quiet = 1 / (1 + (problem.noise / QUIET_BELOW) ** 2)
        self.momentum, self.injected = per_item(0.35 + 0.2 * quiet), 1 - 0.7 * quiet
        self.blend = per_item((1 - quiet) / 2)  # under noise, the denoised image is as good a sample as the fitted one
        annealed = (self.steps * (0.2 + 0.45 * quiet)).round().clamp_min(1)
        rounds = torch.arange(self.steps, device=problem.device)[:, None]
        last = 0.003 - 0.0013 * quiet + (0.8 if problem.fitted else 0.27) * problem.noise
        first = 3 * last if problem.fitted else method.first_sigma
        self.sigmas = first * (last / first) ** (rounds / annealed).clamp_max(1)
        self.shares = 1 / (rounds - annealed + 1).clamp_min(1)  # of each round in the running mean
        self.denoised = problem.guess.clone()
        self.previous = problem.guess.clone()
        # Distinct shifts of one white noise are uncorrelated, and the same on every device.
        random, self.noise_shape = problem.generator(), (self.planes.count, *self.planes.of(problem.guess).shape[1:])
        size = math.prod(self.noise_shape)
        self.noise = torch.randn(2 * size, generator=random).to(problem.device)
        self.shifts = torch.randint(size, (self.steps,), generator=random).to(problem.device)
        self.window = torch.arange(size, device=problem.device)

    @torch.no_grad()
    def __call__(self) -> None:
        sigma = self.now(self.sigmas)
        anchor = self.denoised + self.momentum * (self.denoised - self.previous)
        self.previous.copy_(self.denoised)
        image = self.fit(anchor, per_item(self.variance / sigma**2))
        sample = image + self.blend * (self.denoised - image)
        self.estimate.lerp_(sample, per_item(self.now(self.shares)).to(image.dtype))
        noise = self.noise[self.window + self.now(self.shifts)].view(self.noise_shape).repeat(len(image), 1, 1, 1)
        sigma, added = (
            self.planes.gain * each.repeat_interleave(self.planes.count) for each in (sigma, sigma * self.injected)
        )
        self.denoised.copy_(self.planes.object(self.denoise(self.planes.of(image) + per_item(added) * noise, sigma)))

    def fit(self, anchor: Tensor, tie: Tensor) -> Tensor:
        """Accelerated descent on misfit + tie / 2 * |image - anchor|^2; `anchor` is (batch, channel, rows, columns)
        and `tie` is (batch, 1, 1, 1)."""
        anchor = to_spectrum(anchor)
        spectrum = ahead = anchor
        rates = 1 / (self.curvature + tie)
        for number in range(self.fit_steps):
            loss, gradient = self.misfit.gradient(ahead)
            moved = ahead - rates * (gradient + tie * (ahead - anchor))
            spectrum, ahead = moved, moved + (number + 1) / (number + 4) * (moved - spectrum)
        self.loss.copy_(loss)
        image = to_image(spectrum)
        return image.real if self.misfit.optics.real else image

    def denoise(self, images: Tensor, sigmas: Tensor) -> Tensor:
        """Images (planes, channel, rows, columns) with noise of deviation `sigmas` (planes,)."""
        if self.denoiser.batched:
            return self.denoiser.function(images, sigmas)
        pairs = zip(images[:, None], sigmas.tolist(), strict=True)
        cleaned = [torch.as_tensor(self.denoiser.function(image, sigma)).to(images) for image, sigma in pairs]
        if cleaned[0].shape != images[:1].shape:
            raise InputError(f"the denoiser returned shape {tuple(cleaned[0].shape)}, not {tuple(images[:1].shape)}")
        return torch.cat(cleaned)
