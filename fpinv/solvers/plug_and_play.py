"""Plug-and-play: fit the data, add noise, denoise; anneal the noise, then average the samples.

Fitting near the last denoised image and denoising alternate as in a split Gibbs sampler. The mean of its samples
estimates the posterior mean, which has a lower squared error than any one of them.
"""

import math

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from fpinv.errors import InputError
from fpinv.physics.optics import to_image, to_spectrum
from fpinv.priors import Denoiser
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item
from fpinv.solvers.driver import Step


class PlugAndPlay(Step):
    first = 0.2  # the noise that is added in the first round
    a = 0.005
    b = 0.3
    k = 0.8
    s0 = 0.002
    held = 0.5  # the share of the rounds that run at the last noise level and are averaged
    inner = 4  # gradient steps in each fit
    eta = 1.0
    rounds = 100
    mom = 0.0

    def __init__(self, problem: Problem, denoiser: Denoiser, steps: int | None = None) -> None:
        super().__init__(problem.guess, self.rounds if steps is None else steps)
        self.misfit, self.denoiser, self.capturable = problem.misfit, denoiser, denoiser.batched
        self.planes = Planes(problem.guess, grey=False)
        self.curvature = torch.fft.fftshift(problem.misfit.curvature(), (-2, -1))
        self.variance = problem.strength * self.k * (problem.noise**2 + self.s0**2)
        annealed = max(1, round(self.steps * (1 - self.held)))
        rounds = torch.arange(self.steps, device=problem.device)
        last = self.a + self.b * problem.noise
        self.sigmas = self.first * (last / self.first) ** (rounds[:, None] / annealed).clamp_max(1)
        self.shares = 1 / (rounds - annealed + 1).clamp_min(1)
        self.denoised = problem.guess.clone()
        self.previous = problem.guess.clone()
        self.pull = torch.zeros_like(to_spectrum(problem.guess))
        # Distinct shifts of one white noise are uncorrelated, and the same on every device.
        random, self.noise_shape = problem.generator(), (self.planes.count, *self.planes.of(problem.guess).shape[1:])
        size = math.prod(self.noise_shape)
        self.noise = torch.randn(2 * size, generator=random).to(problem.device)
        self.shifts = torch.randint(size, (self.steps,), generator=random).to(problem.device)
        self.window = torch.arange(size, device=problem.device)

    @torch.no_grad()
    def __call__(self) -> None:
        sigma = self.now(self.sigmas)
        anchor = self.denoised + self.mom * (self.denoised - self.previous)
        self.previous.copy_(self.denoised)
        image = self.fit(anchor, per_item(self.variance / sigma**2))
        self.estimate.lerp_(image, self.now(self.shares).to(image.dtype))
        noise = self.noise[self.window + self.now(self.shifts)].view(self.noise_shape).repeat(len(image), 1, 1, 1)
        sigma = sigma.repeat_interleave(self.planes.count)
        self.denoised.copy_(self.planes.object(self.denoise(self.planes.of(image) + self.eta * per_item(sigma) * noise, sigma)))

    def fit(self, anchor: Tensor, tie: Tensor) -> Tensor:
        """Accelerated descent on misfit + tie / 2 * |image - anchor|^2; `anchor` is (batch, channel, rows, columns)
        and `tie` is (batch, 1, 1, 1)."""
        anchor = to_spectrum(anchor)
        spectrum = ahead = anchor
        rates = 1 / (self.curvature + tie)
        for number in range(self.inner):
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
