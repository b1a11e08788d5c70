"""`fpinv.load`: finding the frames and the setup, and putting them together."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import Capture, Stack
from fpinv.errors import InputError
from fpinv.files import written_together
from fpinv.io import labs
from fpinv.io.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, as_array, image_files, read_image, read_pixels
from fpinv.io.layouts import frames_of
from fpinv.io.setups import FILE_NAME, SetupLike, read_tables, source_of, write_setup
from fpinv.io.stacks import DiskStack, read_files, read_npy, read_tiff
from fpinv.setup import Setup

FRAMES_FILE, TRUTH_FILE = "frames.npy", "truth.npy"
NOT_FRAMES = re.compile(r"(truth|result|report|inspection|dark.*|background.*|.*\.ome)", re.IGNORECASE)


def load(data: Any, setup: SetupLike | None = None, truth: Any = None) -> Capture:
    """A capture from a folder, a file, or an array or tensor (frames, rows, columns[, 3]).

    `setup` is a file, a preset's name or a dict of tables. Without it, `setup.toml` is looked for in and beside
    `data`. What it states overrides what the frames' own file carries. `truth` is an image to score against.
    """
    path = Path(data) if isinstance(data, str | Path) else None
    if path and not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if path and setup is None:
        places = [path, path.resolve().parent] if path.is_dir() else [path.parent]
        setup = next((place / FILE_NAME for place in places if (place / FILE_NAME).is_file()), None)
    stated, source = ({}, path) if setup is None else (read_tables(setup), source_of(setup))
    name = str(path or "frames")

    def complete(contents: labs.Contents | None) -> Setup:
        carried = contents.tables if contents and "cameras" not in stated else {}
        if not stated and not carried:
            raise InputError(f"{name}: no {FILE_NAME} found in or beside it; write one, or give it with --setup")
        return Setup.of(_merged(carried, stated), source)

    file = path and (_stack_in(path) if path.is_dir() else path)
    if path is None:
        contents = labs.Contents(frames_of(as_array(data)))
    elif file is None:
        contents = labs.Contents(read_files(path, _frame_files(path, complete(None))))
    else:
        contents = _read(file, stated)
        if truth is None and file.name == FRAMES_FILE and file.with_name(TRUTH_FILE).is_file():
            truth = file.with_name(TRUTH_FILE)
    full = complete(contents)
    frames = contents.frames
    if file and file.suffix.lower() == ".mat" and frames.shape[0] != full.frame_count == frames.shape[1]:
        frames = np.moveaxis(frames[...], 0, -1)  # it was saved with the frames first, against MATLAB's custom
    frames = _frames_first(frames, full)
    dark = _dark_frame(Path(full.frames.dark_file), len(frames.shape) - 1) if full.frames.dark_file else None
    return Capture(frames, full, name, None if truth is None else read_image(truth), dark, contents.notes)


def save_capture(capture: Capture, folder: Path, overwrite: bool) -> None:
    """As `load` reads it back."""
    if not overwrite and any((folder / name).exists() for name in (FRAMES_FILE, FILE_NAME)):
        raise InputError(f"{folder}: already holds a capture; choose another folder, or pass --overwrite")
    with written_together(folder) as scratch:
        np.save(scratch / FRAMES_FILE, capture.frames[...])
        write_setup(capture.setup, scratch / FILE_NAME)
        if capture.truth is not None:
            np.save(scratch / TRUTH_FILE, capture.truth)


def _read(file: Path, stated: dict[str, Any]) -> labs.Contents:
    suffix = file.suffix.lower()
    if suffix in labs.SUFFIXES:
        optics = stated.get("optics")
        wavelength = optics.get("wavelength_nm") if isinstance(optics, dict) else None
        return labs.read_container(file, wavelength if isinstance(wavelength, int | float) else None)
    if suffix in TIFF_SUFFIXES or suffix == ".npy":
        return labs.Contents(read_npy(file) if suffix == ".npy" else read_tiff(file))
    raise InputError(f"{file}: is not a stack of frames; give a folder of images, a TIFF stack, .npy, .mat or HDF5")


def _merged(carried: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    merged = carried | stated
    for name, table in carried.items():
        own = stated.get(name)
        relocates = name == "leds" and isinstance(own, dict) and {"grid", "positions_mm", "sines"} & own.keys()
        if isinstance(own, dict) and not relocates:
            merged[name] = table | own
    return merged


def _stack_in(folder: Path) -> Path | None:
    """The one file that holds all of a folder's frames, if that is how they were saved."""
    if (folder / FRAMES_FILE).is_file():
        return folder / FRAMES_FILE
    files = [file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")]
    pictures = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and not NOT_FRAMES.fullmatch(file.stem)]
    if len(pictures) > 3:
        return None
    stacks = [
        file
        for file in sorted(files)
        if file.suffix.lower() in labs.SUFFIXES | TIFF_SUFFIXES | {".npy"}
        and not NOT_FRAMES.fullmatch(file.name.split(".")[0])
        and file.name.split(".")[0] not in ("amplitude", "phase")
    ]
    if len(stacks) > 1 and len(stacks) > len(pictures):
        raise InputError(f"{folder}: holds both {stacks[0].name} and {stacks[1].name}; give the one with the frames")
    return stacks[0] if len(stacks) == 1 else None


def _frame_files(folder: Path, setup: Setup) -> list[Path]:
    """Frames are named alike but for their numbers; other pictures among them are strays."""
    files = [file for file in image_files(folder) if str(file.resolve()) != setup.frames.dark_file]
    families: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        families[re.sub(r"-?\d+", "#", file.name.lower()).replace(".tiff", ".tif").replace("_#", "#")].append(file)
    expected = setup.frame_count * (3 if _colours_in_turn(len(files), setup) else 1)
    complete = [family for family in families.values() if len(family) == expected]
    if len(complete) > 1:
        raise InputError(
            f"{folder}: holds several series, like {complete[0][0].name} and {complete[1][0].name}; keep one"
        )
    largest = max(families.values(), key=len, default=[])
    # A stray must not stand in for a missing frame.
    chosen = complete[0] if complete else largest if len(largest) > 0.8 * len(files) else files
    if len(chosen) != expected:
        raise InputError(
            f"{folder}: holds {len(chosen)} frames, but the setup describes {expected}; "
            "correct the setup's grid or positions, or look for missing and stray images"
        )
    return chosen


def _colours_in_turn(count: int, setup: Setup) -> bool:
    return bool(setup.optics and len(setup.optics.wavelengths_um) == 3 and count >= 3 * setup.frame_count)


def _frames_first(frames: Stack, setup: Setup) -> Stack:
    """Put the frames' axis first and the colours' last, where their lengths tell which they are."""
    count, shape = setup.frame_count, frames.shape
    if len(shape) == 3 and shape[0] == 3 * count and _colours_in_turn(shape[0], setup):
        return np.moveaxis(frames[...].reshape(3, count, *shape[1:]), 0, 3)
    if shape[:1] == (count,) and (len(shape) == 3 or shape[3:] == (3,)):
        return frames
    if isinstance(frames, DiskStack) and len(shape) == 3 and shape[2] == count:
        return frames.frames_last()
    array = frames[...].squeeze() if len(shape) > 3 else frames
    shape = array.shape
    if len(shape) == 4 and shape[0] * shape[1] == count:
        return array[...].reshape(count, *shape[2:])
    if len(shape) > 2 and shape[0] != count and shape[-1] == count:
        array = np.moveaxis(array[...], -1, 0)
    if len(shape) == 4 and array.shape[1] == 3 and array.shape[3] != 3:
        array = np.moveaxis(array[...], 1, 3)
    return array[..., :3] if len(shape) == 4 and array.shape[3] == 4 else array


def _dark_frame(path: Path, axes: int) -> np.ndarray:
    """The mean of one or more dark frames, each with that many axes."""
    if path.is_dir():
        darks = read_files(path, image_files(path))[...]
    elif path.suffix.lower() in TIFF_SUFFIXES | {".npy"}:
        darks = _read(path, {}).frames[...]
    else:
        darks = read_pixels(path)
    return darks.mean(0, np.float32) if darks.ndim > axes else darks.astype(np.float32)
