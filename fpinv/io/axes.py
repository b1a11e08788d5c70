"""Which of a stored array's axes are the frames', the rows and columns, and the colours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from fpinv.capture import MIN_SIDE, Stack, strips
from fpinv.errors import InputError
from fpinv.io.colours import by_colour
from fpinv.io.metadata import EXPOSURE_MS
from fpinv.io.source import UNNAMED, Source
from fpinv.io.stacks import DiskStack, gather, viewed
from fpinv.setup import Setup

AXIS_NOUNS = {"T": "times", "R": "positions", "C": "channels", "Z": "slices"}
SAMPLED_SIDE = 64
# Of the frames' brightness with the bright field: what shows an axis to be theirs, and its lead over any other.
LEAST_CORRELATION, LEAST_LEAD = 0.5, 3


@dataclass(frozen=True)
class _Reading:
    """One way to take an array's axes."""

    shape: tuple[int, ...]  # without axes of length 1, and with runs of the three colours split in two axes
    axes: str
    frames: tuple[int, ...]  # the slowest first
    rows: int  # the columns come next
    colour: tuple[int, ...]  # none or one

    def ordered(self, array: np.ndarray) -> np.ndarray:
        """(*frames, rows, columns[, 3]), without opacity."""
        array = array.reshape(self.shape).transpose(*self.frames, self.rows, self.rows + 1, *self.colour)
        return array if not self.colour else array[..., :3] if array.shape[-1] > 2 else array[..., 0]

    @property
    def is_customary(self) -> bool:
        return self.axes[self.rows] == "Y"

    @property
    def has_room(self) -> bool:
        return min(self.shape[self.rows : self.rows + 2]) >= MIN_SIDE


def holds_frames(source: Source, setup: Setup) -> bool:
    """Whether its lengths say that it is the setup's frames."""
    readings = (reading for reading in _readings(source, setup) if reading.has_room)
    return any(reading.is_customary or _may_be_turned(source, setup) for reading in readings)


def _may_be_turned(source: Source, setup: Setup) -> bool:
    """Whether a length alone may overrule the format's custom: not where square images could be what has it."""
    return UNNAMED in source.axes and source.shape.count(setup.frame_count) < 2


def read_frames(source: Source, setup: Setup) -> tuple[Stack, np.ndarray]:
    """The frames (frames, rows, columns[, 3]) with red first, and their exposures (frames, 1 or 3) in milliseconds,
    which are NaN where unknown."""
    readings = _possible_readings(source, setup)
    stack = source.read()
    reading = _by_lengths(readings, source, setup) or _by_brightness(readings, stack, setup)
    if reading is None:
        raise InputError(
            f"{source.name}: neither its shape, {described(source)}, nor its brightness tells which axis is the "
            f'{setup.frame_count} frames\'; if none is missing, state frames.frame_axis = "first" or "last"'
        )
    frames = _joined_axes(viewed(stack, reading.ordered), len(reading.frames), Path(source.name))
    exposures = _exposures(source, reading).reshape(frames.shape[0], -1)
    if frames.shape[3:] and (order := _red_first(source, reading, setup)) != [0, 1, 2]:
        pieces = (strip[..., order] for strip in strips(frames, 0))
        return gather(Path(), frames.shape, frames.dtype, pieces), exposures[:, order]
    return frames, exposures


def check_frame_count(source: Source, setup: Setup) -> None:
    """Refuse a count that is wrong, before anything is read."""
    _possible_readings(source, setup)


def _possible_readings(source: Source, setup: Setup) -> list[_Reading]:
    readings = list(_readings(source, setup))
    readings = [reading for reading in readings if reading.has_room] or [each for each in readings if each.is_customary]
    if not readings:
        held = "1 frame" if source.image_count == 1 else f"{source.image_count} frames"
        remedy = "correct the setup's grid or positions, look for missing and stray images, or state frames.files"
        if source.image_count % setup.frame_count == 0:
            remedy = f'state frames.axes, such as ["time", "led"], if it is a series; or else {remedy}'
        raise InputError(
            f"{source.name}: holds {held}, but the setup describes {setup.frame_count} "
            f"(the shape is {described(source)}); {'; '.join([*source.notes, remedy])}"
        )
    return readings


def has_colours(source: Source, setup: Setup) -> bool:
    return any(reading.colour for reading in _readings(source, setup) if reading.has_room)


def _exposures(source: Source, reading: _Reading) -> np.ndarray:
    """(*frames[, 3])."""
    exposures = source.metadata.timing_of(np.arange(source.image_count))[:, EXPOSURE_MS]
    lengths = [1 if axis in "YXS" else length for length, axis in zip(source.shape, source.axes, strict=True)]
    at_each_pixel = np.broadcast_to(exposures.reshape(lengths), source.shape)
    return reading.ordered(at_each_pixel)[(slice(None),) * len(reading.frames) + (0, 0)]


def _red_first(source: Source, reading: _Reading, setup: Setup) -> list[int]:
    """Channels' names tell their order. Without them, it is that of the setup's wavelengths."""
    axis = reading.axes[reading.colour[0]]
    if axis == "S":
        return [0, 1, 2]
    if len(labels := source.metadata.labels.get(axis, ())) == 3 and (named := by_colour(labels)):
        return [index for (index,) in named]
    wavelengths = setup.optics.wavelengths_um if setup.optics else []
    return np.argsort(np.negative(wavelengths), stable=True).tolist() if len(wavelengths) == 3 else [0, 1, 2]


def described(source: Source) -> str:
    """Its shape, with what the format calls its axes."""
    nouns = (AXIS_NOUNS.get(axis, "") for axis in source.axes)
    return " x ".join(f"{length} {noun}".strip() for length, noun in zip(source.shape, nouns, strict=True))


def _readings(source: Source, setup: Setup) -> Iterator[_Reading]:
    """All that give the setup's count of frames."""
    kept = [(length, axis) for length, axis in zip(source.shape, source.axes, strict=True) if length != 1]
    shape, axes = tuple(length for length, _ in kept), "".join(axis for _, axis in kept)
    count, three = setup.frame_count, bool(setup.optics and len(setup.optics.wavelengths_um) == 3)
    forms = [(shape, axes)]
    if three and len(shape) == 3:
        ends = [end for end in (0, 2) if shape[end] == 3 * count]
        forms += [((*shape[:end], 3, count, *shape[end + 1 :]), f"{axes[:end]}C{axes[end:]}") for end in ends]
    for shape, axes in forms:
        for rows in range(len(shape) - 1):
            others = [axis for axis in range(len(shape)) if axis not in (rows, rows + 1)]
            for colour in [(), *((axis,) for axis in _colour_axes(shape, axes, rows, three))]:
                frames = tuple(axis for axis in others if axis not in colour)
                if math.prod(shape[axis] for axis in frames) == count and _may_be_frames(axes, frames, rows):
                    yield _in_grid_order(_Reading(shape, axes, frames, rows, colour), setup)
                    break


def _colour_axes(shape: tuple[int, ...], axes: str, rows: int, three_wavelengths: bool) -> list[int]:
    """Those that may be, the likeliest first: one that is named so, and then one beside the image's own."""
    others = [axis for axis in reversed(range(len(shape))) if axis not in (rows, rows + 1)]
    lengths = {"S": (2, 3, 4), "C": (3,)} if axes[rows] == "Y" else {}
    named = [axis for axis in others if shape[axis] in lengths.get(axes[axis], ())]
    near = (rows + 2, len(shape) - 1, rows - 1) if UNNAMED in axes else ()
    beside = [axis for axis in near if axis in others and shape[axis] in ((3, 4) if axis > rows else (3,))]
    return named + beside + [axis for axis in others if three_wavelengths and shape[axis] == 3]


def _may_be_frames(axes: str, frames: tuple[int, ...], rows: int) -> bool:
    """A stack of three or four frames is often saved as one colour image, but a longer one never is."""
    on_one_side = len({axis < rows for axis in frames}) <= 1
    return on_one_side and (len(frames) == 1 or UNNAMED in axes or all(axes[axis] != "S" for axis in frames))


def _in_grid_order(reading: _Reading, setup: Setup) -> _Reading:
    """Of two axes, the second runs faster, unless their lengths are the grid's the other way round."""
    grid = setup.cameras.grid if setup.cameras else setup.microscope[1].grid
    if grid is None or grid[0] == grid[1]:
        return reading
    fast_first = grid if setup.leds and setup.leds.order == "columns" else grid[::-1]
    swapped = tuple(reading.shape[axis] for axis in reading.frames) == fast_first
    return replace(reading, frames=reading.frames[::-1]) if swapped else reading


def _by_lengths(readings: list[_Reading], source: Source, setup: Setup) -> _Reading | None:
    named, customary = UNNAMED not in source.axes, [reading for reading in readings if reading.is_customary]
    if customary and (named or len(readings) == 1):
        return customary[0]
    if len(readings) == 1 and _may_be_turned(source, setup):
        return readings[0]
    if side := setup.frames.frame_axis:
        return next((each for each in readings if (each.frames < (each.rows,)) == (side == "first")), None)
    return None


def _by_brightness(readings: list[_Reading], stack: Stack, setup: Setup) -> _Reading | None:
    """The one whose frames are bright where the setup puts the bright field, if there is clearly one."""
    bright = setup.bright_field()
    if bright.all() or not bright.any() or stack.dtype.kind not in "uif":
        return None
    found = []
    for reading in readings:
        steps = (slice(None, None, length // SAMPLED_SIDE + 1) for length in reading.shape[reading.rows :][:2])
        sample = viewed(stack, reading.ordered)[(slice(None),) * len(reading.frames) + tuple(steps)]
        levels = np.ma.masked_invalid(sample.reshape(len(bright), -1).astype(float)).mean(1)
        contrast = np.ma.filled(levels[bright].mean() - levels[~bright].mean(), 0)
        found.append((float(contrast), float(contrast * bright.std() / (np.ma.filled(levels.std(), 0) or 1)), reading))
    (most, correlation, best), *others = sorted(found, key=lambda each: -each[0])
    leads = all(most > LEAST_LEAD * other[0] for other in others)
    return best if leads and correlation > LEAST_CORRELATION else None


def _joined_axes(stack: Stack, count: int, path: Path) -> Stack:
    """With its first `count` axes as one."""
    shape = (math.prod(stack.shape[:count]), *stack.shape[count:])
    if isinstance(stack, DiskStack):
        spans = pairwise(zip(stack.mapped().strides[:count], stack.shape, strict=False))
        if any(outer != inner * length for (outer, _), (inner, length) in spans):  # no view can join them
            return gather(path, shape, stack.dtype, (stack[index] for index in np.ndindex(stack.shape[:count])))
    return viewed(stack, lambda array: array.reshape(shape))
