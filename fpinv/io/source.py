"""What a file, or a series of files, holds, as far as its headers tell."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import STRIP_BYTES, Stack, bytes_of
from fpinv.errors import InputError
from fpinv.io.limits import check_count
from fpinv.io.metadata import Metadata

UNNAMED = "Q"
MISSING = -1  # in place of an image's number

Pick = Callable[[np.ndarray], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Source:
    """An array that has not been read yet.

    `axes` has one of tifffile's letters for each axis: Y rows, X columns, S a pixel's samples, C channels, T time,
    Z depth, R positions, I a plain sequence. Where it has a Q, the format names no axes, and the rest is its custom.
    Its images are numbered along its outer axes, which are all but Y, X and S, with the last running fastest.
    """

    name: str  # for messages
    files: tuple[Path, ...]
    shape: tuple[int, ...]
    axes: str
    read: Callable[[], Stack]
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # what the file says of the setup
    notes: tuple[str, ...] = ()  # what the reader had to assume
    pick: Pick | None = None  # reads some images by their numbers, if the format can do so without the rest
    missing: np.ndarray | None = None  # (images,): those that were never stored, if there are any
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def outer_axes(self) -> str:
        return "".join(axis for axis in self.axes if axis not in "YXS")

    @property
    def outer_shape(self) -> tuple[int, ...]:
        return tuple(length for length, axis in zip(self.shape, self.axes, strict=True) if axis not in "YXS")

    @property
    def image_count(self) -> int:
        return math.prod(self.outer_shape)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(rows, columns[, samples])."""
        if "Y" not in self.axes:
            raise InputError(f"{self.name}: holds an array of shape {self.shape}, not images")
        return tuple(self.shape[axis] for axis in _image_axes(self.axes))

    def numbers(self) -> np.ndarray:
        """Of its images, in the shape of its outer axes."""
        check_count(self.name, self.image_count)
        numbers = np.arange(self.image_count)
        return (numbers if self.missing is None else np.where(self.missing, MISSING, numbers)).reshape(self.outer_shape)

    def images(self, numbers: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Each (rows, columns[, samples]) in turn, as its axes are named; by default, all of them."""
        numbers = np.arange(self.image_count) if numbers is None else numbers
        if self.missing is not None and (absent := self.missing[numbers].sum()):
            raise InputError(f"{self.name}: {absent} of its {len(numbers)} images are missing; was it cut short?")
        return self.pick(numbers) if self.pick else sliced(self._whole, self.axes, numbers)

    @cached_property
    def _whole(self) -> Stack:
        return self.read()


def sliced(stack: Stack, axes: str, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Images of an array that may lie on disk. Those that are evenly spaced along one axis are read together."""
    inner = _image_axes(axes)
    outer = [axis for axis in range(len(axes)) if axis not in inner]
    lengths = [stack.shape[axis] for axis in outer]
    places = np.stack(np.unravel_index(numbers, [1, *lengths]), 1)[:, 1:]
    steps, most = np.diff(places, axis=0), max(1, STRIP_BYTES * math.prod(lengths) // max(1, bytes_of(stack)))
    along_one_axis = (np.count_nonzero(steps, 1) == 1) & (steps >= 0).all(1)
    start = 0
    while start < len(places):
        end = start + 1
        while end < min(len(places), start + most) and along_one_axis[start] and (steps[end - 1] == steps[start]).all():
            end += 1
        stride = max(1, int(steps[start].max())) if end > start + 1 else 1
        key = [slice(None)] * len(axes)
        for axis, first, last in zip(outer, places[start].tolist(), places[end - 1].tolist(), strict=True):
            key[axis] = slice(first, last + 1, stride)
        box = np.asarray(stack[tuple(key)]).transpose(*outer, *inner)
        yield from box.reshape(end - start, *box.shape[len(outer) :])
        start = end


def _image_axes(axes: str) -> list[int]:
    return [axes.index(axis) for axis in "YXS" if axis in axes]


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
