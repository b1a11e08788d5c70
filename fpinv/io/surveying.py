"""What frames reveal when there is no setup: which axes are the LEDs', how many there are, and in which order."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fpinv.io.source import MISSING, UNNAMED, Source
from fpinv.setup import MAX_FRAMES, Leds

MOST_READ = 1500  # images along an axis
SAMPLED_SIDE = 64
LEAST_CONTRAST = 0.2  # of the brightness along the LEDs' axis, as its deviation over its mean
CLEAR_LEAD = 3  # in contrast, for an axis to be the LEDs' where custom has the rows or the columns
LEAST_LIKENESS = 0.98  # of two runs through the same LEDs, as the correlation of their brightness
LEAST_ROUNDNESS = 0.5  # the correlation of the brightness with nearness to the axis, for an order to be believed
LEAST_GRID = 3


@dataclass(frozen=True)
class Survey:
    source: Source
    frames: int  # of one capture, in one colour
    runs: int  # how often the LEDs' axis goes through them
    grid: tuple[int, int] | None
    order: str | None  # "rows" stands for "columns" and "snake" too, whose brightness looks the same


def survey(source: Source) -> Survey:
    """The LEDs' axes are those along which the brightness changes, from bright field to dark."""
    contrasts = _contrasts(source)
    if axes_turned := {"QYX": "YXQ", "YXQ": "QYX"}.get(source.axes):  # against the format's custom
        others = _contrasts(turned := replace(source, axes=axes_turned, pick=None))
        if max(others.values(), default=0) > CLEAR_LEAD * max([LEAST_CONTRAST, *contrasts.values()]):
            source, contrasts = turned, others
    if source.image_shape[2:] in ((3,), (4,)) and not contrasts:  # so few frames are saved as one colour image
        return Survey(source, source.image_shape[2], 1, None, None)
    most = max(contrasts.values(), default=0)
    if most > LEAST_CONTRAST:
        axes = [axis for axis, contrast in contrasts.items() if contrast > most / 2]
    else:
        axes = _likeliest(source, list(contrasts))
    numbers = source.numbers()[tuple(slice(None) if axis in axes else 0 for axis in range(len(source.outer_shape)))]
    lengths, numbers = np.shape(numbers), np.ravel(numbers)
    numbers = numbers[numbers != MISSING]
    levels = _levels(source, numbers[:MOST_READ])
    frames = _period(levels, len(numbers)) if len(axes) == 1 else len(numbers)
    side = math.isqrt(frames)
    grid = (lengths[0], lengths[1]) if len(lengths) == 2 and math.prod(lengths) == frames else (side, side)
    if math.prod(grid) != frames or min(grid) < LEAST_GRID or frames > MAX_FRAMES or max(grid) > math.isqrt(MAX_FRAMES):
        return Survey(source, frames, len(numbers) // frames, None, None)
    return Survey(source, frames, len(numbers) // frames, grid, _order(levels[:frames], grid))


def _likeliest(source: Source, axes: list[int]) -> list[int]:
    """Where all frames are bright: the axis beside the images if none is named, and else the longest but time's."""
    if UNNAMED in source.axes:
        return axes[:1] if source.axes.startswith("YX") else axes[-1:]
    return sorted(axes, key=lambda axis: (source.outer_axes[axis] in "TR", -source.outer_shape[axis]))[:1]


def _contrasts(source: Source) -> dict[int, float]:
    """Along each outer axis that may be the LEDs', through the middle of the others."""
    numbers, contrasts = source.numbers(), {}
    for axis, (length, letter) in enumerate(zip(source.outer_shape, source.outer_axes, strict=True)):
        if length > 1 and (length, letter) != (3, "C"):
            middle = [0 if other in "TR" else n // 2 for n, other in zip(numbers.shape, source.outer_axes, strict=True)]
            line = numbers[(*middle[:axis], slice(MOST_READ), *middle[axis + 1 :])]
            levels = _levels(source, line[line != MISSING])
            contrasts[axis] = float(np.std(levels) / (abs(np.mean(levels)) or 1)) if len(levels) else 0.0
    return contrasts


def _levels(source: Source, numbers: np.ndarray) -> np.ndarray:
    """Each image's mean."""
    rows, columns = (slice(None, None, length // SAMPLED_SIDE + 1) for length in source.image_shape[:2])
    samples = (np.abs(image[rows, columns].astype(complex)) for image in source.images(numbers))
    return np.array([np.mean(sample[finite]) if (finite := np.isfinite(sample)).any() else 0 for sample in samples])


def _period(levels: np.ndarray, count: int) -> int:
    """The frames of one run, if the same grid of LEDs is gone through again and again."""
    for frames in (side**2 for side in range(LEAST_GRID, math.isqrt(len(levels) // 2) + 1) if count % side**2 == 0):
        runs = levels[: len(levels) // frames * frames].reshape(-1, frames)
        if (runs.std(1) > LEAST_CONTRAST * runs.mean(1)).all() and np.corrcoef(runs).min() > LEAST_LIKENESS:
            return frames
    return count


def _order(levels: np.ndarray, grid: tuple[int, int]) -> str | None:
    if not np.std(levels) > LEAST_CONTRAST * np.mean(levels):
        return None
    roundness = {}
    for order in ("rows", "spiral"):
        radii = Leds.model_validate({"height_mm": 1000, "grid": grid, "pitch_mm": 1, "order": order}).radii()
        roundness[order] = np.corrcoef(-radii[: len(levels)], np.log(levels + 1e-3 * levels.max()))[0, 1]
    best = max(roundness, key=roundness.__getitem__)
    return best if roundness[best] > LEAST_ROUNDNESS else None
