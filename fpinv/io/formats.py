"""Any file, or any series of files, as a `Source`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpinv.errors import InputError
from fpinv.io import pages, tiff
from fpinv.io.arranging import Coordinate, by_coordinates, chained, listed, stacked
from fpinv.io.arrays import CONTAINER_SUFFIXES, open_npy
from fpinv.io.images import IMAGE_SUFFIXES, read_pixels
from fpinv.io.labs import open_container
from fpinv.io.linked import COMPANION_SUFFIX, open_linked
from fpinv.io.metadata import Metadata
from fpinv.io.micromanager import ndtiff_index, open_ndtiff
from fpinv.io.names import axes_in, cells_in
from fpinv.io.source import Source
from fpinv.io.waller import with_sidecar
from fpinv.io.zarr_reader import is_zarr, open_zarr

STACK_SUFFIXES = pages.SUFFIXES | CONTAINER_SUFFIXES | {".npy", ".zarr"}
SUFFIXES = STACK_SUFFIXES | IMAGE_SUFFIXES


def is_one_data_set(path: Path) -> bool:
    """A file, or a folder whose format says what it holds."""
    return not path.is_dir() or is_zarr(path) or ndtiff_index(path) is not None


def open_file(path: Path, wavelength_nm: float | None = None) -> Source:
    """With the files that it is linked to, and the geometry that they carry. `wavelength_nm` is the user's."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return open_ndtiff(index, str(path)) if (index := ndtiff_index(path)) else open_zarr(path)
    if suffix in pages.SUFFIXES:
        return with_sidecar(tiff.open_tiff(path))
    if suffix == COMPANION_SUFFIX:
        return open_linked(path)
    return open_container(path, wavelength_nm) if suffix in CONTAINER_SUFFIXES else open_alone(path)


def open_alone(path: Path) -> Source:
    """Only what is in the file itself."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return open_file(path)
    if suffix not in SUFFIXES - {".zarr"}:
        raise InputError(
            f"{path}: is not a stack of frames; give a folder of images, a TIFF stack, OME-Zarr, .npy, .npz, .mat "
            "or HDF5"
        )
    if suffix in pages.SUFFIXES:
        return tiff.open_tiff(path, linked=False)
    if suffix in STACK_SUFFIXES:
        return open_npy(path) if suffix == ".npy" else open_container(path, None)
    pixels = read_pixels(path)
    return Source(str(path), (path,), pixels.shape, "YXS"[: pixels.ndim], lambda: pixels)


def open_series(files: Sequence[Path]) -> Source:
    """One after another: single images, or stacks of like images. Where their names number times, positions or
    channels, those are axes."""
    name = f"{files[0]} to {files[-1].name}" if len(files) > 1 else str(files[0])
    coordinates = [Coordinate.of(axis, labels) for axis, labels in axes_in(files).items()]
    if coordinates:
        coordinates.append(_count_within(coordinates))
    if (first := open_alone(files[0])).image_count > 1:
        parts = [first, *map(open_alone, files[1:])]
        return stacked(name, parts, coordinates) if coordinates else chained(name, parts)
    in_first_capture = [file for n, file in enumerate(files) if not any(each.indices[n] for each in coordinates[:-1])]
    source = _single_images(name, files, replace(first.metadata, cells=cells_in(in_first_capture), step_s=None))
    return by_coordinates(source, coordinates) if coordinates else source


def _count_within(coordinates: list[Coordinate]) -> Coordinate:
    """Each file's rank among those that are in the same place."""
    seen: Counter[tuple[int, ...]] = Counter()
    ranks = []
    for place in zip(*(each.indices.tolist() for each in coordinates), strict=True):
        ranks.append(seen[place])
        seen[place] += 1
    return Coordinate("I", np.array(ranks))


def _single_images(name: str, files: Sequence[Path], metadata: Metadata) -> Source:
    # A colour frame may be so dark that it is grey; the first or the middle one is bright.
    probed, probe = max(((file, _image(file)) for file in (files[0], files[len(files) // 2])), key=lambda p: p[1].ndim)
    shape, kind = probe.shape, probe.dtype.name

    def checked(file: Path) -> np.ndarray:
        image = _image(file)
        if image.ndim == 2 and len(shape) == 3:
            image = np.repeat(image[..., None], 3, 2)
        if (image.shape, image.dtype.name) != (shape, kind):
            raise InputError(
                f"{file}: is {image.dtype.name} of size {image.shape}, but {probed.name} is {kind} of size "
                f"{shape}; remove it if it is not a frame, or save all frames alike"
            )
        return image

    def pick(numbers: np.ndarray) -> Iterator[np.ndarray]:
        return (checked(files[number]) for number in numbers)

    def timing(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([open_alone(files[number]).metadata.timing_of(np.zeros(1, int)) for number in numbers])

    timed = np.isfinite(metadata.timing_of(np.zeros(1, int))).any()
    return listed(name, files, len(files), shape, pick, metadata=replace(metadata, timing=timing if timed else None))


def _image(file: Path) -> np.ndarray:
    if file.suffix.lower() not in CONTAINER_SUFFIXES and not file.is_dir():
        return read_pixels(file)
    if (source := open_alone(file)).image_count > 1:
        raise InputError(f"{file}: holds {source.image_count} images, but the first of its series holds one; remove it")
    return next(source.images())
