"""Plug-and-play: denoise, then fit the frames near what the denoiser gave.

The first rounds anneal the denoiser's level, with momentum and next to no injected noise. Where the frames are
noisy, the rest alternate as a split Gibbs sampler does, and the answer is the mean of their samples. It estimates the
posterior mean, which has a lower squared error than any one of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.physics.optics import to_image, to_spectrum
from fpinv.priors import Denoiser
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Outcome, Step, drive
from fpinv.solvers.kicks import Kicks
from fpinv.solvers.moments import Moments
from fpinv.solvers.proximal import Proximal, density, scarcity

ROUNDS, ROUND_PIXELS = (36, 100), 1_000_000  # small images get more rounds, as they can afford them
NOISE_FLOOR = 1e-4
FIRST_SIGMA = 0.047  # with enough samples, and no noise
RUN = 10  # of rounds, whose kicks sum to zero
STUCK = 0.3  # of the last level: a fit that has found its phases leaves a smaller residual, beside the noise
REPEATS, LOOSENING = 3, 0.15  # the most further annealings, and their first level
STUCK_NOTE = (
    "the residual is well above the noise, so parts of the image may be wrong; "
    "check the setup, or try another --seed or more --steps"
)


class Gains(NamedTuple):
    """What a round makes of the one before."""

    trust: Any  # the share of the denoiser's correction that is made
    momentum: Any  # of the denoised image
    onsager: Any  # the share of what the denoiser removed that is taken off once more
    overshoot: Any  # of the fit's correction, on its way to the denoiser
    memory: Any  # the share of that correction which the next fit starts from
    kick: Any  # the injected noise, in the denoiser's level
    softening: Any  # the object's variance in the fit, in the square of that level


@dataclass(frozen=True)
class PlugAndPlay(Method):
    denoiser: Denoiser | Callable[[Problem], Denoiser]  # or what loads one for a problem
    first_sigma: float | None = None  # the denoiser's level in the first round; None leaves it to the sampling
    fit_steps: int | None = None  # gradient steps in each round
    spread: bool = False  # whether to draw independent kicks, and give the samples' deviations as maps
    steps: int | None = None
    role = "prior"
    annealing = Gains(1.0, 0.58, 0.19, 1.25, 0.15, 0.1, 1.55)
    sampling = Gains(1.0, 0.14, 0.0, 1.18, 0.63, 0.98, 0.27)
    last_sigmas = (0.0011, 0.0066)  # without noise: with enough samples, and with the fewest
    noise_share = 0.47  # the level at which it samples, over the frames' noise

    @property
    def needs(self) -> Needs:
        if isinstance(self.denoiser, Denoiser):
            return Needs(warm_start=self.denoiser.warm_start)
        return Needs(weights=True)

    @property
    def code(self) -> Any:
        return self.denoiser

    def settings(self) -> dict[str, type]:
        return {"first_sigma": float, "fit_steps": int, "spread": bool, "steps": int}

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _Round(self, problem, self.denoiser_for(problem))

    def denoiser_for(self, problem: Problem) -> Denoiser:
        return self.denoiser if isinstance(self.denoiser, Denoiser) else self.denoiser(problem)

    def levels(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """The denoiser's last level without noise, and with it: (batch,) each."""
        enough, fewest = self.last_sigmas
        floor, noise = enough * (fewest / enough) ** scarcity(problem), problem.noise
        return floor, floor + (1.7 if problem.fitted else 1) * self.noise_share * noise + 0.4 * noise.clamp_max(0.005)

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        outcome = super().solve(problem, monitor, stage)
        if problem.fitted or problem.steps is not None or self.steps is not None or monitor.interrupted:
            return outcome
        outcome = self._escaped(problem, outcome, monitor, stage)
        return outcome if self.spread else self._averaged(problem, outcome, monitor, stage)

    def _again(self, problem: Problem, after: Outcome, number: int, monitor: Monitor, stage: str) -> Outcome:
        """One more annealing, from a level that loosens the phases."""
        again = replace(problem, guess=after.estimate, seed=problem.seed + number)
        shorter = None if self.spread else max(ROUNDS[0], _affordable(problem) // 2)
        return drive(replace(self, first_sigma=LOOSENING, steps=shorter).step(again, monitor), monitor, stage)

    def _escaped(self, problem: Problem, outcome: Outcome, monitor: Monitor, stage: str) -> Outcome:
        """A result that fits its frames far worse than their noise allows has patches with the wrong phases.
        It is annealed again, for as long as that improves the fit."""
        samples = problem.misfit.data.counts().sum(1) * problem.shape[1]
        allowed = samples / 2 * ((1.25 * problem.noise) ** 2 + (STUCK * self.levels(problem)[1]) ** 2)
        misfit = problem.misfit(outcome.estimate)
        trying = misfit > allowed
        for number in range(1, REPEATS + 1):
            if monitor.interrupted or not trying.any():
                break
            other = self._again(problem, outcome, REPEATS + number, monitor, stage)
            before, misfit = misfit, misfit.fmin(problem.misfit(other.estimate)).where(trying, misfit)
            outcome = _merged(outcome, other, (misfit < before).float())
            trying &= misfit < 0.7 * before
        stuck = [] if monitor.interrupted else (misfit > 4 * allowed).nonzero().flatten().tolist()
        return replace(outcome, notes=dict.fromkeys(stuck, STUCK_NOTE))

    def _averaged(self, problem: Problem, outcome: Outcome, monitor: Monitor, stage: str) -> Outcome:
        """Many objects fit scarce samples, and each annealing ends at another. Their mean is nearer to the truth."""
        latest, repeats = outcome, (REPEATS * scarcity(problem) + 0.2).floor()
        for number in range(1, int(repeats.max()) + 1):
            latest = self._again(problem, latest, number, monitor, stage)
            if monitor.interrupted:
                return replace(outcome, reasons=latest.reasons)
            outcome = _merged(outcome, latest, (repeats >= number) / (number + 1))
        return outcome


def _affordable(problem: Problem) -> int:
    return min(ROUNDS[1], max(ROUNDS[0], ROUND_PIXELS // problem.guess[0, 0].numel()))


def _merged(first: Outcome, second: Outcome, shares: Tensor) -> Outcome:
    """With each item's share (batch,) of the `second` outcome, which went on from the `first`."""
    items, shares = list(enumerate(shares.tolist())), per_item(shares)
    return replace(
        first,
        estimate=first.estimate.lerp(second.estimate, shares.to(first.estimate.dtype)),
        losses=[torch.cat([first.losses[item], second.losses[item][: None if share else 0]]) for item, share in items],
        maps={name: each.lerp(second.maps[name], shares) for name, each in first.maps.items()},
    )


class _Round(Step):
    def __init__(self, method: PlugAndPlay, problem: Problem, denoiser: Denoiser) -> None:
        rounds = (ROUNDS[0] if problem.fitted else _affordable(problem)) * (4 if method.spread else 1)
        super().__init__(problem.guess, problem.steps_or(method.steps or rounds))
        self.denoiser, self.capturable, self.planes = denoiser, denoiser.batched, Planes(problem.guess, grey=False)
        fit_steps = torch.where(density(problem) < 3, 6, 3)
        self.fit = Proximal(problem, fit_steps.fill_(method.fit_steps) if method.fit_steps else fit_steps)
        self.variance = per_item(0.84 * problem.strength * (problem.noise**2 + NOISE_FLOOR**2))
        self._schedule(method, problem)
        shape = (self.planes.count, *self.planes.of(problem.guess).shape[1:])
        self.kicks = Kicks(problem, shape, self.steps, None if method.spread else RUN)
        # Of a Gibbs sampler's two draws, only the kick is random here, which leaves half of the variance.
        self.moments = Moments(self.estimate, widening=2**0.5)
        self.maps = self.moments.deviations if method.spread else {}
        self.fitted, self.denoised = problem.guess.clone(), problem.guess.clone()
        self.correction = torch.zeros_like(to_spectrum(problem.guess))

    def _schedule(self, method: PlugAndPlay, problem: Problem) -> None:
        """Each round's level, gains, and share in the mean: (rounds, batch) each."""
        scarce, (floor, last) = scarcity(problem), method.levels(problem)
        first = 3 * last if problem.fitted else (FIRST_SIGMA * 2.2**scarce).maximum(1.2 * last)
        first = first if method.first_sigma is None else torch.full_like(first, max(method.first_sigma, 1e-6))
        # Noise that is large beside the floor leaves much to average; few samples leave much to anneal.
        share = (floor / last).maximum(0.5 / density(problem).clamp_min(0.75)).clamp(0.15, 0.4 if method.spread else 1)
        annealed = (self.steps * share).round().clamp_min(1)
        rounds = torch.arange(self.steps, device=problem.device)[:, None]
        self.sigmas = first * (last / first) ** (rounds / (annealed - 1).clamp_min(1)).clamp_max(1)
        self.shares = 1 / (rounds - annealed + 1).clamp_min(1)
        # The annealing gains are those of exact frames. They fade as the level comes down to the noise.
        self.sampling = (2 * (last - floor) / self.sigmas).clamp_max(1).where(rounds < annealed, 1)
        annealing = method.annealing._replace(softening=0.0 if problem.fitted else method.annealing.softening + scarce)
        pairs = zip(annealing, method.sampling, strict=True)
        self.gains = torch.stack([early + self.sampling * (late - early) for early, late in pairs], 1)

    @torch.no_grad()
    def __call__(self) -> None:
        sigma, gains = per_item(self.now(self.sigmas)), Gains(*map(per_item, self.now(self.gains)))
        levels, trust, kick = (
            each.repeat_interleave(self.planes.count, 0) for each in (self.planes.gain * sigma, gains.trust, gains.kick)
        )
        noisy = self.planes.of(self.fitted) + kick * levels * self.kicks(self.count).repeat(len(sigma), 1, 1, 1)
        denoised = self.planes.object(noisy.lerp(self.denoise(noisy, levels.flatten()), trust))
        denoised = denoised if denoised.is_complex() else denoised.clamp_min(0)
        pushed = gains.momentum * (denoised - self.denoised) + gains.onsager * (denoised - self.planes.object(noisy))
        anchor = denoised + pushed
        spectrum = to_spectrum(anchor)
        start = spectrum + gains.memory * self.correction
        fitted, loss = self.fit(spectrum, self.variance / sigma**2, start, gains.softening * sigma**2)
        change = to_image(torch.sub(fitted, spectrum, out=self.correction))
        change = change if anchor.is_complex() else change.real
        self.denoised.copy_(denoised)
        self.fitted.copy_(anchor + gains.overshoot * change)
        self.loss.copy_(loss)
        # Under noise, the denoised image is the mean of the samples that the fit would draw near it.
        sampling = per_item(self.now(self.sampling))
        self.moments.add(sampling * denoised + (1 - sampling) * (anchor + change), self.now(self.shares))

    def denoise(self, images: Tensor, sigmas: Tensor) -> Tensor:
        """Images (planes, channel, rows, columns) with noise of deviation `sigmas` (planes,)."""
        if self.denoiser.batched:
            return self.denoiser.function(images, sigmas)
        pairs = zip(images[:, None], sigmas.tolist(), strict=True)
        cleaned = [torch.as_tensor(self.denoiser.function(image, sigma)).to(images) for image, sigma in pairs]
        if cleaned[0].shape != images[:1].shape:
            raise InputError(f"the denoiser returned shape {tuple(cleaned[0].shape)}, not {tuple(images[:1].shape)}")
        return torch.cat(cleaned)
