"""Files of arrays: NumPy's, MATLAB's and HDF5. Nothing in them is ever unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io.source import Source, customary_axes, sliced
from fpinv.io.stacks import gather, on_disk, raw_array, viewed
from fpinv.setup import MAX_FRAMES

CONTAINER_SUFFIXES = {".mat", ".h5", ".hdf5", ".npz"}
NUMBERS = "buifc"
PIECE_BYTES = 2**24


def open_npy(path: Path) -> Source:
    with reading(path, "a NumPy array"), path.open("rb") as file:
        shape, fortran, dtype = _npy_header(file)
        if dtype.kind not in NUMBERS:
            raise InputError(f"{path}: holds {dtype} values, not numbers; save a plain array")
        stored = on_disk(path, shape, dtype, file.tell())

    def read() -> Stack:
        with reading(path, "a NumPy array"):
            return raw_array(path, shape, dtype, stored.offset)

    return _source(path, shape, read, reverse=fortran, stored=stored)


def open_variables(path: Path) -> dict[str, Source]:
    """A container's numbers by their paths, with MATLAB's axes as MATLAB shows them. A cell array, or a struct
    array's field, of equal images is a stack. What is neither is left out."""
    with reading(path, "a MATLAB, HDF5 or NumPy file"):
        if path.suffix.lower() == ".npz":
            return dict(_npz_variables(path))
        if h5py.is_hdf5(path):
            return dict(_hdf5_variables(path))
        from scipy.io import loadmat  # slow to import

        values = {name: value for name, value in loadmat(path).items() if not name.startswith("__")}
        return dict(pair for name, value in values.items() for pair in _matlab_variables(path, name, value))


def transposed(source: Source) -> Source:
    def read() -> Stack:
        return viewed(source.read(), np.transpose)

    return replace(source, shape=source.shape[::-1], axes=source.axes[::-1], read=read, pick=None)


def is_matlab(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def _source(
    path: Path, shape: tuple[int, ...], read: Callable[[], Stack], reverse: bool = False, stored: Stack | None = None
) -> Source:
    """`shape` is as stored, and `reverse` says that the axes were stored in reverse. `stored` is the array where it
    lies, if parts of it can be read alone."""
    source = Source(str(path), (path,), shape, "", read)
    source = transposed(source) if reverse else source
    axes = customary_axes(source.shape, is_matlab(path))
    pick = None if stored is None else partial(sliced, _Reversed(stored) if reverse else stored, axes)
    return replace(source, axes=axes, pick=pick)


@dataclass(frozen=True)
class _Reversed:
    """An array with its axes in reverse. It takes a slice for each."""

    stored: Stack

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    def __getitem__(self, key: Any, /) -> np.ndarray:
        return self.stored[key[::-1]].T


@dataclass(frozen=True)
class _DataSet:
    """One of HDF5's, whose file is open only while it is read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: Any, /) -> np.ndarray:
        with reading(self.path, "a MATLAB or HDF5 file"), h5py.File(self.path) as file:
            _check_whole(self.path, file[self.name])
            return file[self.name][key]


def _cell_axes(cells: tuple[int, ...], image: tuple[int, ...]) -> str | None:
    """None unless there are several cells, and each is an image."""
    is_image = len(image) >= 2 and image[2:] in ((), (3,)) and min(image) > 1
    return "I" * len(cells) + "YXS"[: len(image)] if is_image and math.prod(cells) > 1 else None


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape as stored, whether that is the reverse of the array's, and the type."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    return shape[::-1] if fortran else shape, fortran, dtype


def _npz_variables(path: Path) -> Iterator[tuple[str, Source]]:
    def read(member: str) -> Stack:
        with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
            shape, _, dtype = _npy_header(file)
            pieces = iter(partial(file.read, PIECE_BYTES), b"")
            return gather(path, shape, dtype, (np.frombuffer(piece, dtype) for piece in pieces))

    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                shape, fortran, dtype = _npy_header(file)
            if dtype.kind in NUMBERS:
                yield member.removesuffix(".npy"), _source(path, shape, partial(read, member), reverse=fortran)


def _matlab_variables(path: Path, name: str, value: Any) -> Iterator[tuple[str, Source]]:
    if not isinstance(value, np.ndarray):  # a sparse matrix
        return
    if value.dtype.kind in NUMBERS:
        yield name, _source(path, value.shape, lambda: value)
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _matlab_variables(path, f"{name}/{field}", value[field])
    elif value.dtype.kind == "O" and value.size == 1:
        yield from _matlab_variables(path, name, value.item())
    elif value.dtype.kind == "O":
        cells = list(value.flat)
        shapes = {cell.shape if isinstance(cell, np.ndarray) and cell.dtype.kind in NUMBERS else () for cell in cells}
        if len(shapes) == 1 and (axes := _cell_axes(value.shape, cells[0].shape if () not in shapes else ())):
            shape = (*value.shape, *cells[0].shape)
            yield name, Source(str(path), (path,), shape, axes, lambda: np.stack(cells).reshape(shape))


def _hdf5_variables(path: Path) -> Iterator[tuple[str, Source]]:
    with h5py.File(path) as file:
        items: dict[str, Any] = {}
        file.visititems(lambda name, item: items.update({name: item}))
        for name, item in items.items():
            if name.startswith("#"):  # where MATLAB keeps what its cells hold
                continue
            if _holds_numbers(item):
                stored = _DataSet(path, name, item.shape, item.dtype)
                yield name, _source(path, item.shape, partial(_read_hdf5, path, [name]), is_matlab(path), stored)
            elif _is_own_data(item) and h5py.check_ref_dtype(item.dtype) and 0 < item.size <= 3 * MAX_FRAMES:
                cells: list[Any] = [
                    file[reference] if reference else None for reference in np.transpose(item[...]).flat
                ]
                if all(map(_holds_numbers, cells)) and len({cell.shape for cell in cells}) == 1:
                    yield from ((name, source) for source in _hdf5_cells(path, item.shape[::-1], cells))


def _hdf5_cells(path: Path, grid: tuple[int, ...], cells: list[Any]) -> Iterator[Source]:
    image, names = cells[0].shape[::-1], [cell.name for cell in cells]
    order = (*range(len(grid)), *reversed(range(len(grid), len(grid) + len(image))))

    def read() -> Stack:
        return viewed(_read_hdf5(path, names), lambda array: array.reshape(*grid, *image[::-1]).transpose(order))

    if axes := _cell_axes(grid, image):
        yield Source(str(path), (path,), (*grid, *image), axes, read)


def _is_own_data(item: Any) -> bool:
    """A data set that points into other files would let one user's file read another's."""
    return isinstance(item, h5py.Dataset) and item.shape is not None and not item.external and not item.is_virtual


def _holds_numbers(item: Any) -> bool:
    """MATLAB stores text as numbers, and an empty array as its shape."""
    if not _is_own_data(item) or item.dtype.kind not in NUMBERS:
        return False
    return "MATLAB_empty" not in item.attrs and str(item.attrs.get("MATLAB_class")) not in ("b'char'", "char")


def _read_hdf5(path: Path, names: Sequence[str]) -> Stack:
    """One data set, or a stack of several equal ones."""
    with reading(path, "a MATLAB or HDF5 file"), h5py.File(path) as file:
        sets = [file[name] for name in names]
        shape = sets[0].shape if len(sets) == 1 else (len(sets), *sets[0].shape)
        dtype = np.result_type(*{each.dtype for each in sets})
        return gather(path, shape, dtype, (piece for each in sets for piece in _pieces(path, each)))


def _pieces(path: Path, stored: Any) -> Iterator[np.ndarray]:
    """Of whole chunks, so that none is unpacked twice."""
    _check_whole(path, stored)
    if stored.nbytes <= PIECE_BYTES:
        yield stored[...]
        return
    chunk = stored.chunks[0] if stored.chunks else 1
    step = chunk * max(1, len(stored) * PIECE_BYTES // stored.nbytes // chunk)
    yield from (stored[start : start + step] for start in range(0, len(stored), step))


def _check_whole(path: Path, stored: Any) -> None:
    if not _is_whole(stored):
        raise InputError(f"{path}: parts of {stored.name} were never written; save it again, with NaN for lost frames")


def _is_whole(stored: Any) -> bool:
    """What was never written reads as the fill value, which is honest only if it is NaN."""
    if not stored.size or np.isnan(stored.fillvalue):
        return True
    if not stored.chunks:
        return stored.id.get_storage_size() > 0
    chunks = (math.ceil(length / chunk) for length, chunk in zip(stored.shape, stored.chunks, strict=True))
    return stored.id.get_num_chunks() == math.prod(chunks)
