"""A microscope's priors and baselines at their defaults, on photographs that nothing was tuned on.

The goal is the best PSNR that the reference reaches: literal sequential projections.
"""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import fpinv
from benchmarks import literal
from benchmarks.measuring import DEVICE, Race, command_line, floor, heading, now, psnr, row
from benchmarks.plain import truth_of
from fpinv.io.captures import save_capture
from fpinv.io.images import image_files, read_image
from fpinv.methods import METHODS
from fpinv.physics.optics import resample

FOR_MICROSCOPES = ("tv", "none", "supervised", "gs", "epry")
REFERENCE_PASSES = 10
SLACK_DB = 0.1  # below the reference's best, which it only creeps up to


def reference(capture, race):
    race.restart()
    for _, field in zip(range(REFERENCE_PASSES), literal.Microscope().passes(capture.frames), strict=False):
        if race.look(torch.from_numpy(field)[None, None].to(DEVICE, torch.complex64)):
            break


def scorer(capture):
    """A microscope's amplitude is scored on the truth's grid and at its scale."""
    truth = truth_of(capture).abs().float()

    def score(estimate):
        if estimate.is_complex():
            estimate = resample(estimate, tuple(truth.shape[2:])).abs()
            estimate = estimate * truth.mean() / estimate.mean()
        return psnr(estimate, truth)

    return score


def table(title, captures, names, folder):
    """Each capture is raced alone, and the times are summed. The other columns take them all in one call."""
    references = []
    for capture, score in zip(captures, map(scorer, captures), strict=True):
        reference(capture, first := Race(score, math.inf))
        references.append(Race(score, first.best - SLACK_DB))
        reference(capture, references[-1])
    goal, captures = (
        float(np.mean([race.goal for race in references])),
        [replace(each, truth=None) for each in captures],
    )
    heading(title, f"To {goal:.1f} dB, s", "Final dB", "API s", "Floor s", "CLI s", "GB")
    row("*reference*", sum(race.reached for race in references), goal + SLACK_DB, *[math.nan] * 4)
    inputs = [folder / str(index) for index in range(len(captures))]
    for capture, path in zip(captures, inputs, strict=True):
        save_capture(capture, path, True)
    for name in names:
        key = METHODS[name].role
        fpinv.solve(captures[0], steps=1, **{key: name})  # loads the libraries
        races = [Race(race.score, race.goal) for race in references]
        for race, capture in zip(races, captures, strict=True):
            race.solve(capture, **{key: name})
        started = now()
        results = fpinv.solve(captures, **{key: name})
        total = now() - started
        fields = (truth_of(replace(captures[0], truth=result.field)) for result in results)
        final = np.mean([race.score(field) for race, field in zip(races, fields, strict=True)])
        run = command_line("solve", *inputs, f"--{key}", name, "-o", folder / "out", "--overwrite")
        least = floor(lambda options={key: name}: fpinv.solve(captures, **options))
        row(f"`{name}`", sum(race.reached for race in races), final, total, least, run.seconds, run.gigabytes)


def measure(arguments):
    photos = image_files(arguments.data / "images/photos")

    def slide(side):
        field = literal.peer_field(read_image(photos[5]), read_image(photos[6]), 4 * side)
        frames = literal.counts(literal.Microscope().frames(field), 5000, np.random.default_rng(0))
        return [fpinv.load(frames, literal.THESIS, field)]

    with tempfile.TemporaryDirectory() as scratch:
        table("225 frames of 48", slide(48), (*FOR_MICROSCOPES, "denoiser"), Path(scratch))
        table("225 frames of 160", slide(160), FOR_MICROSCOPES, Path(scratch))
