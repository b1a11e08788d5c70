"""Readers, writers, `inspect`, `compare` and a training step. The reference is the bare library call."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import tifffile
import torch
from PIL import Image
from scipy.io import loadmat, savemat

import fpinv
from benchmarks import literal
from benchmarks.measuring import DEVICE, command_line, floor, heading, row, seconds
from fpinv.io.captures import save_capture
from fpinv.io.images import image_files, read_image
from fpinv.training.images import read_tiles
from fpinv.training.loop import Budget, train
from fpinv.training.recipes import DenoiserRecipe

TRAINING_STEPS = 12


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["frames"][...]


def saved_every_way(frames, folder):
    """Each format's name, with the path and the bare call that reads it."""
    for suffix in ("tif", "png"):
        (folder / suffix).mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / suffix / f"{index}.{suffix}", compress_level=1)
    np.save(folder / "stack.npy", frames)
    tifffile.imwrite(folder / "stack.tif", frames)
    savemat(folder / "stack.mat", {"frames": frames})
    with h5py.File(folder / "stack.h5", "w") as file:
        file["frames"] = frames
    return {
        "a folder of TIFF": (folder / "tif", lambda path: np.stack([tifffile.imread(file) for file in path.iterdir()])),
        "a folder of PNG": (folder / "png", lambda path: np.stack([Image.open(file) for file in path.iterdir()])),
        "a TIFF stack": (folder / "stack.tif", tifffile.imread),
        ".npy": (folder / "stack.npy", np.load),
        ".mat": (folder / "stack.mat", loadmat),
        "HDF5": (folder / "stack.h5", read_hdf5),
    }


def write_barely(field, folder):
    for part in (np.abs, np.angle):
        tifffile.imwrite(folder / f"{part.__name__}.tif", part(field))
    with h5py.File(folder / "field.h5", "w") as file:
        file["field"] = field


def microscope_rows(photos, side, folder):
    field = literal.peer_field(*map(read_image, photos[:2]), 4 * side)
    frames = literal.counts(literal.Microscope().frames(field), 5000, np.random.default_rng(0), 2, 100, 2)
    capture, size = fpinv.load(frames, literal.THESIS), f"225 frames of {side}"
    for name, (path, bare) in saved_every_way(frames, folder).items():
        ours = seconds(lambda path=path: fpinv.load(path, literal.THESIS).frames[...], 3)
        row(f"read {name}", size, ours, seconds(lambda path=path, bare=bare: bare(path), 3), *[math.nan] * 3)
    result = fpinv.solve(capture, method="gs", steps=1)
    for repeats in (1, 4):
        larger = replace(result, stored_field=np.tile(result.field, (repeats, repeats)))
        ours = seconds(lambda larger=larger: larger.save(folder / "out", overwrite=True), 3)
        bare = seconds(lambda larger=larger: write_barely(larger.field, folder), 3)
        row("write a result and its report", f"{4 * side * repeats} a side", ours, bare, *[math.nan] * 3)
    save_capture(capture, folder / "capture", False)
    run, inspect = command_line("inspect", folder / "capture", "-o", folder), lambda: fpinv.inspect(capture)
    row("`inspect`", size, seconds(inspect), math.nan, floor(inspect), run.seconds, run.gigabytes)


def comparison_row(files, size, folder):
    """The reference is the time that its solves report."""
    tables = []

    def compare():
        tables.append(fpinv.compare(files, ["iera", "tv"], [0.02, 0.05], [0.05]))

    total, options = seconds(compare), ("--methods", "iera,tv", "--ratios", "0.02,0.05", "--noises", "0.05")
    run = command_line("compare", *files, *options, "-o", folder / size)
    solving = sum(score.seconds for score in tables[0].scores)
    row("`compare`, 2 methods x 3 conditions", size, total, solving, floor(compare), run.seconds, run.gigabytes)


def training_row(photos, side, folder):
    """The reference is the same network's forward and backward pass on one fixed batch."""
    tiles, options = read_tiles([photos], side, False, None, True), ("--size", side, "--batch", 4, "--grey")

    def steps():
        recipe, logs = DenoiserRecipe(1, side), tempfile.mkdtemp(dir=folder)
        recipe.batch = 4
        return train(recipe, tiles, Path(logs), Budget(TRAINING_STEPS), DEVICE)[-1]["seconds"]

    recipe, images = DenoiserRecipe(1, side).to(DEVICE), torch.rand(4, 1, side, side, device=DEVICE)

    def bare():
        recipe(images).backward()

    output, reference = folder / f"trained{side}", seconds(bare, 5)
    run = command_line("train", "denoiser", photos, *options, "--steps", TRAINING_STEPS, "-o", output)
    by_command = json.loads((output / "log.json").read_text())[-1]["seconds"] / TRAINING_STEPS
    size = f"4 patches of {side}"
    row("a step of `train denoiser`", size, steps() / TRAINING_STEPS, reference, floor(bare), by_command, run.gigabytes)


def measure(arguments):
    faces, photos = (image_files(arguments.data / "images" / name) for name in ("faces", "photos"))
    heading("Job", "Input", "API s", "Reference s", "FFTs and convolutions s", "CLI s", "GB")
    for side in (64, 384):
        with tempfile.TemporaryDirectory() as scratch:
            microscope_rows(photos, side, Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        comparison_row(faces[:4], "4 faces", Path(scratch))
        comparison_row(photos[:1], "256 x 256", Path(scratch))
        for side in (32, 96):
            training_row(photos[0].parent, side, Path(scratch))
