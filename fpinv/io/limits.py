"""How large an array a file may claim to hold."""

import math
from pathlib import Path

import numpy as np

from fpinv.errors import InputError

HARMLESS_BYTES = 2**28
MAX_BYTES = 2**37
MAX_EXPANSION = 5000  # no real frames compress better than this


def check_size(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse what a header claims before anything is allocated."""
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_BYTES or (path.is_file() and size > max(HARMLESS_BYTES, MAX_EXPANSION * path.stat().st_size)):
        raise InputError(
            f"{path}: claims an array of shape {shape} ({size / 2**30:.3g} GiB), more than the file can hold "
            f"or than the limit of {MAX_BYTES >> 30} GiB; save it again, or crop it"
        )
