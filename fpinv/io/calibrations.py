"""`calibration.h5`, and the calibration in a result."""

from pathlib import Path
from typing import Any

import h5py

from fpinv.calibration import Calibration
from fpinv.errors import InputError, reading
from fpinv.files import written_together
from fpinv.io import setups
from fpinv.io.results import RESULT_FILE, check_format, read_calibration, write_calibration, writing
from fpinv.result import Result

FILE_NAME = "calibration.h5"


def save_calibration(calibration: Calibration, folder: Path, overwrite: bool) -> Path:
    check_unused(folder, overwrite)
    with written_together(folder) as scratch, writing(scratch / FILE_NAME, "calibration") as file:
        write_calibration(calibration, file)
        setups.write_setup(calibration.setup, scratch / "setup-corrected.toml")
    return folder


def check_unused(folder: Path, overwrite: bool) -> None:
    if (folder / FILE_NAME).exists() and not overwrite:
        raise InputError(f"{folder}: already holds a calibration; choose another folder, or pass --overwrite")


def load_calibration(source: Any) -> Calibration:
    """From a `Calibration`, a `Result`, or the file or the folder of either."""
    if isinstance(source, Calibration | Result):
        return source if isinstance(source, Calibration) else source.calibration
    if not isinstance(source, str | Path):
        raise InputError(f"a calibration must be a Calibration, a Result or a folder, not a {type(source).__name__}")
    path = Path(source)
    if path.is_dir():
        files = [path / name for name in (FILE_NAME, RESULT_FILE) if (path / name).exists()]
        if not files:
            raise InputError(f"{path}: holds no calibration; give a folder that `fpinv calibrate` or `solve` wrote")
        path = files[0]
    with reading(path, "a calibration"), h5py.File(path) as file:
        check_format(file, path, "calibration", "result")
        return read_calibration(file)
