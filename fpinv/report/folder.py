"""A result's folder: its images, its records and its picture."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

import PIL.Image

from fpinv.errors import InputError
from fpinv.files import written_together
from fpinv.files.record import Origin, Record
from fpinv.io import setups
from fpinv.io.ome import write_ome_tiff
from fpinv.io.results import RESULT_FILE, write_result
from fpinv.io.zarr_writer import write_ome_zarr
from fpinv.report import images
from fpinv.report.images import Lapse, Outputs
from fpinv.result import Result, StopReason
from fpinv.setup import Setup

SUMMARY_FILE, REPORT_FILE, PICTURE_FILE = "summary.json", "report.png", "colour.png"
RECORD_FILES = (SUMMARY_FILE, RESULT_FILE, REPORT_FILE)
PICTURE_SIDE = 4096


def file_names(setup: Setup, outputs: Outputs) -> list[str]:
    """Those that are known before the solve."""
    colours = len(setup.optics.wavelengths_um) if setup.optics else 0
    usual = {images.AMPLITUDE: True, images.PHASE: colours, images.COLOUR: colours == 3}
    names = map(outputs.file_name, [*filter(usual.get, usual), *outputs.extras])
    return [*RECORD_FILES, *names, *([PICTURE_FILE] if colours == 3 else [])]


def holds_result(folder: Path) -> bool:
    """An interrupted run of tiles or of times does not count: all its work still waits in its work folder."""
    record, summary = Record(folder), summary_in(folder)
    if any(summary.get(f"{parts}_finished") != summary.get(parts) for parts in ("tiles", "times")):
        return False
    others = sorted(name for name in record.result_names() if ".ome." in name)
    return any(record.origin(name) for name in (*RECORD_FILES, *others))


def holds_finished_result(folder: Path) -> bool:
    return holds_result(folder) and summary_in(folder).get("stop_reason") != StopReason.INTERRUPTED


def recipe_in(folder: Path) -> str | None:
    """That of the result in `folder`, if its files are all there."""
    whole = all((folder / name).exists() for name in RECORD_FILES) and any(folder.glob(f"{images.AMPLITUDE}.ome.*"))
    return origin.recipe if whole and (origin := Record(folder).origin(SUMMARY_FILE)) else None


def summary_in(folder: Path) -> dict[str, Any]:
    """Empty unless it is as fpinv wrote it."""
    return json.loads((folder / SUMMARY_FILE).read_bytes()) if Record(folder).origin(SUMMARY_FILE) else {}


def refuse_result(folder: Path) -> None:
    if holds_result(folder):
        raise InputError(f"{folder}: already holds a result; choose another folder, or pass --overwrite")


def save_result(
    result: Result, folder: Path, overwrite: bool, outputs: Outputs, inputs: Collection[Path] = (), recipe: str = ""
) -> Path:
    from fpinv.report.figure import draw_report  # matplotlib is slow to import

    with result_written(result, result.summary, folder, overwrite, inputs, recipe) as scratch:
        write_images(result, scratch, outputs)
        draw_report(result, scratch / REPORT_FILE)
    return folder


@contextmanager
def result_written(
    result: Result, summary: Mapping[str, Any], folder: Path, overwrite: bool, inputs: Collection[Path], recipe: str
) -> Iterator[Path]:
    """Yield a scratch folder that holds the records, for the images and the pictures to join them."""
    # An unfinished result's setup is nobody's, or it would change the solve that is to be resumed.
    unfinished = summary["stop_reason"] == StopReason.INTERRUPTED
    origin = Origin("", recipe) if unfinished else Origin.of(Path(summary["name"]), folder, recipe)
    with written_together(folder, Record(folder).result_names(), inputs, origin) as scratch:
        if not overwrite:
            refuse_result(folder)
        setup_file = scratch / _setup_name(Record(folder), inputs)
        setups.write_setup(result.corrected_setup, setup_file, folder)
        setup_text = setup_file.read_text("utf-8") if setup_file.name == setups.FILE_NAME else ""
        write_result(result, scratch / RESULT_FILE, setup_text)
        (scratch / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")
        yield scratch


def write_images(result: Result, folder: Path, outputs: Outputs, lapse: Lapse | None = None) -> None:
    for image in images.images_of(result, outputs, lapse):
        (write_ome_zarr if outputs.zarr else write_ome_tiff)(folder / outputs.file_name(image.name), image)
    if images.is_colour_slide(result):
        picture = images.picture_of(result, images.glass(result)).whole(images.shrinking(result, PICTURE_SIDE))
        PIL.Image.fromarray(picture).save(folder / PICTURE_FILE, compress_level=3)


def _setup_name(record: Record, inputs: Collection[Path]) -> str:
    """The first that is free, or is the earlier result's and was neither edited nor used."""
    names = chain([setups.FILE_NAME, "setup-corrected.toml"], (f"setup-corrected-{n}.toml" for n in count(2)))
    return next(
        name
        for name in names
        if not os.path.lexists(record.folder / name) or (record.origin(name) and not record.obstacle(name, inputs))
    )
