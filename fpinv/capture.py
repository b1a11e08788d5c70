"""A capture: frames as they were stored, and the setup that gives them meaning."""

import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fpinv.errors import InputError
from fpinv.setup import Setup

ALL = slice(None)
MIN_SIDE = 8
STRIP_BYTES = 2**25
PRIMARIES_NM = np.array([620, 530, 460])

Region = tuple[slice, slice]


class Stack(Protocol):
    """An array (frames, rows, columns[, 3]) that may lie on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any, /) -> np.ndarray: ...


def bytes_of(stack: Stack) -> int:
    return math.prod(stack.shape) * stack.dtype.itemsize


def strips(stack: Stack, axis: int, size: int = STRIP_BYTES) -> Iterator[np.ndarray]:
    """All of it, cut across `axis` into parts of about `size` bytes."""
    length = stack.shape[axis]
    step = max(1, length * size // bytes_of(stack))
    return (stack[(ALL,) * axis + (slice(start, start + step),)] for start in range(0, length, step))


@dataclass(frozen=True)
class Capture:
    """Make one with `fpinv.load` or `fpinv.simulate`."""

    frames: Stack
    setup: Setup
    name: str = "frames"
    truth: np.ndarray | None = None  # (rows, columns[, 3]), for scoring only: no solver sees it
    dark: np.ndarray | None = None  # (rows, columns[, 3]): the mean dark frame, as stored
    notes: tuple[str, ...] = ()  # what the reader had to assume
    inputs: tuple[Path, ...] = ()  # the files that it was read from, which nothing may write over
    tensor: Any = None  # the frames under autograd, if they were simulated from tensors that require gradients

    def __post_init__(self) -> None:
        shape, expected = self.frames.shape, self.setup.frame_count
        if self.frames.dtype.kind not in "uif":
            raise InputError(f"{self.name}: holds {self.frames.dtype} values; frames must be real numbers")
        if len(shape) < 3 or shape[3:] not in ((), (3,)):
            raise InputError(f"{self.name}: has shape {shape}; frames must be (frames, rows, columns[, 3])")
        if shape[0] != expected:
            raise InputError(
                f"{self.name}: holds {shape[0]} frames, but the setup describes {expected}; "
                "correct the setup's grid or positions, or remove stray images"
            )
        top, left, rows, columns = self._crop
        if top + rows > shape[1] or left + columns > shape[2]:
            raise InputError(f"{self.name}: frames.crop_px leaves the {shape[1]} x {shape[2]} frames; shrink it")
        if min(rows, columns) < MIN_SIDE:
            raise InputError(
                f"{self.name}: frames of {rows} x {columns} are too small; give at least {MIN_SIDE} a side"
            )
        if self.dark is not None and self.dark.shape != shape[1:]:
            raise InputError(f"{self.name}: the dark frame is {self.dark.shape}, but the frames are {shape[1:]}")
        if self.setup.frames.bayer and len(shape) == 4:
            raise InputError(f"{self.name}: the frames are already in colour; remove frames.bayer")
        if self.setup.optics and len(self.setup.optics.wavelengths_um) > self._colours:
            raise InputError(
                f"{self.name}: three wavelengths need RGB frames, frames.bayer, or one run for each colour"
            )

    def __repr__(self) -> str:
        count, *frame = self.frames.shape
        return f"<Capture {self.name}: {count} frames of {' x '.join(map(str, frame))}, {self.frames.dtype.name}>"

    def _repr_png_(self) -> bytes:
        from fpinv.report.figure import as_png  # the only import that runs upwards
        from fpinv.report.inspection import frames_figure

        return as_png(frames_figure(self))

    @property
    def _crop(self) -> tuple[int, int, int, int]:
        return self.setup.frames.crop_px or (0, 0, self.frames.shape[1], self.frames.shape[2])

    @property
    def _colours(self) -> int:
        return 3 if len(self.frames.shape) == 4 or self.setup.frames.bayer else 1

    @property
    def size(self) -> tuple[int, int]:
        """A frame's rows and columns, after the crop and the orientation."""
        rows, columns = self._crop[2:]
        return (columns, rows) if self.setup.frames.transpose else (rows, columns)

    @property
    def channels(self) -> list[int]:
        """The colours to use: all for a camera array; for a microscope, each wavelength's."""
        if self.setup.optics is None or self._colours == 1:
            return list(range(self._colours))
        first, *others = lengths = self.setup.optics.wavelengths_um
        if others:
            return np.argsort(np.argsort(np.negative(lengths), stable=True)).tolist()
        return [int(abs(PRIMARIES_NM - 1000 * first).argmin())]

    @cached_property
    def in_counts(self) -> bool:
        """Whether the values are whole numbers, whatever type holds them."""
        if self.frames.dtype.kind in "ui":
            return True
        return all(np.array_equal(strip, strip.round(), equal_nan=True) for strip in strips(self.frames, 1, 2**18))

    def checksum(self) -> int:
        """Of all that a solve depends on: the frames, the dark frame and the setup."""
        tables = self.setup.changed(frames={"dark_file": None}).tables()
        value = zlib.crc32(json.dumps([tables, self.frames.shape, self.frames.dtype.str]).encode())
        for strip in strips(self.frames, 1):
            value = zlib.crc32(np.ascontiguousarray(strip).data, value)
        return value if self.dark is None else zlib.crc32(self.dark.tobytes(), value)

    def stored(self, region: Region | None = None, frames: slice = ALL) -> np.ndarray:
        """(channel, frames, rows, columns) in the stored type: a region of the cropped and oriented frames."""
        return self._view(self.frames, region, frames)

    def dark_frame(self, region: Region | None = None) -> np.ndarray | None:
        """Like `stored`, with one frame."""
        return None if self.dark is None else self._view(self.dark[None], region)

    def filter_mask(self, region: Region | None = None) -> np.ndarray | None:
        """Like `stored`, with one frame: which pixels of a Bayer sensor see each channel."""
        how = self.setup.frames
        return self._view(how.colour_filter(self.frames.shape[1:3])[None], region) if how.bayer else None

    def _view(self, stack: Stack, region: Region | None, frames: slice = ALL) -> np.ndarray:
        how, (top, left, _, _) = self.setup.frames, self._crop
        spans = []
        for span, length, flipped in zip(
            region or (ALL, ALL), self.size, (how.flip_rows, how.flip_columns), strict=True
        ):
            start, stop, _ = span.indices(length)
            spans.append((length - stop, length - start) if flipped else (start, stop))
        (first_row, last_row), (first_column, last_column) = spans[::-1] if how.transpose else spans
        part = stack[frames, top + first_row : top + last_row, left + first_column : left + last_column]
        part = np.moveaxis(part, 3, 0)[self.channels] if part.ndim == 4 else part[None]
        part = part.swapaxes(2, 3) if how.transpose else part
        return part[:, :, :: -1 if how.flip_rows else 1, :: -1 if how.flip_columns else 1]
