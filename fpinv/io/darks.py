"""Dark frames."""

from pathlib import Path

import numpy as np

from fpinv.capture import strips
from fpinv.errors import InputError
from fpinv.io.formats import open_file, open_series
from fpinv.io.images import image_files
from fpinv.io.source import Source
from fpinv.io.stacks import viewed


def open_darks(path: Path) -> Source:
    """An image, a stack or a folder."""
    files = image_files(path)
    return open_series(files) if len(files) > 1 else open_file(files[0])


def mean_frame(darks: Source, shape: tuple[int, ...]) -> np.ndarray:
    """Their mean, of one frame's `shape`. Darkness may have been saved as grey beside frames in colour."""
    stored = darks.shape
    for image in (shape, shape[:2]):
        starts = [start for start in range(len(stored)) if stored[start : start + len(image)] == image]
        if starts:
            start = next((start for start in starts if darks.axes[start] == "Y"), starts[0])
            break
    else:
        raise InputError(f"{darks.name}: the dark frame is {stored}, but the frames are {shape}")
    stack = viewed(darks.read(), lambda array: np.moveaxis(array, range(start, start + len(image)), range(len(image))))
    others = tuple(range(len(image), len(stored)))
    mean = np.concatenate([strip.mean(others, float) for strip in strips(stack, 0)])
    return np.broadcast_to(mean if image == shape else mean[..., None], shape).astype(np.float32)
