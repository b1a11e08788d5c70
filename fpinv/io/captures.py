"""`fpinv.load`: finding the frames and the setup, and putting them together."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.files import paths_among, printable, written_together
from fpinv.files.record import Record
from fpinv.io.axes import holds_frames, read_frames
from fpinv.io.darks import mean_frame, open_darks
from fpinv.io.finding import find_frames, open_named
from fpinv.io.formats import open_file
from fpinv.io.images import as_array, read_image, read_scene
from fpinv.io.setups import FILE_NAME, SetupLike, read_setup, read_tables, source_of, write_setup
from fpinv.io.source import Source, customary_axes
from fpinv.setup import Frames, Setup

FRAMES_FILE, TRUTH_FILE = "frames.npy", "truth.npy"


def load(data: Any, setup: SetupLike | None = None, truth: Any = None) -> Capture:
    """A capture from a folder, a file, or an array or tensor (frames, rows, columns[, 3]).

    `setup` is a file, a preset's name or a dict of tables. Without it, `setup.toml` is looked for in and beside
    `data`. What it states overrides what the frames' own file carries. `truth` is an image to score against.
    """
    path = Path(data) if isinstance(data, str | Path) else None
    if path and not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    name = printable(path or "frames")
    stated = _Stated.of(setup, path, name)
    if path:
        source = _open(path, stated, truth)
    else:
        array = as_array(data)
        source = Source(name, (), array.shape, customary_axes(array.shape), lambda: array)
    full = stated.completed_by(source)
    frames = read_frames(source, full)
    scene = None if truth is None else read_scene(truth)
    simulated = source.files and source.files[0].name == FRAMES_FILE
    if truth is None and simulated and (beside := source.files[0].with_name(TRUTH_FILE)).is_file():
        truth, scene = beside, read_image(beside)
    darks = open_darks(Path(full.frames.dark_file)) if full.frames.dark_file else None
    return Capture(
        frames,
        full,
        name,
        scene,
        mean_frame(darks, frames.shape[1:]) if darks else None,
        tuple(map(printable, source.notes)),
        (*source.files, *(darks.files if darks else ()), *paths_among(stated.setup, truth)),
    )


def save_capture(capture: Capture, folder: Path, overwrite: bool) -> None:
    """As `load` reads it back. A `setup.toml` that already says the same is left as it is."""
    count, *sides = capture.frames.shape
    setup = capture.setup.changed(frames={"files": None, "frame_axis": "first" if count in sides else None})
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


@dataclass(frozen=True)
class _Stated:
    """What the user says of the setup, which may be part of it or nothing."""

    setup: SetupLike | None
    tables: dict[str, Any]
    if_lacking: str

    @classmethod
    def of(cls, setup: SetupLike | None, data: Path | None, name: str) -> "_Stated":
        """Unasked, a result's setup serves only the frames that it came from, and only if they have no other."""
        if_lacking = f"{name}: no {FILE_NAME} found in or beside it; write one, or give it with --setup"
        if data and setup is None:
            files = [folder / FILE_NAME for folder in _folders_round(data) if (folder / FILE_NAME).is_file()]
            origins = {file: Record(file.parent).origin(file.name) for file in files}
            users = [file for file in files if not origins[file]]
            its_own = [file for file, origin in origins.items() if origin and origin.is_of(data, file.parent)]
            setup = next(iter(users + its_own), None)
            if files:
                if_lacking = f"{name}: {files[0]} belongs to another result; to use it, give it with --setup"
        return cls(setup, {} if setup is None else read_tables(setup), if_lacking)

    @property
    def storage(self) -> Frames:
        """Its `[frames]`, which is needed before the rest can be known."""
        table = self.tables.get("frames", {})
        frames = {"values": "intensity", **table} if isinstance(table, Mapping) else table
        return Frames.of(frames, source_of(self.setup or {}))

    @property
    def wavelength_nm(self) -> float | None:
        optics = self.tables.get("optics")
        wavelength = optics.get("wavelength_nm") if isinstance(optics, Mapping) else None
        return wavelength if isinstance(wavelength, int | float) else None

    def completed_by(self, source: Source) -> Setup:
        carried = {} if "cameras" in self.tables else source.tables
        if self.setup is None and not carried:
            raise InputError(self.if_lacking)
        merged = {**carried, **self.tables}
        for name, table in carried.items():
            own = self.tables.get(name)
            if not isinstance(own, dict) or (name == "leds" and {"grid", "positions_mm", "sines"} & own.keys()):
                continue
            merged[name] = {**table, **({"dark_file": None} if "dark_counts" in own else {}), **own}
        return Setup.of(merged, source.name if self.setup is None else source_of(self.setup))

    def fits(self, source: Source) -> bool:
        with suppress(InputError):
            return holds_frames(source, self.completed_by(source))
        return False


def _folders_round(data: Path) -> list[Path]:
    """Those that may hold its setup, the nearest first. A linked folder has two parents."""
    if not data.is_dir():
        return [data.parent]
    return [data, *([data.parent] if data.is_symlink() else []), data.resolve().parent]


def _open(path: Path, stated: _Stated, truth: Any) -> Source:
    opener = partial(open_file, wavelength_nm=stated.wavelength_nm)
    if not path.is_dir():
        return opener(path)
    storage = stated.storage
    ignored = {file.resolve() for file in paths_among(storage.dark_file, truth)}
    if storage.files:
        return open_named(path, storage.files, ignored, opener)
    return find_frames(path, ignored, opener, stated.fits)
