"""Which of a source's axes are times and positions, and so which of its images make up each capture."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fpinv.capture import MIN_SIDE
from fpinv.errors import InputError
from fpinv.io.arranging import arranged
from fpinv.io.axes import described, holds_frames
from fpinv.io.metadata import ELAPSED_S
from fpinv.io.source import MISSING, UNNAMED, Source
from fpinv.setup import Setup

LETTERS = {"time": "T", "position": "R", "colour": "C", "led": "I"}
POSITION_AXES = "RJK"  # the last two are the columns and the rows of a mosaic
OTHER_TIME_AXES = "QIZ"  # under which programs that know no better save times
PLANNED_WITHIN = 0.05  # a measured time step that is so near the planned one is the planned one
LONGEST_NAME = 60


@dataclass(frozen=True)
class Split:
    source: Source
    numbers: np.ndarray  # (positions, times, ...): of the source's images
    axes: str  # the rest of `numbers`
    labels: Sequence[str] = ()  # of the positions
    planned_step_s: float | None = None
    notes: tuple[str, ...] = ()

    def part(self, position: int, time: int) -> Source:
        """LEDs in a disc leave the corners of their rows and columns empty."""
        numbers = self.numbers[position, time]
        if not (numbers == MISSING).any():
            return arranged(self.source, numbers, self.axes)
        if (3, "C") in zip(numbers.shape, self.axes, strict=True):
            colours = np.moveaxis(numbers, self.axes.index("C"), 0).reshape(3, -1)
            return arranged(self.source, colours[:, (colours != MISSING).all(0)], "CI")
        return arranged(self.source, numbers[numbers != MISSING], "I")

    @property
    def stored(self) -> np.ndarray:
        """(positions, times, images): whether each is there."""
        return self.numbers.reshape(*self.numbers.shape[:2], -1) != MISSING

    @property
    def fullest(self) -> tuple[int, int]:
        """The position and the time of a capture that lacks nothing."""
        position, time = divmod(int(self.stored.sum(2).argmax()), self.numbers.shape[1])
        return position, time

    def whole_times(self) -> tuple[list[int], tuple[str, ...]]:
        """How many times each position has, and a note if the acquisition was stopped in the midst of one."""
        stored, notes = self.stored, []
        whole, begun = np.asarray((stored == stored[self.fullest]).all(2)), np.asarray(stored.any(2))
        counts = np.logical_and.accumulate(whole, 1).sum(1).tolist()
        for position, (count, name) in enumerate(zip(counts, self.position_names(), strict=True)):
            where = f"time {count}" + (f" of {name}" if name else "")
            if begun[position, count + 1 :].any():
                absent = int(stored[self.fullest].sum() - stored[position, count].sum())
                raise InputError(f"{self.source.name}: {where} lacks {absent} of its images; copy all its files again")
            if begun[position, count:].any():
                notes.append(f"{where} was not captured whole, and is left out")
        if not notes and max(counts) < whole.shape[1]:
            notes.append(f"only {max(counts)} of the {whole.shape[1]} planned times were captured")
        return counts, tuple(notes)

    def position_names(self) -> list[str]:
        """Their labels, if those make distinct and harmless names for folders."""
        if (count := len(self.numbers)) == 1:
            return [""]
        names = [re.sub(r"[^\w+-]+", "_", label).strip("_")[:LONGEST_NAME] for label in self.labels]
        if all(names) and len({name.casefold() for name in names}) == len(names) == count:
            return names
        return [f"position-{number:0{len(str(count - 1))}d}" for number in range(count)]

    def clock(self, position: int, times: int) -> tuple[float | None, tuple[float, ...]]:
        """The time step, and each time's seconds since the first, as far as they are known."""
        if times < 2:
            return None, ()
        numbers = self.numbers[position, :times].reshape(times, -1)
        seconds = self.source.metadata.timing_of(numbers[:, (numbers[0] != MISSING).argmax()])[:, ELAPSED_S]
        if not (np.diff(seconds) > 0).all():
            return self.planned_step_s, ()
        step, planned = float(np.median(np.diff(seconds))), self.planned_step_s
        near = planned and abs(step / planned - 1) < PLANNED_WITHIN
        return planned if near else round(step, 6), tuple((seconds - seconds[0]).round(6).tolist())


def fits_setup(source: Source, setup: Setup) -> bool:
    """Whether its lengths say that it is one capture of the setup's, or a series of them."""
    return split(source, setup) is not None or holds_frames(source, setup)


def split(source: Source, setup: Setup) -> Split | None:
    """None if it is one capture as it is, or if no choice of axes makes captures of it."""
    if "Y" not in source.axes:
        return None
    if setup.frames.axes:
        return _as_stated(source, setup, setup.frames.axes)
    if (source.missing is None and holds_frames(source, setup)) or source.image_count < 2:
        return None
    if min(source.image_shape[:2]) < MIN_SIDE and UNNAMED not in source.axes:
        return None
    for positions, time in _choices(source):
        found = _along(source, source.numbers(), source.outer_axes, positions, time)
        if holds_frames(found.part(*found.fullest), setup):
            return replace(found, notes=_assumed(source, time))
    return None


def _choices(source: Source) -> Iterator[tuple[list[int], int | None]]:
    """Outer axes for the positions and for the time, the likeliest first. The rest must be one capture."""
    axes = {index: axis for index, axis in enumerate(source.outer_axes) if source.outer_shape[index] > 1}
    slowest_first = list(axes)[::-1] if source.axes.startswith("YX") else list(axes)  # MATLAB's lie last
    times = [index for index in axes if axes[index] == "T"]
    times += [index for index in slowest_first if axes[index] in OTHER_TIME_AXES]
    yield [], None
    for letters in ("R", POSITION_AXES, ""):
        positions = [index for index in axes if axes[index] in letters]
        yield from ((positions, time) for time in (None, *times) if positions or (time is not None and not letters))


def _assumed(source: Source, time: int | None) -> tuple[str, ...]:
    if time is None or (axis := source.outer_axes[time]) == "T" or (axis, time) == (UNNAMED, 0):
        return ()
    return (f"of the shape {described(source)}, the axis of {source.outer_shape[time]} was taken as time",)


def _along(source: Source, numbers: np.ndarray, axes: str, positions: list[int], time: int | None) -> Split:
    outer = [*positions, *([] if time is None else [time])]
    rest = [index for index in range(len(axes)) if index not in outer]
    places = [numbers.shape[index] for index in positions]
    table = numbers.transpose(*outer, *rest).reshape(math.prod(places), -1, *(numbers.shape[index] for index in rest))
    labels = source.metadata.labels.get(axes[positions[0]], ()) if len(positions) == 1 else ()
    planned = source.metadata.step_s if time is not None and axes[time] == "T" else None
    return Split(source, table, "".join(axes[index] for index in rest), labels, planned)


def _as_stated(source: Source, setup: Setup, names: Sequence[str]) -> Split:
    """The names are those of its outer axes or, if it has more or fewer, say how its images follow one another."""
    in_samples = len(source.image_shape) == 3
    letters = "".join(LETTERS[name] for name in names if not (name == "colour" and in_samples))
    stored = [(axis, length) for axis, length in zip(source.outer_axes, source.outer_shape, strict=True) if length > 1]
    known, metadata = {"I": setup.frame_count, "C": 3}, replace(source.metadata, labels={}, step_s=None)
    if len(stored) == len(letters):
        shape, renamed = [length for _, length in stored], dict(zip(letters, stored, strict=True))
        labels = {letter: source.metadata.labels.get(axis, ()) for letter, (axis, _) in renamed.items()}
        is_timed = "T" in renamed and renamed["T"][0] == "T"
        metadata = replace(metadata, labels=labels, step_s=source.metadata.step_s if is_timed else None)
    else:
        letters = "".join(dict.fromkeys(letters))
        captures = source.image_count // math.prod(known.get(letter, 1) for letter in letters)
        shape = [known.get(letter, captures) for letter in letters]
    lengths = {
        letter: math.prod(n for n, each in zip(shape, letters, strict=True) if each == letter) for letter in letters
    }
    if math.prod(shape) != source.image_count or any(lengths.get(letter, n) != n for letter, n in known.items()):
        raise InputError(
            f"{source.name}: its shape, {described(source)}, cannot be frames.axes = {list(names)} with "
            f"{setup.frame_count} LEDs; name each of its axes but the rows and the columns, the slowest first"
        )
    positions = [index for index, letter in enumerate(letters) if letter == "R"]
    time = letters.index("T") if "T" in letters else None
    return _along(replace(source, metadata=metadata), source.numbers().reshape(shape), letters, positions, time)
