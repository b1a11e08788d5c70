"""A result's folder: its images, its records and its picture."""

import json
import os
from collections.abc import Collection, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError
from fpinv.files import written_together
from fpinv.files.record import Origin, Record
from fpinv.io import setups
from fpinv.io.ome import write_ome, write_z_stack
from fpinv.io.results import RESULT_FILE, write_result
from fpinv.result import Result, StopReason

SUMMARY_FILE, REPORT_FILE = "summary.json", "report.png"
AMPLITUDE_FILE, PHASE_FILE = "amplitude.ome.tif", "phase.ome.tif"
UNWRAPPED_FILE, Z_STACK_FILE = "phase-unwrapped.ome.tif", "z-stack.ome.tif"


def file_names(has_phase: bool, unwrap: bool, refocus: bool) -> list[str]:
    """Those that are known before the solve."""
    extras = {PHASE_FILE: has_phase, UNWRAPPED_FILE: unwrap, Z_STACK_FILE: refocus}
    return [RESULT_FILE, SUMMARY_FILE, REPORT_FILE, AMPLITUDE_FILE, *filter(extras.get, extras)]


def holds_result(folder: Path) -> bool:
    """An interrupted run of tiles does not count: all its work still waits in its tiles."""
    record, summary = Record(folder), _summary(folder)
    if summary.get("tiles_finished") != summary.get("tiles"):
        return False
    return any(record.origin(name) for name in (SUMMARY_FILE, *file_names(True, True, True)))


def holds_finished_result(folder: Path) -> bool:
    return holds_result(folder) and _summary(folder).get("stop_reason") != StopReason.INTERRUPTED


def recipe_in(folder: Path) -> str | None:
    """That of the result in `folder`, if its files are all there."""
    whole = all((folder / name).exists() for name in file_names(False, False, False))
    return origin.recipe if whole and (origin := Record(folder).origin(SUMMARY_FILE)) else None


def refuse_result(folder: Path) -> None:
    if holds_result(folder):
        raise InputError(f"{folder}: already holds a result; choose another folder, or pass --overwrite")


def save_result(
    result: Result,
    folder: Path,
    overwrite: bool,
    unwrap: bool,
    refocus_um: Sequence[float],
    inputs: Collection[Path] = (),
    recipe: str = "",
) -> Path:
    from fpinv.report.figure import draw_report  # matplotlib is slow to import

    field, pixel_um = result.stored_field, result.pixel_um
    # An unfinished result's setup is nobody's, or it would change the solve that is to be resumed.
    unfinished = result.stop_reason == StopReason.INTERRUPTED
    origin = Origin("", recipe) if unfinished else Origin.of(Path(result.run.name), folder, recipe)
    with written_together(folder, Record(folder).result_names(), inputs, origin) as scratch:
        if not overwrite:
            refuse_result(folder)
        write_ome(scratch / AMPLITUDE_FILE, field, np.abs, pixel_um)
        if field.dtype.kind == "c":
            write_ome(scratch / PHASE_FILE, field, np.angle, pixel_um)
        for name, image in result.maps.items():
            write_ome(scratch / f"{name.replace('_', '-')}.ome.tif", image, np.asarray, pixel_um)
        setup_file = scratch / _setup_name(Record(folder), inputs)
        setups.write_setup(result.corrected_setup, setup_file, folder)
        setup_text = setup_file.read_text("utf-8") if setup_file.name == setups.FILE_NAME else ""
        write_result(result, scratch / RESULT_FILE, setup_text)
        (scratch / SUMMARY_FILE).write_text(json.dumps(result.summary, indent=2) + "\n")
        draw_report(result, scratch / REPORT_FILE)
        if unwrap:
            write_ome(scratch / UNWRAPPED_FILE, result.unwrapped_phase(), np.asarray, pixel_um)
        if len(refocus_um):
            write_z_stack(scratch / Z_STACK_FILE, result.refocus(refocus_um), refocus_um, pixel_um)
    return folder


def _setup_name(record: Record, inputs: Collection[Path]) -> str:
    """The first that is free, or is the earlier result's and was neither edited nor used."""
    names = chain([setups.FILE_NAME, "setup-corrected.toml"], (f"setup-corrected-{n}.toml" for n in count(2)))
    return next(
        name
        for name in names
        if not os.path.lexists(record.folder / name) or (record.origin(name) and not record.obstacle(name, inputs))
    )


def _summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / SUMMARY_FILE).read_bytes()) if Record(folder).origin(SUMMARY_FILE) else {}
