"""The names of the priors and the baselines."""

import inspect
import pkgutil
import runpy
import sys
from pathlib import Path
from typing import Any

from fpinv.errors import InputError, first_line
from fpinv.networks.catalogue import kind_of
from fpinv.priors import Denoiser, Prior
from fpinv.priors.dcgan import DCGANCode
from fpinv.priors.denoiser import trained_denoiser
from fpinv.priors.pixels import Pixels
from fpinv.priors.published import DeepPtych, InvertiblePtych, UntrainedPtych
from fpinv.priors.tv import TotalVariation
from fpinv.priors.untrained import DeepDecoder, DeepImagePrior
from fpinv.solvers import Method
from fpinv.solvers.copram import CoPRAM
from fpinv.solvers.descent import Descent
from fpinv.solvers.diffusion import Diffusion
from fpinv.solvers.dpc import DPC
from fpinv.solvers.glow import UnderGlow
from fpinv.solvers.iera import IERA
from fpinv.solvers.learned import Learned
from fpinv.solvers.loops import Solver
from fpinv.solvers.plug_and_play import PlugAndPlay
from fpinv.solvers.projections import EPRY, Sequential
from fpinv.solvers.refit import Refitted
from fpinv.solvers.supervised import Supervised
from fpinv.solvers.warm_start import Guess, WarmStarted


def as_method(asked: Any) -> Method:
    """From a method or its class, a `Prior` subclass, a `Denoiser`, a generator function, or the "module:name" of
    any of these. All get the same start, unless they ask otherwise."""
    found = imported(asked, "prior") if isinstance(asked, str) else asked
    if isinstance(found, type) and issubclass(found, Prior):
        found = Descent(found)
    elif isinstance(found, type) and issubclass(found, Method):
        found = found()
    elif isinstance(found, Denoiser):
        found = PlugAndPlay(found)
    elif inspect.isgeneratorfunction(found):
        found = Solver(found)
    if not isinstance(found, Method):
        raise InputError(
            "a prior must be a subclass of fpinv.Prior, an fpinv.Denoiser, an fpinv.Method or a function that yields "
            f"objects, not {first_line(found)}"
        )
    return started(found, isinstance(found, WarmStarted) or (found.needs.warm_start and can_share_start(found)))


def can_share_start(method: Method) -> bool:
    return method.needs.calibrated and not method.needs.own_start


def started(method: Method, warm: bool) -> Method:
    """With the warm start, or without it."""
    bare = method.method if isinstance(method, WarmStarted) else method
    return WarmStarted(bare) if warm else bare


METHODS: dict[str, Method] = {
    "start": as_method(Guess),
    "none": as_method(Pixels),
    "tv": as_method(TotalVariation),
    "specimen": Learned(),
    "dip": as_method(Refitted(DeepImagePrior)),
    "decoder": as_method(Refitted(DeepDecoder)),
    "glow": as_method(UnderGlow),
    "dcgan": as_method(DCGANCode),
    "denoiser": WarmStarted(PlugAndPlay(trained_denoiser)),
    "diffusion": as_method(Diffusion),
    "supervised": Supervised(),
    "invertible-ptych": as_method(InvertiblePtych),
    "untrained-ptych": as_method(UntrainedPtych),
    "deep-ptych": as_method(DeepPtych),
    "iera": IERA(),
    "copram": CoPRAM(),
    "block-copram": CoPRAM(block=4),
    "gs": Sequential(),
    "epry": EPRY(),
    "dpc": DPC(),
}


def automatic(complex_object: bool, weights: Path | None = None) -> str:
    """What `auto` stands for."""
    return "specimen" if complex_object and (weights is None or kind_of(weights) == "specimen") else "denoiser"


def find_method(asked: Any, role: str) -> tuple[str, Method]:
    """The name and the method that was asked for as a "prior" or as a "method"."""
    if isinstance(asked, str) and ":" not in asked:
        if asked in METHODS and METHODS[asked].role == role:
            return asked, METHODS[asked]
        choices = ["auto"] if role == "prior" else []
        choices += [name for name, method in METHODS.items() if method.role == role]
        hint = f"; {asked} is a {METHODS[asked].role}" if asked in METHODS else ""
        raise InputError(f"unknown {role} {asked!r}; choose {', '.join(choices)}, or module:Class{hint}")
    method = as_method(asked)
    own_name = asked if isinstance(asked, str) else getattr(method.code, "__name__", type(method.code).__name__)
    return next((name for name, known in METHODS.items() if known == method), own_name), method


def imported(asked: str, role: str) -> Any:
    """What "module:name" or "file.py:name" stands for."""
    source, _, name = asked.rpartition(":")
    try:
        if source.endswith(".py"):
            return runpy.run_path(source)[name]
        if "" not in sys.path:
            sys.path.append("")  # a console script does not look in the working folder
        return pkgutil.resolve_name(asked)
    except Exception as error:
        raise InputError(f"cannot load {role} {asked}: {type(error).__name__}: {first_line(error)}") from error
