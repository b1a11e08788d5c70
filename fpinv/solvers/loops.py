"""A solver or a sampler that is written as a plain loop, which yields an object at each step."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.problem import Problem
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step
from fpinv.solvers.moments import Moments


@dataclass(frozen=True)
class Solver(Method):
    """From a generator `function(problem)` of objects (batch, channel, rows, columns); the last is the answer.
    Its keyword arguments are its settings. It runs until it returns, or for so many `steps`."""

    function: Callable[..., Iterator[Tensor]]
    steps: int = 1000
    warm_start: bool = True
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def needs(self) -> Needs:
        return Needs(warm_start=self.warm_start)

    @property
    def code(self) -> Any:
        return self.function

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _Iterate(self, problem)

    def settings(self) -> dict[str, type]:
        defaults = {name: each.default for name, each in inspect.signature(self.function).parameters.items()}
        return {name: type(value) for name, value in defaults.items() if isinstance(value, int | float | str)}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, changes=(*self.changes, *settings.items()))


@dataclass(frozen=True)
class Sampler(Solver):
    """Its function yields samples of the posterior. Their mean is the answer, and their deviations are its maps."""

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return _Sample(self, problem)


class _Iterate(Step):
    capturable = False

    def __init__(self, method: Solver, problem: Problem) -> None:
        super().__init__(problem.guess, problem.steps_or(method.steps))
        self.name, self.misfit = getattr(method.function, "__name__", "the solver"), problem.misfit
        with torch.enable_grad():
            self.loop = method.function(replace(problem, guess=problem.guess.clone()), **dict(method.changes))
        if not isinstance(self.loop, Iterator):
            raise InputError(f"{self.name} returned {type(self.loop).__name__}; it must yield an object at each step")
        self.ahead = self.next() if self.steps else None  # so that the last object is known to be the last

    def next(self) -> Tensor | None:
        with torch.enable_grad():
            image = next(self.loop, None)
        if image is None:
            return None
        if not isinstance(image, Tensor) or image.shape != self.estimate.shape:
            got = tuple(image.shape) if isinstance(image, Tensor) else type(image).__name__
            raise InputError(f"{self.name} yielded {got}; it must yield shape {tuple(self.estimate.shape)}")
        if image.is_complex() and not self.estimate.is_complex():
            raise InputError(f"{self.name} yielded complex values; a camera array's scene is real")
        return image.detach().to(self.estimate, copy=True)

    def take(self, image: Tensor) -> None:
        """`image` is (batch, channel, rows, columns)."""
        self.estimate.copy_(image)

    def __call__(self) -> None:
        if self.ahead is None and self.count:  # a GPU's driver looks only now and then
            return
        if self.ahead is None:
            raise InputError(f"{self.name} yielded nothing; it must yield an object at each step")
        self.take(self.ahead)
        self.loss.copy_(self.misfit(self.estimate))
        if self.count + 1 < self.steps:
            self.ahead = self.next()
        self.done.fill_(self.ahead is None)


class _Sample(_Iterate):
    def __init__(self, method: Solver, problem: Problem) -> None:
        super().__init__(method, problem)
        self.moments = Moments(self.estimate)
        self.maps = self.moments.deviations

    def take(self, image: Tensor) -> None:
        self.moments.add(image, 1 / (self.count + 1))
