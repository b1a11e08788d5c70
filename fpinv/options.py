"""How to solve: the arguments of `fpinv.solve` and the options of `fpinv solve`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError

MAX_STEPS = 1_000_000
MAX_UPSAMPLE = 32
MIN_TILE = 64


@dataclass(frozen=True)
class Options:
    prior: Any = "auto"  # a name, "module:Class", a `Prior` subclass, a `Denoiser` or a `Method`
    method: Any = None  # a baseline's name or a `Method`, in place of a prior
    device: Any = "auto"
    seed: int = 0
    steps: int | None = None
    weights: str | Path | None = None
    calibrate: bool = True
    calibration: Any = None  # to reuse: a `Calibration`, a `Result`, or the folder of either
    previous: Any = None  # the `Result` of the time before, to start from
    uncertainty: bool = False
    upsample: int | None = None
    noise_level: float | None = None  # in the unit of the measured amplitudes
    strength: float = 1.0
    init: Any = None  # an image or its file, in the unit of the measured amplitudes
    tile: int | None = None  # a tile's side, in the frames' pixels
    work_folder: str | Path | None = None  # where finished tiles wait, so that a run can be resumed
    settings: Mapping[str, Any] = field(default_factory=dict)
    shared: bool = False  # whether all of torch.distributed's processes make this same call, and share its tiles
    loss: Any = None  # "amplitude", "poisson", a function of predicted and measured amplitudes, or its "module:name"

    def __post_init__(self) -> None:
        if self.method and self.prior != "auto":
            raise InputError("give a prior or a method, not both")
        bounds = {
            "steps": (0, MAX_STEPS),
            "upsample": (1, MAX_UPSAMPLE),
            "noise_level": (0, math.inf),
            "strength": (0, 1e6),
            "tile": (MIN_TILE, 8192),
        }
        for name, (least, most) in bounds.items():
            if (value := getattr(self, name)) is not None and not (least <= value <= most and math.isfinite(value)):
                raise InputError(f"{name} must lie between {least} and {most}, not {value}")

    @property
    def weights_path(self) -> Path | None:
        return Path(self.weights) if self.weights else None

    def described(self) -> dict[str, Any]:
        """For a JSON file."""
        values = {each.name: _plain(getattr(self, each.name)) for each in fields(self)}
        return values | {"settings": {key: _plain(value) for key, value in self.settings.items()}}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path | np.generic) or type(value).__name__ == "device":
        return str(value)
    return getattr(value, "__name__", type(value).__name__)
