"""Single pictures, and the pictures in a folder."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netpbmfile
import numpy as np
from PIL import ExifTags, Image

from fpinv.errors import InputError, reading
from fpinv.files.record import Record
from fpinv.io import pages, tiff
from fpinv.io.arrays import NUMBERS, open_npy
from fpinv.io.layouts import colours_last
from fpinv.io.limits import check_size
from fpinv.io.names import natural_order

IMAGE_SUFFIXES = pages.SUFFIXES | {".png", ".bmp", ".jpg", ".jpeg", ".webp", ".pgm", ".ppm", ".pnm"}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MOST_OVERSHOOT = 2  # floats that peak above this have their white at a count, not at 1
RINGING = 1.25  # how far resampling may have taken such floats above their white


def listed_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In natural order, without hidden files, and without fpinv's own pictures and results."""
    record = Record(folder)
    with reading(folder, "a folder"):
        files = [file for file in folder.iterdir() if file.suffix.lower() in suffixes and file.name[0] != "."]
    return natural_order(
        [file for file in files if _is_data(file) and (file.suffix == ".npy" or not record.owns(file.name))]
    )


def _is_data(path: Path) -> bool:
    return path.is_dir() if path.suffix.lower() == ".zarr" else path.is_file()


def image_files(path: Path) -> list[Path]:
    """The pictures in a folder, or the one file given."""
    if not path.is_dir():
        return [path]
    if not (files := listed_files(path, IMAGE_SUFFIXES)):
        raise InputError(f"{path}: holds no images; give a folder of TIFF or PNG files")
    return files


def read_pixels(path: Path) -> np.ndarray:
    """(rows, columns) or (rows, columns, 3), as stored. Grey that was saved as colour comes back grey."""
    if path.suffix.lower() in (*pages.SUFFIXES, ".npy"):
        source = open_npy(path) if path.suffix.lower() == ".npy" else tiff.open_tiff(path, linked=False)
        if source.image_count != 1:
            raise InputError(f"{path}: holds an array of shape {source.shape}, not one grey or RGB image")
        pixels = next(source.images())
    else:
        pixels = _decoded(path)
    if pixels.ndim == 2:
        return pixels
    pixels = pixels[..., : 3 if pixels.shape[2] > 2 else 1]  # without opacity
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels


@contextmanager
def _header(path: Path) -> Iterator[Image.Image]:
    with (
        reading(path, "an image"),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(path) as image,
    ):
        check_size(path, (image.height, image.width), np.dtype(np.uint32))
        yield image


def _decoded(path: Path) -> np.ndarray:
    """Pillow would cut a PNG's 16-bit colour to 8 bits, and rescale a PGM's counts."""
    with _header(path) as image:
        if image.format == "PNG":
            from imagecodecs import png_decode  # slow to import

            return png_decode(path.read_bytes())
        if image.format == "PPM":
            return netpbmfile.imread(path)
        return np.asarray(image if image.mode[0] in "IF" or image.mode == "L" else image.convert("RGB"))


def _as_shown(path: Path) -> np.ndarray:
    """As a viewer shows it. Frames are not turned: their axes are the sensor's, however the camera was held."""
    pixels = read_pixels(path)
    if path.suffix.lower() == ".npy":
        return pixels
    if path.suffix.lower() in pages.SUFFIXES:
        orientation = tiff.orientation(path)
    else:
        with _header(path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            if image.format == "PPM":
                with netpbmfile.NetpbmFile(path) as file:
                    pixels = pixels if file.maxval in (0, 255, 65535) else pixels / file.maxval
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """Integers divided by their type's largest value; other numbers as they are, in single precision."""
    if pixels.dtype.kind not in "ui":
        return _over(pixels, 1)
    # A type of more than 16 bits is only what the counts were put in.
    return _over(pixels, np.iinfo(pixels.dtype).max if pixels.dtype.itemsize <= 2 else white_level(pixels))


def _over(pixels: np.ndarray, white: int) -> np.ndarray:
    return np.array(pixels, np.complex64 if pixels.dtype.kind == "c" else np.float32, order="C") / np.float32(white)


def white_level(pixels: np.ndarray) -> int:
    """The top count of the least depth of 8, 10, 12, ... bits that holds them; 1 for floats that stay near it."""
    if pixels.dtype.kind in "bc":
        return 1
    peak, floats = float(np.max(pixels, where=np.isfinite(pixels), initial=0)), pixels.dtype.kind == "f"
    if floats and peak <= MOST_OVERSHOOT:
        return 1
    bits = max(8, int(peak / RINGING if floats else peak).bit_length())
    return 2 ** (bits + bits % 2) - 1


def as_array(values: Any) -> np.ndarray:
    """An array, or a tensor on any device."""
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def read_image(image: Any) -> np.ndarray:
    """A file, an array or a tensor as (rows, columns) or (rows, columns, 3), for values that have a unit:
    floats stay as they are, and an integer type's largest value is 1."""
    return unit_range(_image_pixels(image))


def read_photograph(image: Any) -> np.ndarray:
    """Like `read_image`, but white is at 1, whatever depth it had and whatever type holds it."""
    pixels = _image_pixels(image)
    return _over(pixels, white_level(pixels))


def read_scene(image: Any) -> np.ndarray:
    """A file as a photograph, and an array in the unit that its caller chose."""
    return read_photograph(image) if isinstance(image, str | Path) else read_image(image)


def _image_pixels(image: Any) -> np.ndarray:
    pixels = _as_shown(Path(image)) if isinstance(image, str | Path) else colours_last(as_array(image))
    if pixels.ndim < 2 or not pixels.size or pixels.shape[2:] not in ((), (3,)) or pixels.dtype.kind not in NUMBERS:
        raise InputError(f"an image must be numbers of shape (rows, columns[, 3]), not {pixels.dtype} {pixels.shape}")
    return pixels
