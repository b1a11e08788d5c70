"""Arrays that may be too large for memory."""

import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from fpinv.capture import Stack, bytes_of
from fpinv.io.limits import check_size

IN_MEMORY_BYTES = 2**28
MAPPED_BYTES = 2**22  # read through one mapping


@dataclass(frozen=True)
class DiskStack:
    """A raw array in a file. Each read maps the file afresh, so that what was read does not stay in memory."""

    file: Path | IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    strides: tuple[int, ...] | None = None  # in bytes, unless it is stored in C's order

    def __getitem__(self, key: Any, /) -> np.ndarray:
        first = self.mapped()[key]
        if first.nbytes < MAPPED_BYTES:
            return np.array(first)
        # A mapping also holds the pages round what was read: for a tile, whole rows of every frame.
        part, outer = np.empty(first.shape, self.dtype), int(np.argmax(first.strides * (np.array(first.shape) > 1)))
        step = max(1, MAPPED_BYTES // first.strides[outer])
        for start in range(0, first.shape[outer], step):
            piece = (slice(None),) * outer + (slice(start, start + step),)
            part[piece] = self.mapped()[key][piece]
        return part

    def mapped(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, np.memmap(self.file, mode="r"), self.offset, self.strides)


def viewed(stack: Stack, view: Callable[[np.ndarray], np.ndarray]) -> Stack:
    """A stack on disk stays there. `view` must not copy, and must keep the first element first."""
    if not isinstance(stack, DiskStack):
        return view(stack[...])
    seen = view(stack.mapped())
    return replace(stack, shape=seen.shape, strides=seen.strides)


def on_disk(path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int) -> DiskStack:
    if path.stat().st_size < offset + math.prod(shape) * dtype.itemsize:
        raise EOFError("it ends before its last frame")
    return DiskStack(path, shape, dtype, offset)


def raw_array(path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int) -> Stack:
    """In memory or, if it is large, left in its file."""
    if bytes_of(stack := on_disk(path, shape, dtype, offset)) > IN_MEMORY_BYTES:
        check_size(path, shape, dtype)
        return stack
    return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)


def gather(path: Path, shape: tuple[int, ...], dtype: np.dtype, pieces: Iterable[np.ndarray]) -> Stack:
    """Join the consecutive `pieces` of what `path` holds: in memory or, if they are large, in a temporary file."""
    check_size(path, shape, dtype)
    size, filled = math.prod(shape), 0
    large = size * dtype.itemsize > IN_MEMORY_BYTES
    store = tempfile.TemporaryFile() if large else np.empty(size, dtype)  # noqa: SIM115 (it lives as long as the stack)
    for piece in pieces:
        if isinstance(store, np.ndarray):
            store[filled : filled + piece.size].reshape(piece.shape)[...] = piece
        else:
            store.write(np.ascontiguousarray(piece, dtype).data)
        filled += piece.size
    if filled != size:
        raise EOFError(f"it holds {filled} of {size} values")
    if isinstance(store, np.ndarray):
        return store.reshape(shape)
    store.flush()
    return DiskStack(store, shape, dtype)


class Rows:
    """Joins strips of an image: in memory or, given a folder, in a nameless file there."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.strips, self.height = folder, list[np.ndarray](), 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self.folder)

    def append(self, strip: np.ndarray) -> None:
        self.height += len(strip)
        self.strips.append(strip[:0].copy() if self.folder else strip)
        if self.folder:
            self._file.write(np.ascontiguousarray(strip).data)

    def stack(self) -> Stack:
        if self.folder is None:
            return np.concatenate(self.strips)
        self._file.flush()
        return DiskStack(self._file, (self.height, self.strips[0].shape[1]), self.strips[0].dtype)
