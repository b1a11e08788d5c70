"""What ten times the pixels, frames or captures cost. Memory is counted above that of the loaded libraries."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import fpinv
from benchmarks import literal
from benchmarks.measuring import heading, process, row
from fpinv.io.captures import save_capture
from fpinv.io.images import image_files, read_image

SOLVE = """
import resource, sys, time, fpinv
solve, load, peak = fpinv.solve, fpinv.load, lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before, started = peak(), time.perf_counter()
solve([load(sys.argv[1]) for _ in range(int(sys.argv[2]))], "tv", device="cpu")
print(time.perf_counter() - started, (peak() - before) * 1024 / 1e9)
"""


def cost(capture, copies=1):
    """Seconds and gigabytes, in a fresh process."""
    with tempfile.TemporaryDirectory() as folder:
        save_capture(capture, Path(folder), False)
        return np.array(process(sys.executable, "-c", SOLVE, folder, copies).printed[-1].split(), float)


def measure(arguments):
    a, b = map(read_image, image_files(arguments.data / "images/photos")[7:9])

    def cameras(side, grid=9):
        """However many they are, they cover the same band."""
        layout = {"grid": [grid, grid], "aperture_px": 0.284 * side, "overlap": 1 - 2.24 / (grid - 1)}
        setup = {"frames": {"values": "amplitude"}, "cameras": layout}
        return fpinv.simulate(abs(literal.peer_field(a, b, side)), setup, ratio=0.1, noise=0.02)

    def slide(side, grid=15):
        microscope = literal.Microscope(grid=grid)
        frames = microscope.frames(literal.peer_field(a, b, 4 * side))
        setup = fpinv.Setup.of(microscope.setup()).changed(frames={"periodic": False})  # so that each is calibrated
        return fpinv.load(literal.counts(frames, 5000, np.random.default_rng(0)), setup)

    pairs = {
        "camera array: 162 to 512 a side": ((cameras(162),), (cameras(512),)),
        "camera array: 36 to 361 frames": ((cameras(128, 6),), (cameras(128, 19),)),
        "camera array: 2 to 20 captures": ((cameras(96), 2), (cameras(96), 20)),
        "microscope: 96 to 304 a side": ((slide(96),), (slide(304),)),
        "microscope: 25 to 256 frames": ((slide(96, 5),), (slide(96, 16),)),
        "microscope: 1 to 10 captures": ((slide(48),), (slide(48), 10)),
    }
    heading("`tv`", "Smaller s", "Times the time", "Smaller GB", "Times the memory")
    for title, (smaller, larger) in pairs.items():
        before = cost(*smaller)
        growth = cost(*larger) / before
        row(title, before[0], growth[0], before[1], growth[1])
