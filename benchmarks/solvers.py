"""A microscope's priors and baselines at their defaults, on photographs that nothing was tuned on."""

import math
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import fpinv
from benchmarks import literal
from benchmarks.measuring import command_line, floor, heading, now, psnr, row
from fpinv.io.captures import save_capture
from fpinv.io.images import image_files, read_image
from fpinv.methods import METHODS
from fpinv.physics.optics import resample

FOR_MICROSCOPES = ("tv", "none", "supervised", "gs", "epry")
REFERENCE_PASSES = 10


def score(field, truth):
    """The amplitude's PSNR, on the truth's grid and at its scale."""
    found, expected = resample(torch.from_numpy(field), truth.shape).abs(), torch.from_numpy(abs(truth))
    return psnr((found * expected.mean() / found.mean())[None, None], expected[None, None])


def table(truth, names, folder):
    frames = literal.counts(literal.Microscope().frames(truth), 5000, np.random.default_rng(0))
    capture = fpinv.load(frames, literal.THESIS)
    save_capture(capture, folder / "capture", True)
    heading(f"225 frames of {frames.shape[1]}", "dB", "API s", "Floor s", "CLI s", "GB")
    started, (*_, field) = now(), islice(literal.Microscope().passes(frames), REFERENCE_PASSES)
    row(f"*{REFERENCE_PASSES} literal passes*", score(field, truth), now() - started, *[math.nan] * 3)
    for name in names:
        key = METHODS[name].role
        fpinv.solve(capture, steps=1, **{key: name})  # loads the libraries
        started, field, ended = now(), fpinv.solve(capture, **{key: name}).field, now()
        run = command_line("solve", folder / "capture", f"--{key}", name, "-o", folder / "out", "--overwrite")
        least = floor(lambda options={key: name}: fpinv.solve(capture, **options))
        row(f"`{name}`", score(field, truth), ended - started, least, run.seconds, run.gigabytes)


def measure(arguments):
    pictures = [read_image(file) for file in image_files(arguments.data / "images/photos")[5:7]]
    with tempfile.TemporaryDirectory() as scratch:
        table(literal.peer_field(*pictures, 4 * 48), (*FOR_MICROSCOPES, "denoiser"), Path(scratch))
        table(literal.peer_field(*pictures, 4 * 160), FOR_MICROSCOPES, Path(scratch))
