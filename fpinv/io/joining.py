"""Three files or folders, one for each wavelength, as one source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpinv.errors import InputError
from fpinv.io.arranging import Coordinate, arranged, listed, stacked
from fpinv.io.source import Source

COLOURS = ("red", "green", "blue")


def in_colour(parts: Sequence[Source], red_first: bool = True) -> Source:
    """Unless they are known to come `red_first`, they are in the order of the setup's wavelengths."""
    for part in parts:
        if (part.shape, part.axes) != (parts[0].shape, parts[0].axes):
            shapes = " and ".join(" x ".join(map(str, each.shape)) for each in (part, parts[0]))
            raise InputError(f"{part.name} and {parts[0].name}: have the shapes {shapes}; save all colours alike")
    if red_first and parts[0].image_shape[2:] == (3,):
        parts = [_one_sample(part, colour) for colour, part in enumerate(parts)]
    name = f"{parts[0].name} with {' and '.join(Path(part.name).name for part in parts[1:])}"
    joined = stacked(name, parts, [Coordinate("C", np.arange(3), COLOURS if red_first else ())])
    wavelengths = [part.tables.get("optics", {}).get("wavelength_nm") for part in parts]
    tables = {name: dict(table) for name, table in parts[1].tables.items()}
    if all(isinstance(each, int | float) for each in wavelengths):
        tables["optics"]["wavelength_nm"] = wavelengths
    notes = joined.notes
    if any(part.tables.get("leds") != parts[1].tables.get("leds") for part in parts):
        notes += (f"each colour's file places the LEDs otherwise; all start from those of {Path(parts[1].name).name}",)
    return replace(joined, tables=tables, notes=notes)


def _one_sample(source: Source, colour: int) -> Source:
    """What a colour camera saw through the filter of the light's own colour."""
    grey = listed(
        source.name,
        source.files,
        source.image_count,
        source.image_shape[:2],
        lambda numbers: (image[..., colour] for image in source.images(numbers)),
        metadata=source.metadata,
        tables=source.tables,
        notes=source.notes,
    )
    return arranged(grey, source.numbers(), source.outer_axes)
