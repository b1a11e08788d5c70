"""Options made ready for an instrument: the method that they ask for, its device, and who follows it."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from fpinv.devices import choose_device
from fpinv.errors import InputError, first_line
from fpinv.io.images import read_image
from fpinv.methods import METHODS, automatic, find_method
from fpinv.networks.weights import weights_file
from fpinv.options import Options
from fpinv.physics.misfit import LIKELIHOODS, Likelihood
from fpinv.physics.optics import resample
from fpinv.priors import Denoiser
from fpinv.problem import Problem, channels_first
from fpinv.solvers import Method
from fpinv.solvers.driver import Monitor, Outcome

REVISION = 3  # raised when defaults change, so that finished tiles and solves are not mixed with new ones


@dataclass(frozen=True)
class Job:
    options: Options
    name: str
    method: Method
    own: bool  # whether the method runs code of the user's
    likelihood: Likelihood
    device: torch.device
    monitor: Monitor
    nonce: bytes = field(default_factory=lambda: os.urandom(8))

    @classmethod
    def of(cls, options: Options, complex_object: bool, monitor: Monitor) -> "Job":
        """Whatever can be refused is refused here, before any work is done."""
        device, asked = choose_device(options.device), options.method or options.prior
        if asked == "auto" and not options.method:
            asked = automatic(complex_object, bool(options.weights))
        name, method = find_method(asked, "method" if options.method else "prior")
        own = not any(method.code is known.code for known in METHODS.values())
        if complex_object and not method.needs.complex:
            raise InputError(f"{name} is for camera arrays; for a microscope use --method epry, or no option")
        if not complex_object and not method.needs.real:
            raise InputError(f"{name} is for LED-array microscopes; for a camera array use --prior denoiser")
        if options.weights and not own and not method.needs.weights:
            trained = ", ".join(name for name, known in METHODS.items() if known.needs.weights)
            raise InputError(f"{name} takes no weights; use --prior {trained}")
        settings = dict(options.settings)
        if (likelihood := settings.pop("likelihood", "amplitude")) not in LIKELIHOODS:
            raise InputError(f"unknown likelihood {likelihood!r}; choose {' or '.join(LIKELIHOODS)}")
        if settings:
            method = method.with_settings(_checked(settings, method.settings(), name, own))
        return cls(options, name, method.load(options.weights_path), own, LIKELIHOODS[likelihood], device, monitor)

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

    def fingerprint(self) -> int:
        """Changes with the options, the weights, and the code of a user's own prior."""
        described = self.options.described() | {"device": None, "work_folder": None, "shared": None}
        checksum = zlib.crc32(json.dumps([REVISION, self.name, described]).encode())
        if self.options.weights:
            checksum = zlib.crc32(weights_file(self.options.weights).read_bytes(), checksum)
        if not self.own:
            return checksum
        # Its source file is all that can be known of it; without one, it never counts as unchanged.
        code = self.method.code
        compiled = getattr(code.function if isinstance(code, Denoiser) else code.__init__, "__code__", None)
        source = Path(compiled.co_filename) if compiled else None
        return zlib.crc32(source.read_bytes() if source and source.is_file() else self.nonce, checksum)


def _checked(settings: Mapping[str, Any], types: Mapping[str, type], name: str, own: bool) -> dict[str, Any]:
    """Text is read as the setting's type."""
    checked: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in types:
            raise InputError(f"{name} has no setting {key!r}; it has likelihood, {', '.join(types)}")
        try:
            checked[key] = TypeAdapter(types[key], config={"allow_inf_nan": False}).validate_python(value)
        except ValidationError as error:
            raise InputError(f"setting {key} must be like {types[key](1)!r}, not {value!r}") from error
        least = {int: 1, float: 0}.get(types[key])
        if not own and least is not None and checked[key] < least:
            raise InputError(f"setting {key} must be at least {least}, not {value}")
    return checked
