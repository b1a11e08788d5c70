"""Where in the field there is something to calibrate on. Its middle may well be bare glass, or opaque."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from fpinv.capture import Capture, Region
from fpinv.instruments.radiometry import as_tensor

Place = tuple[float, float]  # a row and a column of the frames

FRAMES = 5
BLOCK_PX, BLOCKS = 16, 6  # detail is summed in blocks, and then in windows of so many blocks a side
ENOUGH, RICH = 0.25, 0.8  # of the most detail that any window has: to stay in the middle, and to be chosen instead


def patch_of(size: tuple[int, int], side: int, place: Place | None = None) -> Region:
    """A square of frames of `size`, as near to `place`, or to their middle, as it fits."""
    centres = place or (size[0] / 2, size[1] / 2)
    starts = (int(max(0, min(at - side / 2, length - side))) for at, length in zip(centres, size, strict=True))
    rows, columns = (slice(start, min(start + side, length)) for start, length in zip(starts, size, strict=True))
    return rows, columns


def find_specimen(capture: Capture) -> Place:
    """The middle of the frames or, if that shows little, the nearest place that shows much."""
    middle = (capture.size[0] / 2, capture.size[1] / 2)
    if max(capture.size) < 1.5 * BLOCK_PX * BLOCKS or min(capture.size) < 2 * BLOCK_PX:
        return middle
    # Oblique bright-field frames show a phase as well as an amplitude.
    lens, leds = capture.setup.microscope
    ranks = np.where(capture.setup.unused(), np.inf, abs(leds.radii() / lens.na - 0.6))
    blocks = torch.cat([_detail(capture, int(index)) for index in ranks.argsort(kind="stable")[:FRAMES]]).sum(0)
    window = [min(BLOCKS, length) for length in blocks.shape]
    # The root lets a window full of specimen outweigh one sharp edge.
    detail = avg_pool2d((blocks.sign() * blocks.abs().sqrt())[None], window, 1)[0].numpy()
    places = BLOCK_PX * (np.indices(detail.shape).reshape(2, -1).T + np.array(window) / 2)
    nearest = np.hypot(*(places - middle).T).argsort(kind="stable")
    detail = detail.ravel()[nearest]
    if detail[0] >= ENOUGH * detail.max() or detail.max() <= 0:
        return middle
    row, column = places[nearest[(detail >= RICH * detail.max()).argmax()]].tolist()
    return row, column


def _detail(capture: Capture, index: int) -> torch.Tensor:
    """Of one frame, in blocks (1, down, across): the product of the slopes of neighbouring lines, in which noise and
    hot pixels cancel."""
    frame = as_tensor(capture.stored(frames=slice(index, index + 1))[0], torch.device("cpu")).clamp_min(0)
    frame = frame ** (0.5 / capture.setup.frames.exponent)
    down, across = frame[:, 2:] - frame[:, :-2], frame[..., 2:] - frame[..., :-2]
    products = down[..., 1:-1] * down[..., 2:] + across[:, 1:-1] * across[:, 2:]
    return avg_pool2d(products.nan_to_num(0, 0, 0), BLOCK_PX)
