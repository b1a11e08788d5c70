"""`glow`: plug-and-play under a normalising flow. The result's latent code is one of its maps."""

from dataclasses import dataclass, replace
from typing import Any

from fpinv.priors import Denoiser
from fpinv.priors.glow import GlowDenoiser
from fpinv.problem import Problem
from fpinv.solvers import Needs
from fpinv.solvers.driver import Monitor, Outcome
from fpinv.solvers.plug_and_play import Gains, PlugAndPlay


@dataclass(frozen=True)
class UnderGlow(PlugAndPlay):
    denoiser: Any = None
    volume: float = 1.0
    needs = Needs(weights=True)
    code = GlowDenoiser
    # A flow denoises worse than a network that was trained to, and the more so the further from its own level.
    annealing = Gains(0.66, 0.75, 0.2, 1.05, 0.15, 0.3, 1.4)
    last_sigmas, noise_share = (0.0014, 0.015), 0.22

    def settings(self) -> dict[str, type]:
        return super().settings() | {"volume": float}

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        flow = GlowDenoiser(problem, self.volume)
        outcome = PlugAndPlay.solve(replace(self, denoiser=Denoiser(flow, batched=True)), problem, monitor, stage)
        code = flow.code(outcome.estimate.clamp_min(0)) if not outcome.estimate.is_complex() else None
        return outcome if code is None else replace(outcome, maps={**outcome.maps, "code": code})

    def denoiser_for(self, problem: Problem) -> Denoiser:
        return self.denoiser or Denoiser(GlowDenoiser(problem, self.volume), batched=True)
