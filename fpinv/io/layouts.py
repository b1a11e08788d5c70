"""Arrays in PyTorch's layout, with their channels before their rows."""

import numpy as np

from fpinv.errors import InputError

CHANNELS = (1, 3)


def colours_last(pixels: np.ndarray) -> np.ndarray:
    """([1,] channel, rows, columns) as (rows, columns[, 3]). Any other shape stays."""
    if pixels.ndim == 4 and pixels.shape[1] in CHANNELS:
        if len(pixels) != 1:
            raise InputError(f"this takes one image, not a batch of {len(pixels)}; give each in turn")
        pixels = pixels[0]
    if pixels.ndim == 3 and len(pixels) in CHANNELS and pixels.shape[2] != 3:
        return pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, 2)
    return pixels
