"""Reading and writing `setup.toml`, and the presets."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fpinv.errors import InputError
from fpinv.files import printable
from fpinv.files.unrecorded import SETUP_HEADER
from fpinv.setup import Setup

FILE_NAME = "setup.toml"
UNFILLED = "FILL IN"  # what `fpinv init` writes for a value that the files do not reveal

PRESETS: dict[str, dict[str, Any]] = {
    "standard": {"frames": {"values": "amplitude"}, "cameras": {"grid": [9, 9], "aperture_px": 72.75, "overlap": 0.72}},
    "faces": {"frames": {"values": "amplitude"}, "cameras": {"grid": [9, 9], "aperture_px": 18.8, "overlap": 0.702}},
    "microscope": {
        "frames": {"values": "intensity"},
        "optics": {"wavelength_nm": 530, "na": 0.055, "magnification": 2, "pixel_um": 6.5},
        "leds": {"height_mm": 200, "grid": [15, 15], "pitch_mm": 6},
    },
}

SetupLike = Setup | Mapping[str, Any] | str | Path


def read_tables(setup: SetupLike) -> dict[str, Any]:
    """A setup's tables, not yet validated, from a file, a preset's name, tables or a `Setup`."""
    if isinstance(setup, Setup):
        return setup.tables()
    if isinstance(setup, Mapping):
        return dict(setup)
    path = Path(setup)
    if not path.is_file():
        if str(setup) in PRESETS:
            return PRESETS[str(setup)]
        raise InputError(f"{path}: no such setup file; check the path, or name a preset: {', '.join(PRESETS)}")
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path}: is not valid TOML ({error}); write lines like na = 0.1 or order = "rows"') from error
    if unfilled := unfilled_keys(tables):
        raise InputError(f'{path}: replace "{UNFILLED}" with the value of {", ".join(unfilled)}')
    if isinstance(frames := tables.get("frames"), dict) and isinstance(frames.get("dark_file"), str):
        frames["dark_file"] = str((path.parent / frames["dark_file"]).resolve())
    return tables


def unfilled_keys(tables: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}.{key}"
        for name, table in tables.items()
        for key, value in (table.items() if isinstance(table, dict) else ())
        if UNFILLED in (value if isinstance(value, list) else [value])
    ]


def source_of(setup: SetupLike) -> object:
    """How a message names it."""
    return setup if isinstance(setup, str | Path) else "setup"


def read_setup(setup: SetupLike) -> Setup:
    return Setup.of(read_tables(setup), source_of(setup))


def write_setup(setup: Setup, path: Path, home: Path | None = None) -> None:
    """`home` is the folder that the file is bound for, if it is not there yet."""
    tables = setup.tables()
    if (dark := setup.frames.dark_file) and printable(dark) != dark:  # TOML holds only UTF-8
        tables["frames"]["dark_file"] = printable(os.path.relpath(dark, (home or path.parent).resolve()))
    path.write_text(SETUP_HEADER + tomli_w.dumps(tables, indent=2), "utf-8", newline="\n")
