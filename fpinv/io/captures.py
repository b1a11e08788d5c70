"""`fpinv.load` and `fpinv.load_series`: finding the frames and the setup, and putting them together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.files import paths_among, printable, written_together
from fpinv.files.record import Record
from fpinv.io.axes import check_frame_count, has_colours, read_frames
from fpinv.io.colours import by_colour
from fpinv.io.darks import mean_frame, open_darks
from fpinv.io.finding import Search, find_frames, open_named
from fpinv.io.formats import is_one_data_set, open_file
from fpinv.io.images import as_array, read_image, read_scene
from fpinv.io.joining import in_colour
from fpinv.io.setups import FILE_NAME, SetupLike, read_setup, write_setup
from fpinv.io.source import Source, customary_axes
from fpinv.io.splitting import Split, split
from fpinv.io.stated import Stated
from fpinv.series import Position, Series
from fpinv.setup import Setup

FRAMES_FILE, TRUTH_FILE = "frames.npy", "truth.npy"
SAME_EXPOSURE = 0.01  # a camera rounds what it is asked for


def load(data: Any, setup: SetupLike | None = None, truth: Any = None) -> Capture:
    """A capture from a folder, a file, a list of three of them for three wavelengths, or an array or tensor
    (frames, rows, columns[, 3]).

    `setup` is a file, a preset's name or a dict of tables. Without it, `setup.toml` is looked for in and beside
    `data`. What it states overrides what the frames' own file carries. `truth` is an image to score against.
    """
    series = load_series(data, setup, truth)
    if len(series) > 1:
        raise InputError(
            f"{series.name}: holds {series.extent}; solve it with `fpinv solve` or fpinv.solve_series, or take one "
            "capture with fpinv.load_series(...).capture(time, position)"
        )
    return series.capture()


def load_series(data: Any, setup: SetupLike | None = None, truth: Any = None) -> Series:
    """Like `load`, for what may hold several times or positions, such as an array (time, frames, rows, columns).
    Each capture is read only when it is asked for."""
    name, stated, source = _find(data, setup, truth)
    full, notes = stated.completed_by(source)
    scene = None if truth is None else read_scene(truth)
    simulated = source.files and source.files[0].name == FRAMES_FILE
    if not (parts := split(source, full)):
        check_frame_count(source, full)
    if truth is None and simulated and (beside := source.files[0].with_name(TRUTH_FILE)).is_file() and not parts:
        truth, scene = beside, read_image(beside)
    darks = open_darks(Path(full.frames.dark_file)) if full.frames.dark_file else None
    inputs = (*source.files, *(darks.files if darks else ()), *paths_among(stated.setup, truth))
    reader = _Reader(name, full, scene, darks, (*source.notes, *notes), inputs)
    positions = reader.positions(parts) if parts else [Position("", 1, lambda _: reader.capture(source, name))]
    return Series(name, full, tuple(positions), inputs)


def are_colours(paths: Sequence[Path], setup: SetupLike | None) -> bool:
    """Whether they are one capture: there are three, the setup has three wavelengths, and the first has only one."""
    with suppress(InputError):
        if len(paths) == 3 and (stated := Stated.of(setup, paths[0], "")).lists_wavelengths:
            full = stated.completed_by(source := open_frames(paths[0], stated))[0]
            source = parts.part(*parts.fullest) if (parts := split(source, full)) else source
            return not (full.frames.bayer or has_colours(source, full))
    return False


def open_frames(path: Path, stated: Stated, truth: Any = None) -> Source:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    opener = partial(open_file, wavelength_nm=stated.wavelength_nm)
    if is_one_data_set(path):
        return opener(path)
    storage, search = stated.storage, Search(opener, stated.fits, in_colour=not stated.wavelength_nm)
    ignored = {file.resolve() for file in paths_among(storage.dark_file, truth)}
    return open_named(path, storage.files, ignored, search) if storage.files else find_frames(path, ignored, search)


def _find(data: Any, setup: SetupLike | None, truth: Any) -> tuple[str, Stated, Source]:
    """Its name, what is stated of it, and its frames."""
    paths = paths_among(*data) if isinstance(data, list | tuple) else paths_among(data)
    if not paths:
        array = as_array(data)
        source = Source("frames", (), array.shape, customary_axes(array.shape), lambda: array)
        return source.name, Stated.of(setup, None, source.name), source
    if len(paths) not in (1, 3):
        raise InputError(f"{paths[0]}: is one of {len(paths)} paths; give one, or three for three wavelengths")
    stated = Stated.of(setup, paths[0], printable(paths[0]))
    parts = [open_frames(path, stated, truth) for path in paths]
    if len(parts) == 1:
        return printable(paths[0]), stated, parts[0]
    named = by_colour([str(path.with_suffix("") if path.is_file() else path) for path in paths])
    joined = in_colour([parts[index] for (index,) in named] if named else parts, red_first=bool(named))
    return printable(" + ".join([str(paths[0]), *(path.name for path in paths[1:])])), stated, joined


@dataclass
class _Reader:
    """What all the captures of a series share."""

    name: str
    setup: Setup
    truth: np.ndarray | None
    darks: Source | None
    notes: tuple[str, ...]
    inputs: tuple[Path, ...]
    dark: np.ndarray | None = None

    def positions(self, parts: Split) -> list[Position]:
        counts, notes = parts.whole_times()
        self.notes += (*parts.notes, *notes)
        if self.truth is not None and sum(counts) > 1:
            raise InputError(f"{self.name}: is a series, but a truth is one image; leave it out")

        def read(index: int, label: str, time: int) -> Capture:
            within = [label, f"time {time}" if counts[index] > 1 else ""] if sum(counts) > 1 else []
            return self.capture(parts.part(index, time), ", ".join(filter(None, [self.name, *within])))

        positions = []
        for index, (label, times) in enumerate(zip(parts.position_names(), counts, strict=True)):
            step_s, seconds = parts.clock(index, times)
            if stated := self.setup.frames.time_step_s:
                step_s, seconds = stated, ()
            positions += [Position(label, times, partial(read, index, label), step_s, seconds)] if times else []
        return positions

    def capture(self, source: Source, name: str) -> Capture:
        frames, exposures = read_frames(source, self.setup)
        if self.darks and self.dark is None:
            self.dark = mean_frame(self.darks, frames.shape[1:])
        notes = tuple(map(printable, self.notes))
        return _with_exposures(Capture(frames, self.setup, name, self.truth, self.dark, notes, self.inputs), exposures)


def _with_exposures(capture: Capture, exposures: np.ndarray) -> Capture:
    """`exposures` (frames, 1 or 3) are the metadata's. They count where they differ, and the setup gives none."""
    used = exposures[:, capture.channels] if exposures.shape[1] > 1 else exposures
    known = used[used > 0]
    if capture.setup.frames.exposures_ms or not len(known):
        return capture
    if len(known) < used.size:
        note = "only some frames' exposures are recorded, so all were taken as equal; state frames.exposures_ms"
        return replace(capture, notes=(*capture.notes, note)) if np.ptp(known) else capture
    relative = used / used.min(0)
    if np.allclose(relative, 1, SAME_EXPOSURE):
        return capture
    if not np.allclose(relative, relative[:, :1], SAME_EXPOSURE):
        raise InputError(
            f"{capture.name}: its colours' exposures do not change alike from frame to frame; solve each colour "
            "alone, by stating one wavelength"
        )
    return replace(capture, setup=capture.setup.changed(frames={"exposures_ms": used[:, used.shape[1] // 2].tolist()}))


def save_capture(capture: Capture, folder: Path, overwrite: bool) -> None:
    """As `load` reads it back. A `setup.toml` that already says the same is left as it is."""
    count, *sides = capture.frames.shape
    setup = capture.setup.changed(
        frames={"files": None, "axes": None, "frame_axis": "first" if count in sides else None}
    )
    with written_together(folder, [TRUTH_FILE], capture.inputs) as scratch:
        if not overwrite and any(map(Record(folder).owns, (FRAMES_FILE, FILE_NAME))):
            raise InputError(f"{folder}: already holds a capture; choose another folder, or pass --overwrite")
        np.save(scratch / FRAMES_FILE, capture.frames[...])
        if Record(folder).origin(FILE_NAME) or not _says(folder / FILE_NAME, setup):
            write_setup(setup, scratch / FILE_NAME, folder)
        if capture.truth is not None:
            np.save(scratch / TRUTH_FILE, capture.truth)


def _says(file: Path, setup: Setup) -> bool:
    with suppress(InputError):
        return read_setup(file) == setup
    return False
