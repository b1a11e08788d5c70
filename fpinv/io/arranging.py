"""Sources whose images are those of others, in another arrangement. Nothing is read until it is asked for."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.io.limits import check_count
from fpinv.io.source import MISSING, Pick, Source
from fpinv.io.stacks import gather

OPEN_PARTS = 3  # a capture's colours

Part = TypeVar("Part")


class Coordinate(NamedTuple):
    """Where each of some images lies along one axis."""

    axis: str
    indices: np.ndarray
    labels: Sequence[str] = ()

    @classmethod
    def of(cls, axis: str, values: Sequence[Hashable]) -> "Coordinate":
        """Whole numbers count upwards. Any other values are labels, which count in the order of their coming."""
        if all(isinstance(value, int) for value in values):
            return cls(axis, np.unique(np.array(values), return_inverse=True)[1])
        ranks = {value: rank for rank, value in enumerate(dict.fromkeys(values))}
        return cls(axis, np.array([ranks[value] for value in values]), list(map(str, ranks)))


def listed(
    name: str,
    files: Sequence[Path],
    count: int,
    image: tuple[int, ...],
    pick: Pick,
    **more: Any,
) -> Source:
    """A plain sequence of `count` images of one shape, which `pick` reads by their numbers."""

    def read() -> Stack:
        return _gathered(source)

    source = Source(name, tuple(files), (count, *image), "IYXS"[: 1 + len(image)], read, pick=pick, **more)
    return source


def arranged(source: Source, numbers: np.ndarray, axes: str) -> Source:
    """The images of `source` that a table of their `numbers` names. `axes` are the table's."""
    flat, timing = numbers.ravel(), source.metadata.timing
    result: Source = replace(
        source,
        shape=(*numbers.shape, *source.image_shape),
        axes=axes + "YXS"[: len(source.image_shape)],
        read=lambda: _gathered(result),
        pick=lambda chosen: source.images(flat[chosen]),
        missing=missing if (missing := flat == MISSING).any() else None,
        metadata=replace(source.metadata, timing=(lambda chosen: timing(flat[chosen])) if timing else None),
    )
    return result


def by_coordinates(source: Source, coordinates: Sequence[Coordinate]) -> Source:
    """With an axis for each coordinate that varies, the slowest first. Of two images in one place, the later holds."""
    varying = [each for each in coordinates if each.indices.any()]
    varying.sort(key=lambda each: np.count_nonzero(np.diff(each.indices)))
    shape = [int(each.indices.max()) + 1 for each in varying]
    check_count(source.name, math.prod(shape))
    places = np.zeros(source.image_count, int)
    for length, each in zip(shape, varying, strict=True):
        places = places * length + each.indices
    numbers = np.full(math.prod(shape), MISSING)
    np.maximum.at(numbers, places, source.numbers().ravel())
    labels = {**source.metadata.labels, **{each.axis: each.labels for each in varying if each.labels}}
    axes = "".join(each.axis for each in varying)
    return arranged(replace(source, metadata=replace(source.metadata, labels=labels)), numbers.reshape(shape), axes)


def chained(name: str, parts: Sequence[Source]) -> Source:
    """The images of one after those of another, with what the middle one knows of the microscope."""
    first, middle = parts[0], parts[len(parts) // 2]
    for part in parts:
        if part.image_shape != first.image_shape:
            raise InputError(
                f"{part.name}: has images of size {part.image_shape}, but {first.name} has {first.image_shape}; "
                "remove it if it holds no frames, or save all frames alike"
            )
    starts = np.cumsum([0, *(part.image_count for part in parts)])
    check_count(name, int(starts[-1]))

    @lru_cache(OPEN_PARTS)
    def opened(index: int) -> Source:
        return replace(parts[index])  # what a copy has read is let go with it

    def runs(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        owners = np.searchsorted(starts, numbers, "right") - 1
        return ((owner, run - starts[owner]) for owner, run in runs_of(owners, numbers))

    def timing(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([parts[owner].metadata.timing_of(run) for owner, run in runs(numbers)])

    missing = np.concatenate([part.numbers().ravel() == MISSING for part in parts])
    return listed(
        name,
        list(dict.fromkeys(file for part in parts for file in part.files)),
        int(starts[-1]),
        first.image_shape,
        lambda numbers: (image for owner, run in runs(numbers) for image in opened(owner).images(run)),
        missing=missing if missing.any() else None,
        metadata=replace(middle.metadata, timing=timing),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def stacked(name: str, parts: Sequence[Source], coordinates: Sequence[Coordinate]) -> Source:
    """`coordinates` say where each part lies. The parts keep their own axes, if they all have the same."""
    counts = [part.image_count for part in parts]
    outer = [each._replace(indices=each.indices.repeat(counts)) for each in coordinates]
    whole, taken = chained(name, parts), {each.axis for each in outer if each.indices.any()}
    if len({part.outer_axes for part in parts}) > 1:
        return by_coordinates(whole, [*outer, Coordinate("I", np.concatenate([np.arange(n) for n in counts]))])
    axes = parts[0].outer_axes
    indices = np.hstack([np.indices(part.outer_shape).reshape(len(axes), part.image_count) for part in parts])
    own = [Coordinate("I" if axis in taken else axis, each) for axis, each in zip(axes, indices, strict=True)]
    step_s = None if "T" in taken else whole.metadata.step_s
    return by_coordinates(replace(whole, metadata=replace(whole.metadata, step_s=step_s)), [*outer, *own])


def commonest(parts: Iterable[Part], kind: Callable[[Part], tuple], count: Callable[[Part], int]) -> list[Part]:
    """Those of the kind that has the most images and, of two such, the larger ones: the rest are previews.
    A kind starts with its images' rows and columns."""
    kinds = defaultdict(list)
    for part in parts:
        kinds[kind(part)].append(part)
    if not kinds:
        raise EOFError("it holds no image")
    return kinds[max(kinds, key=lambda each: (sum(map(count, kinds[each])), math.prod(each[:2])))]


def runs_of(keys: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key, with the values that come in a row with it."""
    starts = np.flatnonzero(np.diff(keys)) + 1
    return zip(keys[[0, *starts]].tolist(), np.split(values, starts), strict=True)


def _gathered(source: Source) -> Stack:
    # Only a single file's size bounds what it may claim to hold.
    images, holder = source.images(), source.files[0].parent if source.files[1:] else Path(source.name)
    first = next(images)

    def checked(image: np.ndarray) -> np.ndarray:
        if (image.shape, image.dtype.name) != (source.image_shape, first.dtype.name):
            raise InputError(
                f"{source.name}: holds images of {image.dtype.name} and size {image.shape}, and others of "
                f"{first.dtype.name} and size {source.image_shape}; save all frames alike"
            )
        return image

    return gather(holder, source.shape, first.dtype.newbyteorder("="), map(checked, chain([first], images)))
