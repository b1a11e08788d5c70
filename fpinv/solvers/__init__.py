"""The contract of a method, the one driver loop, and the methods that it drives."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from fpinv.problem import Problem
from fpinv.setup import Setup
from fpinv.solvers.driver import Monitor, Outcome, Step, drive


@dataclass(frozen=True)
class Needs:
    """All that an instrument may ask of a method."""

    real: bool = True  # whether it can recover a real scene
    complex: bool = True  # and a complex field
    calibrated: bool = True  # if not, it runs as published: on the geometry as stated, from a plain guess
    light: bool = False  # whether a step costs little more than the misfit does
    coupled: bool = False  # whether it works on the problem's `specimen`, and so on any grid
    weights: bool = False  # whether it reads trained weights
    own_start: bool = False  # whether its `start` comes before the instrument's
    warm_start: bool = True  # whether the instrument's start, where it is due that, goes on under total variation


@dataclass(frozen=True)
class Method:
    """A frozen dataclass whose fields are its settings. Only `step` must be written."""

    role = "method"  # or "prior": the key of its name in a summary

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def code(self) -> Any:
        """The class or the function that does its work, and gives it its name."""
        return type(self)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        raise NotImplementedError

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        return drive(self.step(problem, monitor), monitor, stage)

    def improve(self, problem: Problem, monitor: Monitor, steps: int | None = None) -> Tensor:
        """The object (batch, channel, rows, columns) after at most so many steps, as a part of some start."""
        return self.solve(replace(problem, steps=steps), monitor, "starting").estimate

    def start(self, problem: Problem, monitor: Monitor) -> Problem:
        """With a guess of its own, which the instrument goes on to fit unless the problem says that it is fitted."""
        return problem

    def load(self, weights: Path | None) -> Self:
        """With what it can read before any work is done."""
        return self

    def check(self, setup: Setup, upsample: int) -> None:
        """Refuse an instrument that it cannot serve."""

    def settings(self) -> dict[str, type]:
        """The names and types of what `--set` may change."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: type(value) for name, value in values.items() if isinstance(value, int | float | str)}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, **settings)
