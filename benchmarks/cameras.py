"""Whole solves of a camera array at their defaults, in processor time, beside Adam on the literal equation."""

import time

import fpinv
from benchmarks.measuring import heading, psnr, row
from benchmarks.plain import adam, truth_of
from fpinv.io.images import image_files
from fpinv.methods import METHODS

NAMES = ("denoiser", "glow", "dip", "tv", "start", "gs", "iera")
REFERENCE_STEPS = 60


def reference(capture):
    """Its best PSNR, which it is allowed to pick by the truth."""
    truth = truth_of(capture)
    return max(psnr(image, truth) for image in adam(capture, 0.05, REFERENCE_STEPS))


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def measure(arguments):
    face, photo = (image_files(arguments.data / "images" / name)[4] for name in ("faces", "photos"))
    captures = [fpinv.simulate(*pair, ratio=0.1, noise=0.02) for pair in ((face, "faces"), (photo, "standard"))]
    heading("10%, noise 2%", "A face: dB", "Seconds", "256 x 256: dB", "Seconds")
    row("*Adam on the literal equation*", *(cell for each in captures for cell in timed(reference, each)))
    for name in NAMES:
        options = {METHODS[name].role: name}
        fpinv.solve(captures[0], steps=0, **options)  # loads the libraries
        solves = [timed(fpinv.solve, each, **options) for each in captures]
        row(f"`{name}`", *(cell for result, seconds in solves for cell in (result.summary["psnr"], seconds)))
