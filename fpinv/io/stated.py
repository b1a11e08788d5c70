"""The setup of some frames: what the user states, completed by what their files carry."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError
from fpinv.files.record import Record
from fpinv.io.metadata import Cells, Metadata
from fpinv.io.setups import FILE_NAME, SetupLike, read_tables, source_of
from fpinv.io.source import Source
from fpinv.io.splitting import fits_setup
from fpinv.setup import Frames, Setup

PLACEHOLDER_UM = 1.0  # what a microscope that was never calibrated gives as its pixel size
DISAGREEING = 0.05


@dataclass(frozen=True)
class Stated:
    """What the user says of the setup, which may be part of it or nothing."""

    setup: SetupLike | None
    tables: dict[str, Any]
    if_lacking: str

    @classmethod
    def of(cls, setup: SetupLike | None, data: Path | None, name: str) -> "Stated":
        """Unasked, a result's setup serves only the frames that it came from, and only if they have no other."""
        if_lacking = f"{name}: no {FILE_NAME} found in or beside it; start one with `fpinv init`, or give --setup"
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
        """If it states only one."""
        wavelength = _table(self.tables, "optics").get("wavelength_nm")
        return wavelength if isinstance(wavelength, int | float) else None

    @property
    def lists_wavelengths(self) -> bool:
        return isinstance(_table(self.tables, "optics").get("wavelength_nm"), list)

    def completed_by(self, source: Source) -> tuple[Setup, tuple[str, ...]]:
        """With notes on what was assumed."""
        carried = {} if "cameras" in self.tables else source.tables
        if self.setup is None and not carried:
            raise InputError(self.if_lacking)
        merged = {**carried, **self.tables}
        for name, table in carried.items():
            own = self.tables.get(name)
            if not isinstance(own, dict) or (name == "leds" and {"grid", "positions_mm", "sines"} & own.keys()):
                continue
            merged[name] = {**table, **({"dark_file": None} if "dark_counts" in own else {}), **own}
        stated_optics, stated_leds = _table(merged, "optics"), _table(merged, "leds")
        if stated_optics:
            merged["optics"] = with_pixel_size(stated_optics, source.metadata)
        if stated_leds and source.metadata.cells:
            merged["leds"] = _with_places(stated_leds, source.metadata.cells)
        setup = Setup.of(merged, source.name if self.setup is None else source_of(self.setup))
        return setup, tuple(_doubts(setup, stated_optics, stated_leds, source.metadata))

    def fits(self, source: Source) -> bool:
        with suppress(InputError):
            return fits_setup(source, self.completed_by(source)[0])
        return False


def with_pixel_size(optics: Mapping[str, Any], metadata: Metadata) -> dict[str, Any]:
    """Metadata gives the size at the sample, which is all that matters of `pixel_um` and `magnification`."""
    optics, at_sample = dict(optics), metadata.pixel_um
    if at_sample and "pixel_um" not in optics:
        magnification = optics.setdefault("magnification", metadata.optics.get("magnification", 1))
        optics["pixel_um"] = at_sample * (magnification if isinstance(magnification, int | float) else 1)
    elif at_sample and isinstance(optics["pixel_um"], int | float):
        optics.setdefault("magnification", optics["pixel_um"] / at_sample)
    return optics


def _with_places(leds: Mapping[str, Any], cells: Cells) -> dict[str, Any]:
    """Names that count from a corner have the axis in their middle; those with signs have it at zero."""
    leds, pitch, grid = dict(leds), leds.get("pitch_mm"), leds.get("grid")
    low, high = cells.indices.min(0), cells.indices.max(0)
    span = (high - low + 1).tolist()
    if {"positions_mm", "sines", "patterns", "order"} & leds.keys() or not isinstance(pitch, int | float):
        return leds
    if grid is not None and not (cells.worded and np.array_equal(grid, span)):
        return leds
    places = cells.indices - (0 if low.min() < 0 and grid is None else (low + high) / 2)
    in_rows = np.prod(span) == len(places) and np.array_equal(np.unique(places, axis=0), places)
    if in_rows and not places.mean(0).any():
        return leds | {"grid": span}
    return leds | {"grid": None, "pitch_mm": None, "positions_mm": (pitch * places[:, ::-1]).tolist()}


def _doubts(setup: Setup, optics: Mapping[str, Any], leds: Mapping[str, Any], metadata: Metadata) -> Iterator[str]:
    """`optics` and `leds` are the tables before the metadata completed them."""
    if setup.optics and (at_sample := metadata.pixel_um):
        stated, used = {"pixel_um", "magnification"} <= optics.keys(), setup.optics.sample_pixel_um
        if not stated and at_sample == PLACEHOLDER_UM:
            yield "the files' pixel size is 1 um, as when it was never set; state optics.pixel_um and magnification"
        if at_sample != PLACEHOLDER_UM and abs(used / at_sample - 1) > DISAGREEING:
            yield f"the files' pixel size at the sample is {at_sample:.4g} um, but the setup's {used:.4g} um was used"
    if setup.leds and (cells := metadata.cells) and not {"positions_mm", "sines"} & leds.keys():
        if "grid" not in leds and not cells.worded:
            yield "the two numbers in the frames' names were taken as an LED's row and its column"
        if "grid" in leds and setup.leds.grid is None and len(cells.indices) < np.prod(leds["grid"]):
            yield f"by their names, the frames are of only {len(cells.indices)} of the grid's LEDs"


def _table(tables: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return table if isinstance(table := tables.get(name), Mapping) else {}


def _folders_round(data: Path) -> list[Path]:
    """Those that may hold its setup, the nearest first. A linked folder has two parents."""
    if not data.is_dir():
        return [data.parent]
    return [data, *([data.parent] if data.is_symlink() else []), data.resolve().parent]
