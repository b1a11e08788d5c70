"""Fourier ptychography: phaseless low-resolution frames in, one high-resolution image out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fpinv.api import solve
    from fpinv.capture import Capture
    from fpinv.comparison import compare
    from fpinv.errors import InputError
    from fpinv.inspection import inspect
    from fpinv.interop import to_deepinv
    from fpinv.io.captures import load
    from fpinv.priors import Denoiser, Prior
    from fpinv.problem import Problem
    from fpinv.resolution import measure_resolution
    from fpinv.result import Result, load_result
    from fpinv.setup import Setup
    from fpinv.simulation import simulate
    from fpinv.solvers.driver import Progress

__all__ = [
    "Capture",
    "Denoiser",
    "InputError",
    "Prior",
    "Problem",
    "Progress",
    "Result",
    "Setup",
    "compare",
    "inspect",
    "load",
    "load_result",
    "measure_resolution",
    "simulate",
    "solve",
    "to_deepinv",
]

# Names load on first use, so that `fpinv --help` does not wait for PyTorch.
_MODULES = {
    "Capture": "capture",
    "Denoiser": "priors",
    "InputError": "errors",
    "Prior": "priors",
    "Problem": "problem",
    "Progress": "solvers.driver",
    "Result": "result",
    "Setup": "setup",
    "compare": "comparison",
    "inspect": "inspection",
    "load": "io.captures",
    "load_result": "result",
    "measure_resolution": "resolution",
    "simulate": "simulation",
    "solve": "api",
    "to_deepinv": "interop",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fpinv' has no attribute {name!r}")
    return getattr(import_module(f"fpinv.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
