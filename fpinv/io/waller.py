"""The JSON file that the Waller lab's Python tools save beside a TIFF stack."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError, reading
from fpinv.io.source import Source, microscope_tables

STATES = "frame_state_list"
DARK_FILE = "dark_current.tif"
COLOURS = "rgbw"

Lighting = dict[int, dict[str, float]]  # one frame's: each lit LED's level in each of its colours


def with_sidecar(source: Source) -> Source:
    """With the geometry of the JSON file of its name or, failing that, of one that lists as many frames."""
    stack = source.files[0]
    if source.image_count < 2:
        return source
    for path in sorted(stack.parent.glob("[!.]*.json"), key=lambda path: (path.stem != stack.stem, path)):
        text = b""
        with suppress(OSError):
            text = path.read_bytes()
        if STATES.encode() in text:
            with reading(path, "the Waller lab's JSON"):
                record = json.loads(text)
                if path.stem == stack.stem or len(record[STATES]) == source.image_count:
                    return _described(source, record, path)
    return source


def _described(source: Source, record: dict[str, Any], path: Path) -> Source:
    def value(keys: str) -> Any:
        found = record.get("metadata")
        for key in keys.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def wavelength_nm(colour: str) -> float | None:
        length = value(f"illumination.spectrum.center_{colour}_um") or value(f"illumination.spectrum.center.{colour}")
        return length and 1e3 * float(length)

    sines = value("illumination.state_list.calibrated") or value("illumination.state_list.design")
    frames = [_lighting(state) for state in record[STATES]]
    if not sines or not any(frames):
        return source
    frames, colours, notes = _one_run(frames, path)
    lengths = [wavelength_nm(colour) for colour in colours]
    magnification = value("objective.mag")
    tables = microscope_tables(
        "intensity",
        _leds(frames, sines, colours[0]),
        wavelength_nm=None if None in lengths else lengths if len(lengths) > 1 else lengths[0],
        na=value("objective.na"),
        magnification=magnification and float(magnification) * float(value("system.mag") or 1),
        pixel_um=value("camera.pixel_size_um"),
    )
    tables["frames"]["skip"] = [number for number, lighting in enumerate(frames) if not lighting]
    if (dark := path.with_name(DARK_FILE)).is_file():
        tables["frames"]["dark_file"] = str(dark.resolve())
    if value("camera.is_color") and "S" not in source.axes:
        notes += (f"{path.name} names a colour camera but not its pattern; state frames.bayer",)
    return replace(source, files=(*source.files, path), tables=tables, notes=notes)


def _lighting(state: dict[str, Any]) -> Lighting:
    illumination = state.get("illumination") or {}
    lit: Lighting = {}
    for step in illumination.get("sequence") or illumination.get("states") or []:
        for led in step:
            for colour, level in led["value"].items():
                if colour in COLOURS and float(level):
                    levels = lit.setdefault(int(led["index"]), {})
                    levels[colour] = levels.get(colour, 0) + float(level)
    return lit


def _one_run(frames: list[Lighting], path: Path) -> tuple[list[Lighting], str, tuple[str, ...]]:
    """The frames of the first colour, the colours in their order, and what was assumed."""
    used = ["".join(colour for colour in COLOURS if any(colour in led for led in lit.values())) for lit in frames]
    if len(kinds := set(used) - {""}) == 1:
        (colours,) = kinds
        if len(colours) == 1:
            return frames, colours, ()
        colour = "g" if "g" in colours else colours[0]
        return frames, colour, (f"{path.name} lights {colours} at once, which was taken as {colour} alone",)
    third = len(frames) // 3
    lit = [set(lighting) for lighting in frames]
    if used != ["r"] * third + ["g"] * third + ["b"] * third or lit != lit[:third] * 3:
        raise InputError(f"{path}: mixes colours from frame to frame; save a run for each, in the order r, g, b")
    return frames[:third], "rgb", ()


def _leds(frames: list[Lighting], sines: list[list[float]], colour: str) -> dict[str, Any]:
    """An LED that is lit at two levels counts as two. A frame with none gets the first, and is skipped."""
    lit = [[(led, levels[colour]) for led, levels in lighting.items() if colour in levels] for lighting in frames]
    numbers = {led: number for number, led in enumerate(dict.fromkeys(led for leds in lit for led in leds))}
    table: dict[str, Any] = {"sines": [sines[index][:2] for index, _ in numbers]}
    if (patterns := [[numbers[led] for led in leds] or [0] for leds in lit]) != [[n] for n in range(len(numbers))]:
        table["patterns"] = patterns
    if np.ptp(levels := np.array([level for _, level in numbers], float)):
        table["brightness"] = (levels / levels.max()).tolist()
    return table
