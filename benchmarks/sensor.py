"""A whole sensor under near LEDs: time, memory, and the error against 20 sequential passes and in the overlaps.

python -m benchmarks.sensor DATA SIDE [SIDE ...]

On a GPU the solve is timed from frames in host memory; on a CPU, as a whole process.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import fpinv
from benchmarks import literal
from fpinv.io.images import read_image
from fpinv.io.setups import read_setup, write_setup
from fpinv.microscope.tiles import layout_for

BLOCK = 1024  # of the result's pixels: errors are taken in blocks, each with its own phase ramp
CORNER = 512  # of the frames' pixels: the part that the baseline solves


def errors(field, truth):
    """The squared errors (2, rows, columns) of the amplitude and of the phase."""
    squared = np.empty((2, *truth.shape), np.float32)
    for top in range(0, len(truth), BLOCK):
        for left in range(0, len(truth), BLOCK):
            block = np.s_[top : top + BLOCK, left : left + BLOCK]
            crossed, place = field[block] * truth[block].conj(), np.linspace(-1, 1, BLOCK, dtype=np.float32)
            phase = np.angle(crossed * crossed.sum().conj())
            phase -= phase.mean() + 3 * (phase * place).mean() * place + 3 * (phase.T * place).mean() * place[:, None]
            amplitude = abs(field[block])
            squared[0][block] = (amplitude * (abs(truth[block]).sum() / amplitude.sum()) - abs(truth[block])) ** 2
            squared[1][block] = phase**2
    return squared


def timed_solve(frames):
    if torch.cuda.is_available():
        for _ in range(2):  # the first run loads kernels and plans
            started = time.perf_counter()
            field = fpinv.solve(fpinv.load(frames, literal.THESIS)).field
        return field, time.perf_counter() - started, torch.cuda.max_memory_allocated() / 1e9
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/frames.npy", frames)
        write_setup(read_setup(literal.THESIS), Path(folder, "setup.toml"))
        # A child's peak memory starts from its parent's, so a small process stands between.
        command = [sys.executable, "-m", "fpinv", "solve", folder, "-o", f"{folder}/out"]
        measure = (
            f"import resource, subprocess; subprocess.run({command}, check=True); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        started = time.perf_counter()
        printed = subprocess.run([sys.executable, "-c", measure], check=True, stdout=subprocess.PIPE, text=True).stdout
        return fpinv.load_result(f"{folder}/out").field, time.perf_counter() - started, int(printed.split()[-1]) / 1e6


def main(data, sides):
    piece = literal.peer_field(
        *(read_image(data / "images/fields" / name) for name in ("a.png", "b.png")), 1024
    ).astype(np.complex64)
    for side in sides:
        truth = np.pad(piece, (0, 4 * side - 1024), "symmetric")
        frames = literal.wide_frames(truth, literal.Microscope(), workers=os.cpu_count())
        field, seconds, gigabytes = timed_solve(frames)
        squared = errors(field, truth)
        print(f"{side} x {side}: {seconds:.1f} s, {1e6 * seconds / side**2:.1f} us a pixel, {gigabytes:.2f} GB")
        print("  amplitude and phase error:", np.sqrt(squared.mean((1, 2))).round(4), flush=True)
        covers = np.zeros(truth.shape, np.uint8)
        for region in layout_for((side, side), None).scaled(4).regions():
            covers[region] += 1
        print(
            "  in the tiles' overlaps, over elsewhere:",
            np.sqrt(squared[:, covers > 1].mean(1) / squared[:, covers == 1].mean(1)).round(2),
        )
        part = slice((side - CORNER) // 512 * 256, (side - CORNER) // 512 * 256 + CORNER)
        fine = slice(4 * part.start, 4 * part.stop)
        offset = [(side - part.start - part.stop) / 2 * 3.25e-3] * 2
        baseline = fpinv.solve(
            fpinv.load(frames[:, part, part], read_setup(literal.THESIS).changed(leds={"offset_mm": offset})),
            method="gs",
            tile=128,
        )
        print(
            "  20 sequential passes, in the middle:",
            np.sqrt(errors(baseline.field, truth[fine, fine]).mean((1, 2))).round(4),
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(side) for side in sys.argv[2:]])
