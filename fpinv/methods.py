"""The names of the priors and the baselines, and how a name becomes a run of the driver."""

import json
import os
import pkgutil
import runpy
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from fpinv.errors import InputError, first_line
from fpinv.io.images import read_image
from fpinv.networks.weights import weights_file
from fpinv.options import Options
from fpinv.physics.misfit import LIKELIHOODS
from fpinv.physics.optics import resample
from fpinv.priors import Denoiser, Prior
from fpinv.priors.supervised import load_generator, smoothing
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem, channels_first
from fpinv.solvers.descent import descend
from fpinv.solvers.driver import Monitor, Outcome, Step, drive
from fpinv.solvers.plug_and_play import PlugAndPlay

PRIORS = {
    "none": "fpinv.priors.pixels:Pixels",
    "tv": "fpinv.priors.tv:TotalVariation",
    "dip": "fpinv.priors.untrained:DeepImagePrior",
    "decoder": "fpinv.priors.untrained:DeepDecoder",
    "glow": "fpinv.priors.glow:GlowCode",
    "dcgan": "fpinv.priors.dcgan:DCGANCode",
    "denoiser": "fpinv.priors.denoiser:trained_denoiser",
    "supervised": "fpinv.priors.supervised:Supervised",
}
METHODS = {
    "iera": "fpinv.solvers.projections:IERA",
    "copram": "fpinv.solvers.copram:CoPRAM",
    "block-copram": "fpinv.solvers.copram:BlockCoPRAM",
    "gs": "fpinv.solvers.projections:Sequential",
    "epry": "fpinv.solvers.projections:EPRY",
}
REVISION = 2  # raised when defaults change, so that finished tiles and solves are not mixed with new ones
TRAINED = ("glow", "dcgan", "denoiser", "supervised")
WARM_STARTED = ("tv", "dip", "decoder", "glow", "denoiser", "supervised")
# Total variation as for this much noise, for this many steps.
CAMERA_STAGES: list[tuple[float, int | None]] = [(0.02, 25), (0.006, 50), (0.002, 75)]


class Solver:
    """What `options` ask for. Whatever can be refused is refused here, before any work is done."""

    def __init__(self, options: Options, microscope: bool) -> None:
        self.options, self.microscope, self.nonce = options, microscope, os.urandom(8)
        self.key = "method" if options.method else "prior"
        asked = options.method or options.prior
        if asked == "auto" and not options.method:
            asked = "tv" if microscope and not options.weights else "denoiser"
        known = METHODS if options.method else PRIORS
        self.own = not (isinstance(asked, str) and asked in known)
        if self.own and isinstance(asked, str) and (options.method or ":" not in asked):
            hint = f"; {asked} is a {'prior' if options.method else 'method'}" if asked in PRIORS | METHODS else ""
            choices = ", ".join(known if options.method else ["auto", *known, "or module:Class"])
            raise InputError(f"unknown {self.key} {asked!r}; choose {choices}{hint}")
        self.name = asked if isinstance(asked, str) else getattr(asked, "__name__", type(asked).__name__)
        if microscope and self.name in ("iera", "copram", "block-copram", "dcgan"):
            raise InputError(f"{self.name} is for camera arrays; for a microscope use --method epry, or no option")
        if not microscope and self.name == "supervised":
            raise InputError("supervised is for LED-array microscopes; for a camera array use --prior denoiser")
        if options.weights and not self.own and self.name not in TRAINED:
            raise InputError(f"{self.name} takes no weights; use --prior {', '.join(TRAINED)}")
        self.target = _own_prior(asked) if self.own else pkgutil.resolve_name(known[asked])
        settings = dict(options.settings)
        if (likelihood := settings.pop("likelihood", "amplitude")) not in LIKELIHOODS:
            raise InputError(f"unknown likelihood {likelihood!r}; choose {' or '.join(LIKELIHOODS)}")
        self.likelihood = LIKELIHOODS[likelihood]
        self.kind: Any = _configured(self.target if isinstance(self.target, type) else PlugAndPlay, settings, self.name)
        self.generator = load_generator(options.weights) if asked == "supervised" else None

    @property
    def plain(self) -> bool:
        """Whether it runs no network and no code of the user's."""
        return not self.own and (self.key == "method" or self.name in ("none", "tv"))

    def __call__(self, problem: Problem, monitor: Monitor) -> Outcome:
        options = self.options
        problem = replace(
            problem,
            misfit=replace(problem.misfit, likelihood=self.likelihood),
            seed=options.seed,
            weights=Path(options.weights) if options.weights else None,
        )
        if self.name in WARM_STARTED and options.init is None and options.steps != 0:
            problem = self._warm_started(problem, monitor)
        if self.generator and options.steps == 0:  # the guess is the generator's answer
            return drive(Step(problem.guess, 0), monitor)
        problem = replace(problem, strength=options.strength)
        with self._blaming_own_code():
            if issubclass(self.kind, Prior):
                prior = self.kind(problem, self.generator) if self.generator else self.kind(problem)
                step = descend(problem, prior, options.steps)
            elif issubclass(self.kind, PlugAndPlay):
                step = self.kind(problem, self.target if self.own else self.target(problem), options.steps)
            else:
                step = self.kind(problem, options.steps)
            return drive(step, monitor)

    def initial_image(self, shape: Sequence[int]) -> Tensor:
        """The user's start, as (1, *shape) for `shape` = (channel, rows, columns)."""
        image = channels_first(read_image(self.options.init))
        if not image.isfinite().all():
            raise InputError("the initial image holds values that are not finite; replace them")
        image = image if image.shape[1] == shape[0] else image.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)
        resized = resample(image, (shape[1], shape[2]))
        return resized if image.is_complex() else resized.real

    def _warm_started(self, problem: Problem, monitor: Monitor) -> Problem:
        """With a guess that fits the frames under total variation.

        For a camera array the smoothing starts strong, which finds the dark field's phases from afar. A microscope's
        guess fits already, noise and all, and the networks know noise less coarse than that.
        """
        stages = [(0.0, None)] * (self.name != "tv") if self.microscope else CAMERA_STAGES
        for level, steps in stages:
            strength = smoothing(problem) if self.generator else 1.0
            eased = replace(problem, noise=problem.noise.clamp_min(level), strength=strength)
            outcome = drive(descend(eased, TotalVariation(eased), steps), monitor, "starting")
            problem = replace(problem, guess=outcome.estimate)
        return problem

    def fingerprint(self) -> int:
        """Changes with the options, the weights, and the code of a user's own prior."""
        described = self.options.described() | {"device": None, "work_folder": None, "shared": None}
        checksum = zlib.crc32(json.dumps([REVISION, self.name, described]).encode())
        if self.options.weights:
            checksum = zlib.crc32(weights_file(self.options.weights).read_bytes(), checksum)
        if not self.own:
            return checksum
        # Its source file is all that can be known of it; without one, it never counts as unchanged.
        code = getattr(
            self.target.function if isinstance(self.target, Denoiser) else self.target.__init__, "__code__", None
        )
        source = Path(code.co_filename) if code else None
        return zlib.crc32(source.read_bytes() if source and source.is_file() else self.nonce, checksum)

    @contextmanager
    def _blaming_own_code(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.own and not isinstance(error, InputError):
                raise InputError(f"prior {self.name} raised {type(error).__name__}: {first_line(error)}") from error
            raise


def _own_prior(asked: Any) -> Any:
    prior = asked
    if isinstance(asked, str):
        source, _, name = asked.rpartition(":")
        try:
            if source.endswith(".py"):
                prior = runpy.run_path(source)[name]
            else:
                if "" not in sys.path:
                    sys.path.append("")  # a console script does not look in the working folder
                prior = pkgutil.resolve_name(asked)
        except Exception as error:
            raise InputError(f"cannot load prior {asked}: {type(error).__name__}: {first_line(error)}") from error
    if isinstance(prior, Denoiser) or (isinstance(prior, type) and issubclass(prior, Prior)):
        return prior
    raise InputError(
        f"a prior must be a subclass of fpinv.Prior or an fpinv.Denoiser, not {first_line(Exception(prior))}"
    )


def _configured(kind: type, settings: dict[str, Any], name: str) -> type:
    """`kind` with some of its class attributes changed. Text is read as the type of the attribute's default."""
    defaults = {
        key: value
        for base in reversed(kind.__mro__)
        if not base.__module__.startswith("torch")
        for key, value in vars(base).items()
        if not key.startswith("_") and isinstance(value, int | float | str)
    }
    for key, value in settings.items():
        if key not in defaults:
            raise InputError(f"{name} has no setting {key!r}; it has likelihood, {', '.join(defaults)}")
        try:
            settings[key] = TypeAdapter(type(defaults[key]), config={"allow_inf_nan": False}).validate_python(value)
        except ValidationError as error:
            raise InputError(f"setting {key} must be like {defaults[key]!r}, not {value!r}") from error
        if kind.__module__.startswith("fpinv") and not isinstance(settings[key], str | bool):
            least = 1 if isinstance(settings[key], int) else 0
            if settings[key] < least:
                raise InputError(f"setting {key} must be at least {least}, not {value}")
    return type(kind.__name__, (kind,), settings) if settings else kind
