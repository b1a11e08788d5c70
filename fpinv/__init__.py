"""Fourier ptychography: phaseless low-resolution frames in, one high-resolution image out."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fpinv.api import solve
    from fpinv.calibration import Calibration
    from fpinv.capture import Capture
    from fpinv.errors import InputError
    from fpinv.io.captures import load, load_series
    from fpinv.io.results import load_result
    from fpinv.networks.catalogue import network
    from fpinv.priors import Denoiser, ForwardModel, Prior
    from fpinv.priors.diffusion import from_diffusers
    from fpinv.problem import Problem
    from fpinv.report.table import Table
    from fpinv.result import Result
    from fpinv.series import Series
    from fpinv.setup import Setup
    from fpinv.simulation import simulate
    from fpinv.solvers import Method, Needs
    from fpinv.solvers.descent import Descent
    from fpinv.solvers.driver import Progress, Step
    from fpinv.solvers.loops import Sampler, Solver
    from fpinv.solvers.warm_start import WarmStarted
    from fpinv.tools.calibrating import calibrate
    from fpinv.tools.comparison import compare
    from fpinv.tools.deepinv import to_deepinv
    from fpinv.tools.designing import design
    from fpinv.tools.folders import solve_into
    from fpinv.tools.inspection import inspect
    from fpinv.tools.parts import optics, problem
    from fpinv.tools.resolution import measure_resolution
    from fpinv.tools.series import solve_series

__all__ = [
    "Calibration",
    "Capture",
    "Denoiser",
    "Descent",
    "ForwardModel",
    "InputError",
    "Method",
    "Needs",
    "Prior",
    "Problem",
    "Progress",
    "Result",
    "Sampler",
    "Series",
    "Setup",
    "Solver",
    "Step",
    "Table",
    "WarmStarted",
    "calibrate",
    "compare",
    "design",
    "from_diffusers",
    "inspect",
    "load",
    "load_result",
    "load_series",
    "measure_resolution",
    "network",
    "optics",
    "problem",
    "simulate",
    "solve",
    "solve_into",
    "solve_series",
    "to_deepinv",
]

# Names load on first use, so that `fpinv --help` does not wait for PyTorch.
_MODULES = {
    "Calibration": "calibration",
    "Capture": "capture",
    "Denoiser": "priors",
    "Descent": "solvers.descent",
    "ForwardModel": "priors",
    "InputError": "errors",
    "Method": "solvers",
    "Needs": "solvers",
    "Prior": "priors",
    "Problem": "problem",
    "Progress": "solvers.driver",
    "Result": "result",
    "Sampler": "solvers.loops",
    "Series": "series",
    "Setup": "setup",
    "Solver": "solvers.loops",
    "Step": "solvers.driver",
    "Table": "report.table",
    "WarmStarted": "solvers.warm_start",
    "calibrate": "tools.calibrating",
    "compare": "tools.comparison",
    "design": "tools.designing",
    "from_diffusers": "priors.diffusion",
    "inspect": "tools.inspection",
    "load": "io.captures",
    "load_result": "io.results",
    "load_series": "io.captures",
    "measure_resolution": "tools.resolution",
    "network": "networks.catalogue",
    "optics": "tools.parts",
    "problem": "tools.parts",
    "simulate": "simulation",
    "solve": "api",
    "solve_into": "tools.folders",
    "solve_series": "tools.series",
    "to_deepinv": "tools.deepinv",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fpinv' has no attribute {name!r}")
    return getattr(import_module(f"fpinv.{_MODULES[name]}"), name)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module `fpinv.problem` must not hide the function of that name."""
        if not (name in _MODULES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __dir__() -> list[str]:
    return __all__
