"""`fpinv init`: a commented `setup.toml` with what the files reveal, and marks on what they do not."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError
from fpinv.files import check_access, printable, replacing
from fpinv.io.axes import described
from fpinv.io.captures import open_frames
from fpinv.io.metadata import EXPOSURE_MS
from fpinv.io.setups import FILE_NAME, UNFILLED
from fpinv.io.splitting import fits_setup, split
from fpinv.io.stated import PLACEHOLDER_UM, Stated, with_pixel_size
from fpinv.io.surveying import Survey, survey
from fpinv.io.zarr_reader import is_zarr
from fpinv.series import extent
from fpinv.setup import MAX_FRAMES, Setup

KEY_WIDTH, LONGEST_VALUE = 28, 60
MEANINGS = {
    "wavelength_nm": "the LEDs' colour; [red, green, blue] for three",
    "na": "the objective's numerical aperture",
    "magnification": "from the sample to the camera",
    "pixel_um": "a pixel's width on the camera, after any binning",
    "height_mm": "from the LEDs to the sample",
    "pitch_mm": "from one LED to the next",
}
ORDERS = {
    "rows": 'by the brightness; "columns" and "snake" look the same, and `fpinv inspect` tells them apart',
    "spiral": "by the brightness",
    None: '"rows", "columns", "snake" or "spiral"',
}


def write_first_setup(data: Path, path: Path | None = None) -> Path:
    """By default, where `load` will find it. It never takes another file's place."""
    path = path or (data if data.is_dir() and not is_zarr(data) else data.parent) / FILE_NAME
    path = path / FILE_NAME if path.is_dir() else path
    if os.path.lexists(path):
        raise InputError(f"{path}: exists already, and is kept; edit it, or name another file with -o")
    found = survey(open_frames(data, Stated.of({}, None, "")))
    if not 1 < found.frames <= MAX_FRAMES:
        raise InputError(
            f"{found.source.name}: seems to hold {found.frames} frame(s) for a capture; give 2 to {MAX_FRAMES}"
        )
    text = "\n".join(_lines(found)) + "\n"
    check_access(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")
    return path


def _lines(found: Survey) -> Iterator[str]:
    source = found.source
    yield _comment(f"The setup of {Path(source.name).name}, whose shape is {described(source)}.")
    yield f'# Replace each "{UNFILLED}" with its value, without the quotes round a number. Then run `fpinv inspect`.'
    yield from map(_comment, source.notes)
    for name, own in (("frames", _frames), ("optics", _optics), ("leds", _leds)):
        yield f"\n[{name}]"
        carried = {key: value for key, value in source.tables.get(name, {}).items() if value is not None}
        # Stated, these would also hold for the files beside it, which carry their own.
        yield from (_line(key, value, "the file says so itself", stated=False) for key, value in carried.items())
        yield from own(found, carried)


def _frames(found: Survey, carried: Mapping[str, Any]) -> Iterator[str]:
    source, setup = found.source, _stand_in(found)
    if "values" not in carried:
        yield _line("values", "intensity", 'assumed, as cameras count so; "amplitude" if square roots were stored')
    if found.runs == 3 and not _has_colours(found):
        yield _line("axes", [UNFILLED, "led"], 'the LEDs come three times over: "colour", "time" or "position"')
    elif found.runs > 1:
        yield _line("axes", ["time", "led"], f'the LEDs come {found.runs} times over; or is it "position"?')
    elif not fits_setup(source, setup):
        outer = [length for length in source.outer_shape if length > 1]
        names = ["led" if length == found.frames else UNFILLED for length in outer]
        yield _line("axes", names, f'for the axes of {outer}: "time", "position", "colour" or "led"')
    elif parts := split(source, setup):
        times = max(parts.whole_times()[0])
        yield f"# It is a series of {extent(times, len(parts.numbers))}."
        if times > 1:
            step_s = parts.clock(0, times)[0]
            yield _line(
                "time_step_s", step_s or 60, "read from the files" if step_s else "if you know it", stated=False
            )
        source = parts.part(*parts.fullest)
    exposures = source.metadata.timing_of(np.arange(min(source.image_count, 3 * found.frames)))[:, EXPOSURE_MS]
    if len(known := exposures[exposures > 0]):
        span = f"{known.min():g} to {known.max():g}" if np.ptp(known) else f"all {known[0]:g}"
        yield f"# The exposures ({span} ms) are read from the files, unless exposures_ms lists them."


def _optics(found: Survey, carried: Mapping[str, Any]) -> Iterator[str]:
    metadata = found.source.metadata
    known = dict(metadata.optics)
    if metadata.pixel_um != PLACEHOLDER_UM:
        known = with_pixel_size(known, metadata)
    wavelengths, colours = known.pop("wavelength_nm", []), 3 if _has_colours(found) else 1
    if len(wavelengths) == colours:
        known["wavelength_nm"] = wavelengths if colours == 3 else wavelengths[0]
    for key in ("wavelength_nm", "na", "magnification", "pixel_um"):
        if key in carried:
            continue
        if key not in known:
            yield _line(key, [UNFILLED] * 3 if key == "wavelength_nm" and colours == 3 else UNFILLED, MEANINGS[key])
        elif key == "magnification" and key not in metadata.optics:
            yield _line(key, known[key], "leave it at 1, as the files give pixel_um at the sample")
        else:
            yield _line(key, known[key], "from the files' metadata")


def _leds(found: Survey, carried: Mapping[str, Any]) -> Iterator[str]:
    if carried:
        return
    yield from (_line(key, UNFILLED, MEANINGS[key]) for key in ("height_mm", "pitch_mm"))
    if (
        (cells := found.source.metadata.cells)
        and len(cells.indices) == found.frames
        and (cells.worded or not found.grid)
    ):
        (top, left), (bottom, right) = cells.indices.min(0), cells.indices.max(0)
        yield f"# The frames' names place the LEDs: rows {top} to {bottom}, and columns {left} to {right}."
    elif found.grid:
        yield _line("grid", found.grid, f"[rows, columns], for the {found.frames} frames")
        yield _line("order", found.order or UNFILLED, ORDERS[found.order])
    else:
        yield _line("grid", [UNFILLED] * 2, f"[rows, columns], for the {found.frames} frames")
        yield _line("order", UNFILLED, ORDERS[None])
        yield "# For LEDs that are no full grid, give positions_mm = [[x, y], ...] in place of the last three keys."
        yield "# For several LEDs in a frame, add patterns = [[LED, ...], ...]."


def _has_colours(found: Survey) -> bool:
    return (3, "C") in zip(found.source.shape, found.source.axes, strict=True)


def _stand_in(found: Survey) -> Setup:
    """A setup that has the right number of frames, by which to try the axes."""
    optics = {"wavelength_nm": 530, "na": 0.1, "magnification": 1, "pixel_um": 1}
    return Setup.of({"frames": {"values": "intensity"}, "optics": optics, "leds": {"sines": [[0, 0]] * found.frames}})


def _line(key: str, value: Any, remark: str, stated: bool = True) -> str:
    text = json.dumps(float(f"{value:.8g}") if isinstance(value, float) else value)  # which is TOML too
    if stated:
        return f"{key} = {text}".ljust(KEY_WIDTH) + f"  # {remark}"
    text = text if len(text) < LONGEST_VALUE else f"{text[:LONGEST_VALUE]} ..."
    return _comment(f"{key} = {text}").ljust(KEY_WIDTH) + f"  # {remark}"


def _comment(text: str) -> str:
    """A file's name may hold a line break."""
    return "# " + "".join(letter if letter.isprintable() else " " for letter in printable(text))
