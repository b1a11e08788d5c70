"""Which of a folder's files are the frames: the one stack or series that holds as many as the setup describes."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fpinv.errors import InputError
from fpinv.io.formats import STACK_SUFFIXES, SUFFIXES, open_alone, open_series
from fpinv.io.images import IMAGE_SUFFIXES, listed_files
from fpinv.io.names import in_series, natural_order
from fpinv.io.source import Source

PREFERRED_STEM = "frames"
DOMINANT_SHARE = 0.8  # beside a series with more of the images than this, the others are strays

Opener = Callable[[Path], Source]


@dataclass(frozen=True)
class _Candidate:
    files: Sequence[Path]
    open: Callable[[], Source]
    image_count: int = 0

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def open_named(folder: Path, patterns: Sequence[str], ignored: Collection[Path], open_file: Opener) -> Source:
    """The files that `frames.files` names: pattern by pattern, and each pattern's in natural order."""
    files: list[Path] = []
    for pattern in patterns:
        literal = (folder / pattern).is_file()
        named = {folder / name for name in ([pattern] if literal else glob.glob(pattern, root_dir=folder))}  # noqa: PTH207
        usable = {file for parent in {file.parent for file in named} for file in _usable(parent, ignored)}
        if not named & usable:
            raise InputError(f"{folder}: holds no frames named {pattern!r}; correct frames.files")
        files += natural_order(list(named & usable))
    files = list(dict.fromkeys(files))
    return open_series(files) if len(files) > 1 else open_file(files[0])


def find_frames(folder: Path, ignored: Collection[Path], open_file: Opener, fits: Callable[[Source], bool]) -> Source:
    """If nothing fits, the largest, so that its fault is what gets named."""
    files = _usable(folder, ignored)
    found: Source | None = None
    misfits: list[_Candidate] = []
    linked: list[set[Path]] = []
    for series in sorted(in_series(files), key=lambda series: series[0].stem != PREFERRED_STEM):
        for candidate in _candidates(series, open_file):
            if any(each.issuperset(candidate.files) for each in linked):
                continue
            try:
                source = candidate.open()
            except InputError:
                misfits.append(replace(candidate, files=series, image_count=len(series)))
                continue
            if len(source.files) > len(candidate.files):
                linked.append(set(source.files))
            if not fits(source):
                misfits.append(_Candidate(source.files, candidate.open, source.image_count))
            elif found:
                both = " and ".join(each.name.removeprefix(f"{folder}{os.sep}") for each in (found, source))
                raise InputError(f"{folder}: holds two sets of frames, {both}; say which with frames.files")
            elif series[0].stem == PREFERRED_STEM:
                return source
            else:
                found = source
    if found:
        return _with_doubt(found, misfits)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    most = max((each.image_count for each in misfits if each.files[0] in images), default=0)
    largest = max(misfits, key=lambda each: (each.files[0].stem == PREFERRED_STEM, each.size), default=None)
    if images and most <= DOMINANT_SHARE * len(images):
        together = _Candidate(images, partial(open_series, images))
        with suppress(InputError):
            if fits(source := together.open()):
                return source
        largest = largest if largest and 2 * largest.size > together.size else together
    if largest is None:
        raise InputError(f"{folder}: holds no images or stacks; give the folder or the file with the frames")
    return largest.open()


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
