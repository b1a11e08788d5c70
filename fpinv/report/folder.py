"""A result's folder: its images, its records and its picture."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from fpinv.errors import InputError, reading
from fpinv.files import written_together
from fpinv.io import setups
from fpinv.io.ome import write_ome, write_z_stack
from fpinv.io.results import RESULT_FILE, write_result
from fpinv.result import Result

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


def save_result(result: Result, folder: Path, overwrite: bool, unwrap: bool, refocus_um: Sequence[float]) -> Path:
    from fpinv.report.figure import draw_report  # matplotlib is slow to import

    check_folder(folder, overwrite)
    theirs, field, pixel_um = holds_users_setup(folder), result.stored_field, result.pixel_um
    with written_together(folder, replaces=FILES) as scratch:
        write_ome(scratch / "amplitude.ome.tif", field, np.abs, pixel_um)
        if field.dtype.kind == "c":
            write_ome(scratch / "phase.ome.tif", field, np.angle, pixel_um)
        for name, image in result.maps.items():
            write_ome(scratch / f"{name.replace('_', '-')}.ome.tif", image, np.asarray, pixel_um)
        setup_file = scratch / ("setup-corrected.toml" if theirs else setups.FILE_NAME)
        setups.write_setup(result.corrected_setup, setup_file)
        write_result(result, scratch / RESULT_FILE, "" if theirs else setup_file.read_text("utf-8"))
        (scratch / "summary.json").write_text(json.dumps(result.summary, indent=2) + "\n")
        draw_report(result, scratch / "report.png")
        if unwrap:
            write_ome(scratch / "phase-unwrapped.ome.tif", result.unwrapped_phase(), np.asarray, pixel_um)
        if len(refocus_um):
            write_z_stack(scratch / "z-stack.ome.tif", result.refocus(refocus_um), refocus_um, pixel_um)
    return folder
