"""Frames that carry no geometry: folders of images, TIFF stacks and NumPy files."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io.images import read_pixels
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
    axes: tuple[int, ...] | None = None  # the stored axis behind each of `shape`, if they differ

    def __getitem__(self, key: Any, /) -> np.ndarray:
        first = self._mapped()[key]
        if self.axes or first.nbytes < MAPPED_BYTES:
            return np.array(first)
        # A mapping also holds the pages round what was read: for a tile, whole rows of every frame.
        part, step = np.empty(first.shape, self.dtype), max(1, MAPPED_BYTES // first[0].nbytes)
        for start in range(0, len(part), step):
            part[start : start + step] = self._mapped()[key][start : start + step]
        return part

    def _mapped(self) -> np.ndarray:
        axes = self.axes or tuple(range(len(self.shape)))
        stored_shape = tuple(self.shape[axes.index(axis)] for axis in range(len(axes)))
        return np.memmap(self.file, self.dtype, "r", self.offset, stored_shape).transpose(axes)

    def frames_last(self) -> "DiskStack":
        """This (rows, columns, frames) as (frames, rows, columns)."""
        axes = self.axes or (0, 1, 2)
        return replace(self, shape=(self.shape[2], *self.shape[:2]), axes=(axes[2], *axes[:2]))


def gather(path: Path, count: int, frames: Iterable[tuple[object, np.ndarray]]) -> Stack:
    """Stack `count` named frames: in memory or, if they are large, in a temporary file."""
    stack: Any = None
    for index, (name, frame) in enumerate(frames):
        if stack is None:
            shape = (count, *frame.shape)
            check_size(path, shape, frame.dtype)
            large = count * frame.nbytes > IN_MEMORY_BYTES
            stack = DiskStack(tempfile.TemporaryFile(), shape, frame.dtype) if large else np.empty(shape, frame.dtype)  # noqa: SIM115
        if frame.ndim == 2 and len(stack.shape) == 4:  # a colour frame so dark that it is grey
            frame = np.repeat(frame[..., None], 3, 2)
        if (frame.shape, frame.dtype) != (stack.shape[1:], stack.dtype):
            raise InputError(
                f"{name}: is {frame.dtype} of size {frame.shape}, but the first frame is {stack.dtype} of size "
                f"{stack.shape[1:]}; remove it if it is not a frame, or save all frames alike"
            )
        if isinstance(stack, DiskStack):
            np.ascontiguousarray(frame).tofile(stack.file)
        else:
            stack[index] = frame
    return stack


def read_files(folder: Path, files: list[Path]) -> Stack:
    first_in_colour = read_pixels(files[len(files) // 2]).ndim == 3

    def read(file: Path) -> np.ndarray:
        pixels = read_pixels(file)
        return np.repeat(pixels[..., None], 3, 2) if first_in_colour and pixels.ndim == 2 else pixels

    return gather(folder, len(files), ((file, read(file)) for file in files))


def read_tiff(path: Path) -> Stack:
    """All pages in order, whatever axes ImageJ or OME gave them."""
    with reading(path, "a TIFF stack"), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        check_size(path, series.shape, series.dtype)
        if len(tiff.series) == 1 and len(series.pages) * series.keyframe.size != series.size:
            return series.asarray()  # ImageJ writes one header for all the frames of a large stack
        if len(tiff.series) == 1 and len(series.pages) > 1 and series.nbytes <= IN_MEMORY_BYTES:
            return series.asarray().reshape(-1, *series.keyframe.shape)
        pages = [page for series in tiff.series for page in series.pages]
        if len(pages) == 1 and series.ndim > 2:
            return series.asarray()
        return gather(path, len(pages), ((f"{path}, page {n + 1}", page.asarray()) for n, page in enumerate(pages)))  # type: ignore[union-attr]


def read_npy(path: Path) -> Stack:
    with reading(path, "a NumPy array"):
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        check_size(path, mapped.shape, mapped.dtype)
        if mapped.nbytes <= IN_MEMORY_BYTES:
            return np.array(mapped)
        axes = None if mapped.flags.c_contiguous else tuple(reversed(range(mapped.ndim)))
        return DiskStack(path, mapped.shape, mapped.dtype, mapped.offset, axes)


def gather_rows(shape: tuple[int, int], strips: Iterable[np.ndarray], folder: Path | None) -> Stack:
    """Join strips of a complex field: in memory or, given a folder, in a nameless file there."""
    if folder is None:
        return np.concatenate(list(strips))
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the stack)
    for strip in strips:
        file.write(np.ascontiguousarray(strip).data)
    file.flush()
    return DiskStack(file, shape, np.dtype(np.complex64))
