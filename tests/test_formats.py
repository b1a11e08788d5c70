"""Random stacks, written in every form that the manual lists, come back as they were."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import h5py
import imagecodecs
import netpbmfile
import numpy as np
import pytest
import tifffile
from conftest import microscope_setup
from PIL import Image
from scipy.io import savemat
from test_io import write_linked_ome, write_mat73

import fpinv
from fpinv.io import arrays, stacks

DRAWS = 8
ANY, COUNTS = ("u1", "u2", "i2", "i4", "f4", "f8"), ("u1", "u2")


def last(frames):
    return np.moveaxis(frames, 0, -1)


def cells(frames, grid):
    array = np.empty(len(frames), object)
    for index, frame in enumerate(frames):
        array[index] = frame
    return array.reshape(grid)


def photometric(frames):
    return "rgb" if frames.ndim == 4 else "minisblack"


def tiff(name="a.tif", **options):
    return lambda folder, frames, _: tifffile.imwrite(folder / name, frames, photometric=photometric(frames), **options)


def each(name, write):
    return lambda folder, frames, _: [write(folder / name.format(n), frame) for n, frame in enumerate(frames)]


def tiff_frame(**options):
    return lambda path, frame: tifffile.imwrite(path, frame, photometric=photometric(frame[None]), **options)


def png(path, frame):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(frame)))


def with_opacity(frame):
    return np.dstack([frame, np.full(frame.shape[:2], np.iinfo(frame.dtype).max, frame.dtype)])


def pages(folder, frames, _):
    """Of two kinds of storage, which tifffile sorts into two series."""
    with tifffile.TiffWriter(folder / "a.tif") as file:
        for number, frame in enumerate(frames):
            compression = "lzw" if number % 2 else None
            file.write(frame, photometric=photometric(frames), metadata=None, compression=compression)


def with_thumbnail(folder, frames, _):
    with tifffile.TiffWriter(folder / "a.ome.tif") as file:
        file.write(np.zeros((6, 6, 3), "u1"), photometric="rgb")
        file.write(frames, photometric=photometric(frames), metadata={"axes": "TYXS"[: frames.ndim]})


def hyperstack(folder, frames, _):
    planes = np.moveaxis(frames, 3, 1) if frames.ndim == 4 else frames[:, None]
    tifffile.imwrite(folder / "a.tif", planes, imagej=True, metadata={"axes": "ZCYX"})


def split(folder, frames, _):
    for number, part in enumerate(np.array_split(frames, 2)):
        tifffile.imwrite(folder / f"a_{9 + number}.tif", part, photometric=photometric(frames), metadata=None)


def hdf5(folder, frames, _):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("run/images", data=frames, chunks=(2, *frames.shape[1:]), compression="gzip")
        file.update(positions=np.zeros((len(frames), 2)), note="text")


def on_grid(frames, grid):
    return np.moveaxis(frames.reshape(*grid, *frames.shape[1:]), (0, 1), (-2, -1))


FORMS = {
    "npy": (ANY, lambda folder, frames, _: np.save(folder / "a.npy", frames)),
    "npy, big-endian": (ANY, lambda folder, f, _: np.save(folder / "a.npy", f.astype(f.dtype.newbyteorder(">")))),
    "npy, Fortran's order": (ANY, lambda folder, frames, _: np.save(folder / "a.npy", np.asfortranarray(frames))),
    "npy, frames last": (ANY, lambda folder, frames, _: np.save(folder / "a.npy", last(frames))),
    "npy, grid first": (ANY, lambda folder, f, grid: np.save(folder / "a.npy", f.reshape(*grid, *f.shape[1:]))),
    "npy, grid last": (ANY, lambda folder, frames, grid: np.save(folder / "a.npy", on_grid(frames, grid))),
    "npy for each": (ANY, each("{}.npy", np.save)),
    "npz": (ANY, lambda folder, frames, _: np.savez(folder / "a.npz", frames, na=0.1, note=np.array([{}]))),
    "npz, packed": (ANY, lambda folder, frames, _: np.savez_compressed(folder / "a.npz", np.asfortranarray(frames))),
    "tiff": (ANY, tiff()),
    "tiff, big-endian": (ANY, tiff(byteorder=">")),
    "tiff, tiled": (ANY, tiff(tile=(16, 16))),
    "tiff, LZW": (COUNTS, tiff(compression="lzw", predictor=True)),
    "tiff, zstd": (ANY, tiff(compression="zstd")),
    "tiff, PackBits": (ANY, tiff(compression="packbits")),
    "BigTIFF": (ANY, tiff("a.btf", bigtiff=True)),
    "tiff, page by page": (ANY, pages),
    "tiff, split": (ANY, split),
    "ImageJ": (("u1", "u2", "f4"), hyperstack),
    "ImageJ, one header": (("u1",), tiff(imagej=True, truncate=True, byteorder=">")),
    "OME, with a thumbnail": (ANY, with_thumbnail),
    "OME, linked files": (("u2",), lambda folder, frames, _: write_linked_ome(folder, frames)),
    "OME for each": (ANY, each("led {}.ome.tif", tiff_frame())),
    "tiff for each": (COUNTS, each("led{}.TIFF", tiff_frame(compression="lzw"))),
    "png": (COUNTS, each("{}.png", png)),
    "png, with opacity": (COUNTS, each("{}.png", lambda path, frame: png(path, with_opacity(frame)))),
    "pgm and ppm": (
        COUNTS,
        each("{}.pgm", lambda p, f: netpbmfile.imwrite(p, f, maxval=4095 if f.itemsize > 1 else 255)),
    ),
    "bmp": (("u1",), each("{}.bmp", lambda path, frame: Image.fromarray(frame).save(path))),
    "webp": (("u1",), each("{}.webp", lambda path, frame: Image.fromarray(frame).save(path, lossless=True))),
    "HDF5": (ANY, hdf5),
    "mat": (ANY, lambda folder, f, _: savemat(folder / "a.mat", {"a": last(f), "log": cells([[1], "ab", f[0]], 3)})),
    "mat, grid last": (ANY, lambda folder, frames, grid: savemat(folder / "a.mat", {"a": on_grid(frames, grid)})),
    "mat, cells": (ANY, lambda folder, frames, _: savemat(folder / "a.mat", {"a": cells(frames, (1, -1))})),
    "mat, grid of cells": (ANY, lambda folder, f, grid: savemat(folder / "a.mat", {"s": {"a": cells(f, grid)}})),
    "mat for each": (ANY, each("{}.mat", lambda path, frame: savemat(path, {"image": frame, "exposure": 2}))),
    "mat 7.3": (ANY, lambda folder, frames, _: write_mat73(folder / "a.mat", {"a": last(frames)})),
    "mat 7.3, grid last": (ANY, lambda folder, f, grid: write_mat73(folder / "a.mat", {"a": on_grid(f, grid)})),
    "mat 7.3, cells": (ANY, lambda folder, frames, grid: write_mat73(folder / "a.mat", {"a": cells(frames, grid)})),
}


@pytest.mark.parametrize("form", FORMS)
def test_stacks_come_back_as_they_were_written(form):
    for seed in range(DRAWS):
        round_trip(*FORMS[form], np.random.default_rng([seed, *form.encode()]))


def round_trip(types, write, random):
    grid = [(3, 3), (3, 5), (4, 3), (4, 4)][random.integers(4)]
    setup = fpinv.Setup.of(microscope_setup(pitch_mm=9)).changed(leds={"grid": grid})
    sides = random.choice([8, 11, 19, setup.frame_count], 2)  # as long as the stack, at times
    dtype = np.dtype(random.choice(types))
    frames = random.uniform(0, 255 if dtype.itemsize == 1 else 4095, (setup.frame_count, *sides, 3))
    frames[~setup.bright_field()] /= 20
    frames = (frames if random.random() < 0.3 else frames[..., 0]).astype(dtype)
    limit = random.choice([100, 2**28])
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple(stacks, IN_MEMORY_BYTES=limit, MAPPED_BYTES=1000),
        patch.object(arrays, "PIECE_BYTES", 512),
    ):
        write(Path(folder), frames, grid)
        read = fpinv.load(folder, setup).frames
        assert (read.shape, read.dtype.name) == (frames.shape, dtype.name)
        assert np.array_equal(read[...], frames)
        assert np.array_equal(read[2:, 1:7, 3:5], frames[2:, 1:7, 3:5])
