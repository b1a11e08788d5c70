"""Any file, or any series of files, as a `Source`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.io import tiff
from fpinv.io.arrays import CONTAINER_SUFFIXES, open_npy
from fpinv.io.images import IMAGE_SUFFIXES, read_pixels
from fpinv.io.labs import open_container
from fpinv.io.source import Source
from fpinv.io.stacks import gather
from fpinv.io.waller import with_sidecar

STACK_SUFFIXES = tiff.SUFFIXES | CONTAINER_SUFFIXES | {".npy"}
SUFFIXES = STACK_SUFFIXES | IMAGE_SUFFIXES


def open_file(path: Path, wavelength_nm: float | None = None) -> Source:
    """With the files that it is linked to, and the geometry that they carry. `wavelength_nm` is the user's."""
    if path.suffix.lower() in tiff.SUFFIXES:
        return with_sidecar(tiff.open_tiff(path))
    return open_container(path, wavelength_nm) if path.suffix.lower() in CONTAINER_SUFFIXES else open_alone(path)


def open_alone(path: Path) -> Source:
    """Only what is in the file itself."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"{path}: is not a stack of frames; give a folder of images, a TIFF stack, .npy, .npz, .mat or HDF5"
        )
    if suffix in tiff.SUFFIXES:
        return tiff.open_tiff(path, linked=False)
    if suffix in STACK_SUFFIXES:
        return open_npy(path) if suffix == ".npy" else open_container(path, None)
    pixels = read_pixels(path)
    return Source(str(path), (path,), pixels.shape, "YXS"[: pixels.ndim], lambda: pixels)


def open_series(files: Sequence[Path]) -> Source:
    """One after another: single images, or stacks of like images."""
    name = f"{files[0]} to {files[-1].name}" if len(files) > 1 else str(files[0])
    if open_alone(files[0]).image_count == 1:
        # A colour frame may be so dark that it is grey; the first or the middle one is bright.
        probe = max((_image(file) for file in (files[0], files[len(files) // 2])), key=np.ndim)
        shape, parts = (len(files), *probe.shape), None
    else:
        parts = [open_alone(file) for file in files]
        image = tuple(parts[0].shape[axis] for axis in parts[0].image_axes)
        shape = (sum(part.image_count for part in parts), *image)

    def named_images() -> Iterator[tuple[Path, np.ndarray]]:
        if parts is None:
            return ((file, _image(file)) for file in files)
        return ((part.files[0], image) for part in parts for image in part.images())

    return Source(name, tuple(files), shape, "IYXS"[: len(shape)], lambda: _stacked(named_images(), shape))


def _image(file: Path) -> np.ndarray:
    if file.suffix.lower() not in CONTAINER_SUFFIXES:
        return read_pixels(file)
    if (source := open_alone(file)).image_count > 1:
        raise InputError(f"{file}: holds {source.image_count} images, but the first of its series holds one; remove it")
    return next(source.images())


def _stacked(images: Iterator[tuple[Path, np.ndarray]], shape: tuple[int, ...]) -> Stack:
    path, first = next(images)
    dtype = first.dtype.newbyteorder("=")

    def checked(file: Path, image: np.ndarray) -> np.ndarray:
        if image.ndim == 2 and len(shape) == 4:
            image = np.repeat(image[..., None], 3, 2)
        if (image.shape, image.dtype.name) != (shape[1:], dtype.name):
            raise InputError(
                f"{file}: is {image.dtype.name} of size {image.shape}, but {path.name} is {dtype.name} of size "
                f"{shape[1:]}; remove it if it is not a frame, or save all frames alike"
            )
        return image

    return gather(path.parent, shape, dtype, (checked(*pair) for pair in chain([(path, first)], images)))
