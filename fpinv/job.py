"""Options made ready for an instrument: the method that they ask for, its device, and who follows it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from fpinv.calibration import Calibration
from fpinv.devices import choose_device
from fpinv.errors import InputError, first_line
from fpinv.fingerprint import fingerprint
from fpinv.io.calibrations import load_calibration
from fpinv.io.images import read_image
from fpinv.methods import METHODS, automatic, can_share_start, find_method, imported, started
from fpinv.networks.weights import SHIPPED, weights_file
from fpinv.options import Options
from fpinv.physics.misfit import LIKELIHOODS, Likelihood
from fpinv.physics.optics import resample
from fpinv.physics.plain_loss import PlainLoss
from fpinv.problem import Problem, channels_first
from fpinv.solvers import Method
from fpinv.solvers.driver import Monitor, Outcome

# Options that change no result, or that count by what they have become.
UNCOUNTED = ("prior", "method", "loss", "settings", "device", "work_folder", "shared", "weights", "init", "calibration")


@dataclass(frozen=True)
class Job:
    options: Options
    name: str
    method: Method
    own: bool  # whether the method runs code of the user's
    likelihood: Likelihood
    device: torch.device
    monitor: Monitor

    @classmethod
    def of(cls, options: Options, complex_object: bool, monitor: Monitor) -> "Job":
        """Whatever can be refused is refused here, before any work is done."""
        device, asked = choose_device(options.device), options.method or options.prior
        if asked == "auto" and not options.method:
            asked = automatic(complex_object, options.weights_path)
        name, method = find_method(asked, "method" if options.method else "prior")
        own = not any(method.code is known.code for known in METHODS.values())
        if complex_object and not method.needs.complex:
            raise InputError(f"{name} is for camera arrays; for a microscope use --method epry, or no option")
        if not complex_object and not method.needs.real:
            raise InputError(f"{name} is for LED-array microscopes; for a camera array use --prior denoiser")
        if options.weights and not own and not method.needs.weights:
            trained = ", ".join(
                name for name, known in METHODS.items() if known.needs.weights and known.role == "prior"
            )
            raise InputError(f"{name} takes no weights; use --prior {trained}")
        settings = dict(options.settings)
        stated = settings.pop("likelihood", "amplitude")
        likelihood = _likelihood(options.loss or stated)
        if "warm_start" in settings:
            warm = _checked({"warm_start": settings.pop("warm_start")}, {"warm_start": bool}, name, own)["warm_start"]
            if warm and not can_share_start(method):
                raise InputError(f"{name} has a start of its own; leave out warm_start")
            method = started(method, warm)
        if settings:
            method = method.with_settings(_checked(settings, method.settings(), name, own))
        return cls(options, name, method.load(options.weights_path), own, likelihood, device, monitor)

    @cached_property
    def calibration(self) -> Calibration | None:
        return None if self.options.calibration is None else load_calibration(self.options.calibration)

    def pose(self, problem: Problem) -> Problem:
        """An instrument's problem, with what the options say of it."""
        options = self.options
        cold = options.init is not None or options.steps == 0
        return replace(
            problem,
            warm_up=() if cold else problem.warm_up,
            steps=options.steps,
            strength=options.strength,
            seed=options.seed,
            weights=options.weights_path,
        )

    def solve(self, problem: Problem) -> Outcome:
        try:
            return self.method.solve(self.pose(problem), self.monitor)
        except Exception as error:
            if self.own and not isinstance(error, InputError):
                blamed = f"{self.method.role} {self.name}"
                raise InputError(f"{blamed} raised {type(error).__name__}: {first_line(error)}") from error
            raise

    def initial_image(self, shape: Sequence[int]) -> Tensor:
        """The user's start, as (1, *shape) for `shape` = (channel, rows, columns)."""
        image = channels_first(read_image(self.options.init))
        if not image.isfinite().all():
            raise InputError("the initial image holds values that are not finite; replace them")
        image = image if image.shape[1] == shape[0] else image.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)
        resized = resample(image, (shape[1], shape[2]))
        return (resized if image.is_complex() else resized.real).to(self.device)

    @cached_property
    def identity(self) -> str | None:
        """Of all that a result depends on but its capture: options, start, weights and code. None if some of that
        cannot be known."""
        options = self.options
        values = {each.name: getattr(options, each.name) for each in fields(options) if each.name not in UNCOUNTED}
        init = Path(options.init) if isinstance(options.init, str) else options.init
        weights = options.weights_path if self.own or not options.weights else weights_file(options.weights)
        shipped = SHIPPED if self.own or self.method.needs.weights else None
        return fingerprint(values, self.method, self.likelihood, init, weights, shipped, self.calibration)

    def fingerprint(self) -> str:
        """Names finished tiles. Where the `identity` is not known, no other job has this name."""
        return self.identity or self._nonce

    @cached_property
    def _nonce(self) -> str:
        drawn = [os.urandom(12).hex()]
        if self.options.shared and dist.is_initialized():
            dist.broadcast_object_list(drawn)
        return drawn[0]


def _likelihood(asked: Any) -> Likelihood:
    if isinstance(asked, str) and asked in LIKELIHOODS:
        return LIKELIHOODS[asked]
    function = imported(asked, "loss") if isinstance(asked, str) and ":" in asked else asked
    if not callable(function):
        raise InputError(f"unknown likelihood {asked!r}; choose {', '.join(LIKELIHOODS)}, or module:function")
    return PlainLoss(function)


def _checked(settings: Mapping[str, Any], types: Mapping[str, type], name: str, own: bool) -> dict[str, Any]:
    """Text is read as the setting's type."""
    checked: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in types:
            raise InputError(f"{name} has no setting {key!r}; it has {', '.join(['likelihood', 'warm_start', *types])}")
        try:
            checked[key] = TypeAdapter(types[key], config={"allow_inf_nan": False}).validate_python(value)
        except ValidationError as error:
            raise InputError(f"setting {key} must be like {types[key](1)!r}, not {value!r}") from error
        least = {int: 1, float: 0}.get(types[key])
        if not own and least is not None and checked[key] < least:
            raise InputError(f"setting {key} must be at least {least}, not {value}")
    return checked
