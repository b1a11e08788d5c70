"""A start under total variation, for any method."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem
from fpinv.setup import Setup
from fpinv.solvers import Method, Needs
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor, Outcome, Step


def warm_up(problem: Problem, monitor: Monitor, strength: float = 1.0) -> Problem:
    """With a guess that has been through the problem's `warm_up`."""
    for stage in problem.warm_up:
        eased = replace(problem, noise=problem.noise.clamp_min(stage.noise), strength=strength)
        problem = replace(problem, guess=Descent(TotalVariation).improve(eased, monitor, stage.steps))
    return replace(problem, warm_up=())


@dataclass(frozen=True)
class Guess(Method):
    """Takes no step, and so shows what other methods start from."""

    role = "prior"

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return Step(problem.guess, 0)


@dataclass(frozen=True)
class WarmStarted(Method):
    """`method`, from a guess that fits the frames under total variation."""

    method: Method

    @property
    def role(self) -> str:  # type: ignore[override]
        return self.method.role

    @property
    def needs(self) -> Needs:
        return self.method.needs

    @property
    def code(self) -> Any:
        return self.method.code

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return self.method.step(warm_up(problem, monitor), monitor)

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        return self.method.solve(warm_up(problem, monitor), monitor, stage)

    def check(self, setup: Setup, upsample: int) -> None:
        self.method.check(setup, upsample)

    def load(self, weights: Path | None) -> Self:
        return replace(self, method=self.method.load(weights))

    def settings(self) -> dict[str, type]:
        return self.method.settings()

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, method=self.method.with_settings(settings))
