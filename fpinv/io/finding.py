"""Which of a folder's files are the frames: the one stack or series that holds as many as the setup describes."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fpinv.errors import InputError
from fpinv.io.colours import by_colour
from fpinv.io.formats import STACK_SUFFIXES, SUFFIXES, open_alone, open_series
from fpinv.io.images import IMAGE_SUFFIXES, listed_files
from fpinv.io.joining import in_colour
from fpinv.io.names import in_series, natural_order
from fpinv.io.source import Source

PREFERRED_STEM = "frames"
DOMINANT_SHARE = 0.8  # beside a series with more of the images than this, the others are strays

Opener = Callable[[Path], Source]


@dataclass(frozen=True)
class Search:
    open_file: Opener
    fits: Callable[[Source], bool]
    in_colour: bool  # whether files that are named for three colours may be joined


@dataclass(frozen=True)
class _Candidate:
    files: Sequence[Path]
    open: Callable[[], Source]
    image_count: int = 0

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def open_named(folder: Path, patterns: Sequence[str], ignored: Collection[Path], search: Search) -> Source:
    """The files that `frames.files` names: pattern by pattern, and each pattern's in natural order."""
    files: list[Path] = []
    for pattern in patterns:
        literal = (folder / pattern).exists()
        named = {folder / name for name in ([pattern] if literal else glob.glob(pattern, root_dir=folder))}  # noqa: PTH207
        usable = {file for parent in {file.parent for file in named} for file in _usable(parent, ignored)}
        if not named & usable:
            raise InputError(f"{folder}: holds no frames named {pattern!r}; correct frames.files")
        files += natural_order(list(named & usable))

    def opened(files: list[Path]) -> Source:
        first = search.open_file(files[0])
        return first if set(files) <= {files[0], *first.files} else open_series(files)

    files = list(dict.fromkeys(files))
    groups = _by_colour(folder, files) if search.in_colour else None
    if groups and sum(map(len, groups)) == len(files):
        return in_colour([opened(group) for group in groups])
    return opened(files)


def find_frames(folder: Path, ignored: Collection[Path], search: Search) -> Source:
    """Among its files or, if it has none, among those of the folders in it."""
    files = _usable(folder, ignored)
    below = [file for each in _folders_in(folder) for file in _usable(each, ignored)] if not files else []
    files = files or natural_order(below)
    if not search.in_colour or not (groups := _by_colour(folder, files)):
        return _among(folder, files, search)
    try:
        colours = in_colour([_among(folder, group, search) for group in groups])
    except InputError:
        if other := _fitting(folder, files, search):
            return other
        raise
    return colours if search.fits(colours) else _fitting(folder, files, search) or colours


def _by_colour(folder: Path, files: list[Path]) -> list[list[Path]] | None:
    groups = by_colour([os.path.relpath(file.with_suffix(""), folder) for file in files])
    return [[files[index] for index in group] for group in groups] if groups else None


def _fitting(folder: Path, files: list[Path], search: Search) -> Source | None:
    with suppress(InputError):
        if search.fits(source := _among(folder, files, search)):
            return source
    return None


def _among(folder: Path, files: list[Path], search: Search) -> Source:
    """If nothing fits, the largest, so that its fault is what gets named."""
    found: list[Source] = []
    misfits: list[_Candidate] = []
    linked: list[set[Path]] = []
    for series in sorted(in_series(files), key=lambda series: series[0].stem != PREFERRED_STEM):
        fitting: list[Source] = []
        for candidate in _candidates(series, search.open_file):
            if any(each.issuperset(candidate.files) for each in linked):
                continue
            try:
                source = candidate.open()
            except InputError:
                misfits.append(replace(candidate, files=series, image_count=len(series)))
                continue
            if len(source.files) > len(candidate.files):
                linked.append(set(source.files))
            if not search.fits(source):
                misfits.append(_Candidate(source.files, candidate.open, source.image_count))
            else:  # stacks that fit together, as times or colours do, are not each a set of their own
                fitting = [source] if len(candidate.files) > 1 else [*fitting, source][:2]
        if len(found := found + fitting) > 1:
            both = " and ".join(each.name.removeprefix(f"{folder}{os.sep}") for each in found[:2])
            times = ', or state frames.axes = ["time", "led"] if they are times' if len(fitting) > 1 else ""
            raise InputError(f"{folder}: holds two sets of frames, {both}; say which with frames.files{times}")
        if found and series[0].stem == PREFERRED_STEM:
            return found[0]
    if found:
        return _with_doubt(found[0], misfits)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    most = max((each.image_count for each in misfits if each.files[0] in images), default=0)
    largest = max(misfits, key=lambda each: (each.files[0].stem == PREFERRED_STEM, each.size), default=None)
    if images and most <= DOMINANT_SHARE * len(images):
        together = _Candidate(images, partial(open_series, images))
        with suppress(InputError):
            if search.fits(source := together.open()):
                return source
        largest = largest if largest and 2 * largest.size > together.size else together
    if largest is None:
        raise InputError(f"{folder}: holds no images or stacks; give the folder or the file with the frames")
    return largest.open()


def _folders_in(folder: Path) -> list[Path]:
    """But hidden ones, and fpinv's own OME-Zarr."""
    return [each for each in folder.iterdir() if each.is_dir() and each.name[0] != "." and each.suffix != ".zarr"]


def _usable(folder: Path, ignored: Collection[Path]) -> list[Path]:
    files = listed_files(folder, SUFFIXES)
    return [file for file in files if file.resolve() not in ignored] if ignored else files


def _candidates(series: list[Path], open_file: Opener) -> Iterator[_Candidate]:
    """Each file that may be a stack, or the head of linked files; and then all of them together."""
    if series[0].suffix.lower() in STACK_SUFFIXES:
        heads = series[:1]
        with suppress(InputError):
            heads = series if len(series) > 1 and open_alone(series[0]).image_count > 1 else heads
        yield from (_Candidate([file], partial(open_file, file)) for file in heads)
    if len(series) > 1:
        yield _Candidate(series, partial(open_series, series))


def _with_doubt(found: Source, misfits: list[_Candidate]) -> Source:
    """Something larger that does not fit may be the real frames, cut short."""
    size = sum(file.stat().st_size for file in found.files)
    larger = [each for each in misfits if set(each.files).isdisjoint(found.files) and each.size > size]
    if not larger:
        return found
    note = (
        f"{larger[0].files[0].name} was passed over for {found.files[0].name}, which fits the setup; "
        "state frames.files to be sure"
    )
    return replace(found, notes=(*found.notes, note))
