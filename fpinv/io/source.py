"""What a file, or a series of files, holds, as far as its headers tell."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.io.stacks import viewed

UNNAMED = "Q"


@dataclass(frozen=True)
class Source:
    """An array that has not been read yet.

    `axes` has one of tifffile's letters for each axis: Y rows, X columns, S a pixel's samples, C channels, T time,
    Z depth, R positions, I a plain sequence. Where it has a Q, the format names no axes, and the rest is its custom.
    """

    name: str  # for messages
    files: tuple[Path, ...]
    shape: tuple[int, ...]
    axes: str
    read: Callable[[], Stack]
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # what the file says of the setup
    notes: tuple[str, ...] = ()  # what the reader had to assume

    @property
    def image_count(self) -> int:
        return math.prod(length for length, axis in zip(self.shape, self.axes, strict=True) if axis not in "YXS")

    @property
    def image_axes(self) -> list[int]:
        """Those of the rows, the columns and any samples."""
        if "Y" not in self.axes:
            raise InputError(f"{self.name}: holds an array of shape {self.shape}, not images")
        return [self.axes.index(axis) for axis in "YXS" if axis in self.axes]

    def images(self) -> Iterator[np.ndarray]:
        """Each (rows, columns[, samples]) in turn, as its axes are named."""
        inner = self.image_axes
        stack = viewed(self.read(), lambda array: np.moveaxis(array, inner, range(-len(inner), 0)))
        return (stack[index] for index in np.ndindex(stack.shape[: -len(inner)]))


def customary_axes(shape: tuple[int, ...], matlab: bool = False) -> str:
    """Of an array that names none. NumPy's custom puts the frames first, and MATLAB's puts them last."""
    if len(shape) < 2:
        return UNNAMED * len(shape)
    if len(shape) == 5 and shape[:2] in ((1, 1), (1, 3)) and not matlab and shape[4] != 3:  # deepinv's measurements
        return "QCQYX"
    image = "YXS" if len(shape) > 2 and shape[2 if matlab else -1] in ((3,) if matlab else (3, 4)) else "YX"
    return image.ljust(len(shape), UNNAMED) if matlab else image.rjust(len(shape), UNNAMED)


def microscope_tables(values: str, leds: dict[str, Any], **optics: Any) -> dict[str, dict[str, Any]]:
    """What a file carries, without the optics that it does not know."""
    known = {key: value for key, value in optics.items() if value is not None}
    return {"frames": {"values": values}, "optics": known, "leds": leds}
