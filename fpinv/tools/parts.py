"""The operator, the loss and the start, for a loop of one's own."""

from dataclasses import dataclass
from typing import Any

import torch

from fpinv.api import solve
from fpinv.capture import MIN_SIDE, Capture
from fpinv.devices import choose_device
from fpinv.errors import InputError
from fpinv.instruments import instrument_of
from fpinv.io.captures import load
from fpinv.io.setups import SetupLike, read_setup
from fpinv.physics.optics import Optics, Size
from fpinv.problem import Problem
from fpinv.setup import Setup
from fpinv.solvers import Method
from fpinv.solvers.driver import Monitor, Outcome


class _Posed(BaseException):
    """Ends a solve with its problem. It is no error, so nothing on the way may catch it."""


@dataclass(frozen=True)
class _HandOver(Method):
    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        raise _Posed(problem)


def _check_wavelengths(setup: Setup) -> None:
    if setup.optics and len(setup.optics.wavelengths_um) > 1:
        raise InputError("each wavelength has an operator of its own; give a setup with one wavelength_nm")


def problem(capture: Any, *, setup: SetupLike | None = None, **options: Any) -> Problem:
    """What `solve` with these `options` would give a solver of one's own: cleaned, calibrated, and with the shared
    start as its `guess`. It is a batch of one."""
    capture = capture if isinstance(capture, Capture) else load(capture, setup)
    _check_wavelengths(capture.setup)
    if named := {"prior", "method"} & set(options):
        raise InputError(f"a problem is the same for every {named.pop()}; leave that option out")
    try:
        solve(capture, method=_HandOver, **options)
    except _Posed as posed:
        if posed.args[0].optics.frame == capture.size:
            return posed.args[0]
    raise InputError(f"{capture.name}: is solved in tiles, each with a problem of its own; set frames.crop_px")


def optics(setup: SetupLike, size: Size, upsample: int | None = None, device: str | torch.device = "cpu") -> Optics:
    """The operator of an instrument as it is stated, for frames of `size` and a periodic object. A microscope's
    object is `upsample` times larger than the frames; the operator's `shape` says how large."""
    setup = read_setup(setup)
    _check_wavelengths(setup)
    if len(size) != 2 or min(size) < MIN_SIDE:
        raise InputError(f"size must be a frame's rows and columns, each at least {MIN_SIDE}, not {size}")
    return instrument_of(setup).optics(setup, (size[0], size[1]), upsample, choose_device(device))[0]
