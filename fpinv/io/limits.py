"""How large an array a file may claim to hold."""

import math
from pathlib import Path

import numpy as np

from fpinv.errors import InputError

HARMLESS_BYTES = 2**28
MAX_BYTES = 2**37  # of one capture; a series may hold any number of them
MAX_EXPANSION = 5000  # no real frames compress better than this
MAX_IMAGES = 10**7


def check_size(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse what a header claims before anything is allocated."""
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise InputError(f"{_claim(path, shape, dtype)}, more than the limit of {MAX_BYTES >> 30} GiB; crop it")
    if path.is_file():
        check_expansion(path, shape, dtype, path.stat().st_size)


def check_expansion(path: Path, shape: tuple[int, ...], dtype: np.dtype, stored_bytes: int) -> None:
    if math.prod(shape) * dtype.itemsize > max(HARMLESS_BYTES, MAX_EXPANSION * stored_bytes):
        raise InputError(f"{_claim(path, shape, dtype)}, more than the file can hold; save it again")


def check_count(name: str, images: int) -> None:
    if images > MAX_IMAGES:
        raise InputError(f"{name}: has room for {images} images, but the limit is {MAX_IMAGES:,}; split it")


def _claim(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> str:
    return f"{path}: claims an array of shape {shape} ({math.prod(shape) * dtype.itemsize / 2**30:.3g} GiB)"
