"""`result.h5`. Its keys are named here, and nowhere else, so that no record's field can rename one.

Format 2 adds to format 1: `maps`, the verdict, and each microscope's `orientation`, `pupil_terms`, `light` and
`exposures`. Its `background` may have several terms for each frame.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fpinv.calibration import Calibration, Channel
from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io.limits import check_size
from fpinv.io.ome import STRIP
from fpinv.result import Fit, Result, Run, StopReason, Verdict
from fpinv.setup import Setup

VERSION = 2
RESULT_FILE = "result.h5"

# The keys of the file, and the fields that they fill.
RESULT_KEYS = {key: key for key in ("centre_frame", "losses", "frame_residuals", "truth")}
CHANNEL_KEYS = {key: key for key in ("setup", "orientation", "pupil_terms", "light")}
FIT_KEYS = {"rim": "edge"} | {
    key: key for key in ("pupil", "background", "trust", "sines", "surround", "aberration", "tile_pupils", "exposures")
}


@contextmanager
def writing(path: Path, kind: str) -> Iterator[h5py.File]:
    # Through a Python file, as HDF5's own driver crashes when a write fails.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=f"fpinv {kind}", version=VERSION)
        yield file


def check_format(file: h5py.File, path: Path, *kinds: str) -> None:
    if file.attrs.get("format") not in [f"fpinv {kind}" for kind in kinds]:
        raise InputError(f"{path}: is not a {kinds[0]}; give the {kinds[0]}.h5 that fpinv wrote")
    if file.attrs["version"] > VERSION:
        raise InputError(f"{path}: written by a newer fpinv (format {file.attrs['version']}); upgrade fpinv")


def write_calibration(calibration: Calibration, file: h5py.File) -> None:
    _write_keys(file, calibration, {"setup": "stated"})
    for index, channel in enumerate(calibration.channels):
        _write_keys(file.create_group(f"microscopes/{index}"), channel, CHANNEL_KEYS)


def read_calibration(file: h5py.File) -> Calibration:
    found = _read(file, "summary").get("calibration") if "summary" in file else None
    turned = {"orientation": found["orientation"]} if found else {}  # format 1 has it only there
    channels = (Channel(**turned | _read_keys(group, CHANNEL_KEYS)) for group in file.get("microscopes", {}).values())
    return Calibration(_read(file, "setup"), tuple(channels))


def write_result(result: Result, path: Path, setup_file: str) -> None:
    """`setup_file` is the text of the `setup.toml` that is saved beside it, if one is."""
    with writing(path, "result") as file:
        file.attrs.update(seed=result.options.get("seed", 0), setup_file=setup_file)
        _write_keys(file, result, RESULT_KEYS | {key: key for key in ("options", "summary")})
        _write_image(file, "field", result.stored_field)
        for name, image in result.maps.items():
            _write_image(file, f"maps/{name}", image)
        write_calibration(result.calibration, file)
        for index, fit in enumerate(result.fits):
            _write_keys(file[f"microscopes/{index}"], fit, FIT_KEYS)
        if result.fits:
            file.update(pupil=result.pupil, leds=result.leds)


def load_result(path: str | Path) -> Result:
    """Read `result.h5`, or the folder that holds it."""
    path = Path(path, RESULT_FILE) if Path(path).is_dir() else Path(path)
    with reading(path, "a result"), h5py.File(path) as file:
        check_format(file, path, "result")
        return Result(
            stored_field=_read(file, "field"),
            calibration=read_calibration(file),
            fits=tuple(Fit(**_read_keys(group, FIT_KEYS)) for group in file.get("microscopes", {}).values()),
            maps={name: _read(file, f"maps/{name}") for name in file.get("maps", {})},
            **_read_keys(file, RESULT_KEYS),
            **_from_summary(_read(file, "summary"), _read(file, "options")),
        )


def _from_summary(summary: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The fields of which `Result.summary` is a view."""
    take, role = summary.pop, "prior" if "prior" in summary else "method"
    for derived in ("steps", "upsample"):
        take(derived, None)
    return {
        "run": Run(take("name"), role, take(role), take("device"), take("solve_seconds"), options),
        "stop_reason": StopReason(take("stop_reason")),
        "residual": take("residual"),
        "noise_level": take("noise_level"),
        "dark_level": take("dark_level", 0.0),
        "tiles": (take("tiles_finished"), take("tiles")) if "tiles" in summary else None,
        "verdict": Verdict(take("verdict")) if "verdict" in summary else None,
        "notes": tuple(take("notes", ())),
        "findings": summary,
    }


def _write_image(file: h5py.File, key: str, image: Stack) -> None:
    stored = file.create_dataset(key, image.shape, image.dtype)
    for top in range(0, image.shape[0], STRIP):
        stored[top : top + STRIP] = image[top : top + STRIP]


def _write_keys(group: h5py.Group, record: Any, keys: dict[str, str]) -> None:
    """Arrays become data sets, and the rest JSON text."""
    for key, name in keys.items():
        value = getattr(record, name)
        if isinstance(value, np.ndarray):
            group[key] = value
        elif value is not None:
            group[key] = json.dumps(value.tables() if isinstance(value, Setup) else value)


def _read_keys(group: h5py.Group, keys: dict[str, str]) -> dict[str, Any]:
    return {name: _read(group, key) for key, name in keys.items() if key in group}


def _read(group: h5py.Group, key: str) -> Any:
    stored, path = group[key], Path(group.file.filename)
    check_size(path, stored.shape, stored.dtype)
    value = stored[...] if stored.shape else json.loads(stored[()])
    return Setup.of(value, path) if key == "setup" else value
