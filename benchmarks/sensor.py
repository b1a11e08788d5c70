"""A whole sensor under near LEDs, against 20 sequential passes, and tiles against an untiled solve.

On a GPU the solve is timed from frames in host memory; on a CPU, as a whole process.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch

import fpinv
from benchmarks import literal
from benchmarks.measuring import DEVICE, command_line, heading, row, seconds
from fpinv.instruments.microscope.tiling.tiles import layout_for
from fpinv.io.captures import save_capture
from fpinv.io.images import read_image

BLOCK = 1024  # of the result's pixels: errors are taken in blocks, each with its own phase ramp
MIDDLE = 512  # of the frames' pixels: the part that the baseline solves, and the untiled solve
SWEEPS = 10  # over every frame, in a default solve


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


def sizes(squared):
    """Of squared errors (2, ...)."""
    return np.sqrt(squared.reshape(2, -1).mean(1, dtype=float))


def seams(squared):
    """Squared errors (2, rows, columns) where the default tiles overlap, over those elsewhere."""
    covers = np.zeros(squared.shape[1:], np.uint8)
    for region in layout_for((len(covers) // 4,) * 2, None).scaled(4).regions():
        covers[region] += 1
    return "{:.2f} and {:.2f}".format(*sizes(squared[:, covers > 1]) / sizes(squared[:, covers == 1]))


def timed_solve(capture):
    """The field, its seconds and its gigabytes."""
    if DEVICE.type == "cuda":
        field = fpinv.solve(capture).field  # the first run loads kernels and plans
        return field, seconds(lambda: fpinv.solve(capture)), torch.cuda.max_memory_allocated() / 1e9
    with tempfile.TemporaryDirectory() as folder:
        save_capture(capture, Path(folder), False)
        run = command_line("solve", folder, "-o", f"{folder}/out")
        return fpinv.load_result(f"{folder}/out").field, run.seconds, run.gigabytes


def limits(frames):
    """The seconds that a GPU needs for the upload, and to write and read each frame's field once in every sweep."""
    stored, block = torch.from_numpy(frames), torch.empty(2**28, dtype=torch.complex64, device=DEVICE)
    return seconds(lambda: stored.to(DEVICE), 3), seconds(block.clone, 5) * SWEEPS * frames.size / block.numel()


def measure(arguments):
    pictures = (read_image(arguments.data / "images/fields" / name) for name in ("a.png", "b.png"))
    piece = literal.peer_field(*pictures, 1024).astype(np.complex64)
    heading(
        "Frames", "Seconds", "us a pixel", "GB", "Amplitude error", "Phase error", "In the overlaps, over elsewhere"
    )
    for side in arguments.sides:
        truth = np.pad(piece, (0, 4 * side - 1024), "symmetric")
        frames = literal.wide_frames(truth, literal.Microscope(), workers=min(8, os.cpu_count()))
        capture = fpinv.load(frames, literal.THESIS)
        field, spent, gigabytes = timed_solve(capture)
        squared = errors(field, truth)
        row(f"225 of {side}", spent, 1e6 * spent / side**2, gigabytes, *sizes(squared), seams(squared))
    if DEVICE.type == "cuda":
        heading("Upload s", "Memory traffic s")
        row(*limits(frames))
    middle = slice((side - MIDDLE) // 2, (side + MIDDLE) // 2)
    setup = capture.setup.changed(leds={"wavefront_radius_mm": 200})
    part, fine = fpinv.load(frames[:, middle, middle], setup), slice(4 * middle.start, 4 * middle.stop)
    heading(f"The middle {MIDDLE} pixels", "Amplitude error", "Phase error", "In the overlaps, over elsewhere")
    rivals = {"tiled": {}, "untiled": {"tile": MIDDLE}, "20 sequential passes": {"method": "gs", "tile": 128}}
    for name, options in rivals.items():
        squared = errors(fpinv.solve(part, **options).field, truth[fine, fine])
        row(name, *sizes(squared), seams(squared))
