"""A result's folder, and `result.h5`."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io import setups
from fpinv.io.limits import check_size
from fpinv.io.ome import STRIP
from fpinv.setup import Setup
from fpinv.solution import Calibrated, Solution

VERSION = 1
RESULT_FILE = "result.h5"
# Those that describe one result, and so must not outlive it.
FILES = (
    RESULT_FILE,
    "summary.json",
    "report.png",
    "amplitude.ome.tif",
    "phase.ome.tif",
    "phase-unwrapped.ome.tif",
    "z-stack.ome.tif",
)


def holds_result(folder: Path) -> bool:
    """An interrupted run of tiles does not count: running it again is how it is finished."""
    if not any((folder / name).exists() for name in FILES):
        return False
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        return summary["tiles_finished"] == summary["tiles"]
    except (OSError, ValueError, LookupError, TypeError):
        return True


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse, before any work, a folder that cannot or should not be written."""
    if not overwrite and holds_result(folder):
        raise InputError(f"{folder}: already holds a result; choose another folder, or pass --overwrite")
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{folder}: cannot be written, as {existing} is a file or is read-only; choose another folder")


def holds_users_setup(folder: Path) -> bool:
    """Whether `folder` has a `setup.toml` other than the one that its result was saved with."""
    setup = folder / setups.FILE_NAME
    if not setup.exists() or not h5py.is_hdf5(folder / RESULT_FILE):
        return setup.exists()
    with reading(folder / RESULT_FILE, "a result"), h5py.File(folder / RESULT_FILE) as file:
        return setup.read_bytes() != file.attrs.get("setup_file", "").encode()


def write_solution(result: Solution, path: Path, setup_file: str) -> None:
    """`setup_file` is the text of the `setup.toml` that is saved beside it, if one is."""
    with h5py.File(path, "w") as file:
        file.attrs.update(
            format="fpinv result", version=VERSION, seed=result.options.get("seed", 0), setup_file=setup_file
        )
        _write_fields(file, result, skip=("stored_field", "microscopes"))
        field: Stack = result.stored_field
        stored = file.create_dataset("field", field.shape, field.dtype)
        for top in range(0, field.shape[0], STRIP):
            stored[top : top + STRIP] = field[top : top + STRIP]
        for index, microscope in enumerate(result.microscopes):
            _write_fields(file.create_group(f"microscopes/{index}"), microscope)
        if result.microscopes:
            file.update(pupil=result.pupil, leds=result.leds)


def _write_fields(group: h5py.Group, record: Any, skip: tuple[str, ...] = ()) -> None:
    """Arrays become data sets, and the rest JSON text."""
    for name in (each.name for each in fields(record) if each.name not in skip):
        value = getattr(record, name)
        if value is not None:
            group[name] = (
                value
                if isinstance(value, np.ndarray)
                else json.dumps(value.tables() if isinstance(value, Setup) else value)
            )


def _read_fields(group: h5py.Group, kind: type, path: Path, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    values = {
        each.name: _read(group[each.name], path) if each.name in group else None
        for each in fields(kind)
        if each.name not in skip
    }
    return values | {"setup": Setup.of(values["setup"] or {}, path)}


def _read(stored: h5py.Dataset, path: Path) -> Any:
    check_size(path, stored.shape, stored.dtype)
    return stored[...] if stored.shape else json.loads(stored[()])


def read_solution(path: Path) -> Solution:
    """From `result.h5`, or the folder that holds it."""
    path = path / RESULT_FILE if path.is_dir() else path
    with reading(path, "a result"), h5py.File(path) as file:
        if file.attrs.get("format") != "fpinv result":
            raise InputError(f"{path}: is not a result; give the {RESULT_FILE} that `fpinv solve` wrote")
        if file.attrs["version"] > VERSION:
            raise InputError(f"{path}: written by a newer fpinv (format {file.attrs['version']}); upgrade fpinv")
        microscopes = tuple(
            Calibrated(**_read_fields(group, Calibrated, path)) for group in file.get("microscopes", {}).values()
        )
        return Solution(
            _read(file["field"], path),
            **_read_fields(file, Solution, path, ("stored_field", "microscopes")),
            microscopes=microscopes,
        )
