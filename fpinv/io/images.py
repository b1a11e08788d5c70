"""Single pictures, and the pictures in a folder."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from natsort import natsorted, ns
from PIL import Image

from fpinv.errors import InputError, reading
from fpinv.io.layouts import colours_last
from fpinv.io.limits import check_size

TIFF_SUFFIXES = {".tif", ".tiff"}
IMAGE_SUFFIXES = TIFF_SUFFIXES | {".png", ".bmp", ".jpg", ".jpeg", ".webp", ".pgm", ".ppm"}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def image_files(path: Path) -> list[Path]:
    """The pictures in a folder, in natural order and without hidden files; or the one file given."""
    if not path.is_dir():
        return [path]
    files = (file for file in path.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file())
    visible = [file for file in files if not file.name.startswith(".")]
    if not visible:
        raise InputError(f"{path}: holds no images; give a folder of TIFF or PNG files")
    return natsorted(visible, key=lambda file: file.stem, alg=ns.IGNORECASE)


def read_pixels(path: Path) -> np.ndarray:
    """(rows, columns) or (rows, columns, 3), as stored. Grey that was saved as colour comes back grey."""
    with reading(path, "an image"):
        if path.suffix.lower() == ".npy":
            pixels = np.array(np.load(path, mmap_mode="r"))  # mapping checks the header against the file
        elif path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                series = tiff.series[0]
                check_size(path, series.shape, series.dtype)
                pixels = np.moveaxis(series.asarray(), 0, -1) if series.axes == "SYX" else series.asarray()
        else:
            with (
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
                Image.open(path) as image,
            ):
                check_size(path, (image.height, image.width), np.dtype(np.uint32))
                pixels = np.asarray(image if image.mode[0] in "IF" or image.mode == "L" else image.convert("RGB"))
    if pixels.ndim == 3 and pixels.shape[-1] in (3, 4):
        pixels = pixels[..., :3]
        return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels
    if pixels.ndim != 2:
        raise InputError(f"{path}: holds an array of shape {pixels.shape}, not one grey or RGB image")
    return pixels


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """Integers divided by their type's largest value; other numbers as they are, in single precision."""
    if pixels.dtype.kind in "ui":
        return pixels.astype(np.float32) / np.iinfo(pixels.dtype).max
    return pixels.astype(np.complex64 if pixels.dtype.kind == "c" else np.float32)


def as_array(values: Any) -> np.ndarray:
    """An array, or a tensor on any device."""
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def read_image(image: Any) -> np.ndarray:
    """A file, an array or a tensor as (rows, columns) or (rows, columns, 3), with white at 1."""
    pixels = read_pixels(Path(image)) if isinstance(image, str | Path) else colours_last(as_array(image))
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or pixels.dtype.kind not in "buifc":
        raise InputError(f"an image must be numbers of shape (rows, columns[, 3]), not {pixels.dtype} {pixels.shape}")
    return unit_range(pixels)
