"""Minimising misfit plus penalty over a prior's parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.physics.optics import squared_norm
from fpinv.priors import ForwardModel, Prior
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.driver import Monitor, Step
from fpinv.solvers.lbfgs import BatchedLBFGS

WARMUP = 0.03  # share of Adam's steps
HELD_OUT = 0.03  # share of the samples
PATIENCE = 0.25  # share of the steps


@dataclass(frozen=True)
class Descent(Method):
    """Its settings are the class attributes of its prior."""

    prior: type[Prior]
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def role(self) -> str:  # type: ignore[override]
        """One that runs as published is a baseline."""
        return "prior" if self.needs.calibrated else "method"

    @property
    def needs(self) -> Needs:
        return Needs(**self.prior._needs, warm_start=self.prior.warm_start)

    @property
    def code(self) -> Any:
        return self.prior

    def build(self, *arguments: Any) -> Prior:
        kind = type(self.prior.__name__, (self.prior,), dict(self.changes)) if self.changes else self.prior
        return kind(*arguments)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        return descend(problem, self.build(problem))

    def settings(self) -> dict[str, type]:
        return {
            key: type(value)
            for base in reversed(self.prior.__mro__)
            if not base.__module__.startswith("torch")
            for key, value in vars(base).items()
            if not key.startswith("_") and key != "warm_start" and isinstance(value, int | float | str)
        }

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, changes=(*self.changes, *settings.items()))


def descend(problem: Problem, prior: Prior) -> Step:
    """The step that suits `prior`."""
    kinds = {"lbfgs": QuasiNewton, "adam": Adam}
    if prior.optimiser not in kinds:
        raise InputError(f"unknown optimiser {prior.optimiser!r}; choose adam or lbfgs")
    steps = problem.steps_or(problem.effort.steps if prior.steps is None else prior.steps)
    if not prior.stops_early:
        return kinds[prior.optimiser](problem, prior, steps)
    if isinstance(prior, ForwardModel):
        raise InputError("a forward model has no mean of its iterates to stop by; set stops_early = False")
    misfit, held_out = problem.misfit.split(HELD_OUT, problem.generator())
    return EarlyStopping(kinds[prior.optimiser](replace(problem, misfit=misfit), prior, steps), held_out)


def _modelled(model: ForwardModel, problem: Problem) -> Callable[[Tensor], Tensor]:
    """The misfit of the model's own frames, whatever object it shows."""
    shape = (*problem.shape[:2], problem.optics.frames, *problem.optics.frame)

    def misfit(_: Tensor) -> Tensor:
        intensities = model.intensities()
        if intensities.shape != shape or intensities.is_complex():
            found = f"{intensities.dtype} {tuple(intensities.shape)}"
            raise InputError(f"{type(model).__name__}'s intensities are {found}; they must be real, of shape {shape}")
        return problem.misfit.of_frames(intensities)

    return misfit


class _DescentStep(Step):
    def __init__(self, problem: Problem, prior: Prior, steps: int) -> None:
        self.prior, self.capturable = prior.to(problem.device), prior.capturable
        self.misfit = _modelled(prior, problem) if isinstance(prior, ForwardModel) else problem.misfit
        self.parameters = [parameter for parameter in prior.parameters() if parameter.requires_grad]
        name = type(prior).__name__
        if not self.parameters:
            raise InputError(f"prior {name} has nothing to optimise; give it a torch.nn.Parameter")
        with torch.no_grad():
            start, penalty = prior(), torch.as_tensor(prior.penalty())
        if not isinstance(start, Tensor) or start.shape != problem.shape:
            got = tuple(start.shape) if isinstance(start, Tensor) else type(start).__name__
            raise InputError(f"prior {name} returned {got}; forward() must return shape {tuple(problem.shape)}")
        if start.is_complex() and not problem.dtype.is_complex:
            raise InputError(f"prior {name} returned complex values; a camera array's scene is real")
        if penalty.shape not in ((), problem.shape[:1]):
            raise InputError(f"prior {name}'s penalty has shape {tuple(penalty.shape)}; it must be (batch,)")
        super().__init__(start.to(problem.dtype), steps)
        self.latest = self.estimate  # the iterate that the descent goes on from
        self.maps = self.tried = self.tried_maps()
        if any(each.shape != problem.shape or each.is_complex() for each in self.maps.values()):
            raise InputError(f"prior {name}'s maps must be real, and of shape {tuple(problem.shape)}")

    def tried_maps(self) -> dict[str, Tensor]:
        maps = self.prior.maps() if isinstance(self.prior, ForwardModel) else {}
        return {name: image.detach().clone() for name, image in maps.items()}

    def keep_maps(self, kept: Tensor) -> None:
        """Those of the latest objective, for the items (batch,) whose estimate it became."""
        for name, image in self.tried.items():
            torch.where(per_item(kept), image, self.maps[name], out=self.maps[name])

    def objective(self) -> tuple[Tensor, Tensor]:
        """The object and the loss (batch,)."""
        image, self.tried = self.prior().to(self.estimate.dtype), self.tried_maps()
        return image, self.misfit(image) + self.prior.penalty()

    def evaluate(self) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The object, the loss (batch,) and its gradients."""
        with torch.enable_grad():
            image, loss = self.objective()
            gradients = torch.autograd.grad(loss.sum(), self.parameters, materialize_grads=True)
        return image.detach().clone(), loss.detach(), list(gradients)  # it may be the parameter that is about to move


class QuasiNewton(_DescentStep):
    """Stops when steps no longer move the object by `prior.tolerance` of its norm."""

    def __init__(self, problem: Problem, prior: Prior, steps: int, memory: int | None = None) -> None:
        super().__init__(problem, prior, steps)
        if any(parameter.shape[:1] != problem.shape[:1] for parameter in self.parameters):
            raise InputError("lbfgs needs parameters whose first axis is the batch; use adam for this prior")
        self.optimiser = BatchedLBFGS(self.parameters, steps, memory, prior._stride)
        self.tolerance = problem.effort.tolerance if prior.tolerance is None else prior.tolerance
        self.pace = torch.full_like(self.loss, 4 * self.tolerance)

    def __call__(self) -> None:
        if self.count.is_cpu and self.count == self.steps - 1:  # a GPU's steps must all be alike
            with torch.no_grad():
                image, loss = self.objective()
                accepted = self.optimiser.judge(loss)
        else:
            image, loss, gradients = self.evaluate()
            accepted = self.optimiser.step(loss, gradients)
        self.pace.lerp_(self.gain(image).nan_to_num(1).clamp_max(8 * self.tolerance), 0.3)
        torch.where(per_item(accepted), image, self.estimate, out=self.estimate)
        self.keep_maps(accepted)
        self.loss.copy_(self.optimiser.loss)
        self.done.copy_(self.pace < self.tolerance)

    def gain(self, image: Tensor) -> Tensor:
        """What (batch,) the step to `image` (batch, channel, rows, columns) achieved, in the tolerance's unit."""
        return (squared_norm(image - self.estimate) / squared_norm(image)).sqrt()


class Adam(_DescentStep):
    """The rate warms up, then falls along a cosine. The answer is the iterate with the lowest loss."""

    def __init__(self, problem: Problem, prior: Prior, steps: int) -> None:
        super().__init__(problem, prior, steps)
        progress = (torch.arange(steps, device=problem.device) + 1) / (steps + 1)
        self.rates = prior.rate * (progress / WARMUP).clamp_max(1) * torch.cos(progress * math.pi / 2) ** prior.decay
        self.rate, self.best = self.loss.new_zeros(()), torch.full_like(self.loss, torch.inf)
        self.latest = self.estimate.clone()
        fused = not any(parameter.is_complex() for parameter in self.parameters)
        self.optimiser = torch.optim.Adam(
            self.parameters, self.rate, (0.9, 0.99), fused=fused, capturable=problem.device.type == "cuda"
        )

    def __call__(self) -> None:
        image, loss, gradients = self.evaluate()
        self.loss.copy_(loss)
        self.latest.copy_(image)
        self.keep_maps(_keep_better(image, loss, self.estimate, self.best))
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)  # fused Adam needs equal layouts
        self.rate.copy_(self.now(self.rates))
        self.optimiser.step()


def _keep_better(image: Tensor, score: Tensor, kept: Tensor, best: Tensor) -> Tensor:
    """Copy `image` to `kept` (batch, channel, rows, columns) for the items (batch,) whose `score` is their `best`."""
    better = score < best
    best.copy_(score.where(better, best))
    torch.where(per_item(better), image, kept, out=kept)
    return better


class EarlyStopping(Step):
    """For descents that would end by fitting the noise. Some samples are held out of the loss, and the answer
    is the running mean of the iterates at the moment when it predicted them best."""

    def __init__(self, descent: _DescentStep, held_out: Callable[[Tensor], Tensor]) -> None:
        super().__init__(descent.estimate, descent.steps)
        self.descent, self.held_out, self.capturable = descent, held_out, descent.capturable
        self.count, self.loss, self.mean = descent.count, descent.loss, self.estimate.clone()
        self.best, self.waited = torch.full_like(self.loss, torch.inf), torch.zeros_like(self.loss)

    def __call__(self) -> None:
        self.descent()
        self.mean.lerp_(self.descent.latest, 1 - self.descent.prior.averaging)
        with torch.no_grad():
            better = _keep_better(self.mean, self.held_out(self.mean), self.estimate, self.best)
        self.waited.add_(1).mul_(~better)
        self.done.copy_(self.descent.done | (self.waited > max(PATIENCE * self.steps, 50)))
