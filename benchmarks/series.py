"""A time-lapse's peak memory and time, as it grows tenfold."""

import tempfile
from pathlib import Path

import numpy as np
import tifffile

import fpinv
from benchmarks import literal
from benchmarks.measuring import ONE_THREAD, command_line, heading, row
from fpinv import samples
from fpinv.io.setups import read_setup, write_setup

TIMES = (10, 100)
SIDE, UPSAMPLE = 128, 3
SETUP = read_setup(literal.THESIS).changed(leds={"grid": [9, 9]})


def _write(path, frames, times):
    """The specimen drifts by a pixel each time."""
    stack = np.stack([np.roll(frames, time, 2) for time in range(times)])
    if path.suffix == ".npy":
        np.save(path, stack)
    else:
        tifffile.imwrite(path, stack, metadata={"axes": "TZYX"}, compression="zstd")


def measure(_):
    amplitude, phase = list(samples.photographs(SIDE * UPSAMPLE).values())[:2]
    counts = 3000 * fpinv.simulate(0.3 + 0.7 * amplitude, SETUP, phase / 6, photons=3000, upsample=UPSAMPLE).frames
    heading("from", "to", "times", "frames (MB)", "seconds", "peak memory (GB)")
    for name, options in (("a.npy", []), ("a.ome.tif", ["--zarr"])):
        for times in TIMES:
            with tempfile.TemporaryDirectory() as folder:
                write_setup(SETUP, Path(folder, "setup.toml"))
                _write(data := Path(folder, name), counts.round().astype(np.uint16), times)
                solve = ["solve", data, "--steps", 2, "--no-calibrate", "-o", Path(folder, "out"), *options]
                run = command_line(*solve, environment=ONE_THREAD)
            written = "OME-Zarr" if options else "OME-TIFF"
            row(name[1:], written, times, 2e-6 * times * counts.size, run.seconds, run.gigabytes)
