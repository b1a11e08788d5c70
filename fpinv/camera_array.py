"""A camera array's captures, from stored frames to results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.methods import Solver
from fpinv.physics.cameras import camera_misfit, camera_noise, camera_optics
from fpinv.physics.optics import blur
from fpinv.problem import Problem, per_item
from fpinv.radiometry import Sensor, as_amplitudes
from fpinv.solution import POOR_FIT_NOTE, Solution
from fpinv.solvers.driver import Monitor

NATURAL_PEAKS = (0.25, 1.3)  # a scene whose peak lies here is taken to be in [0, 1] already
POOR_FIT = 0.3  # a residual beyond what the noise explains
HOPELESS = 0.22  # a misfit, noise and all, against a peak of 1


def solve_cameras(
    captures: Sequence[Capture], solver: Solver, device: torch.device, monitor: Monitor
) -> list[Solution]:
    """Captures that share their cameras and their size, as one batch."""
    options, sensors = solver.options, [Sensor.estimate(capture) for capture in captures]
    if options.upsample not in (None, 1) or options.tile:
        raise InputError(
            "a camera array's image has its frames' size and is solved whole; leave out --upsample and --tile"
        )
    pairs = zip(sensors, captures, strict=True)
    amplitudes = torch.stack([as_amplitudes(sensor.read(capture, device), capture.setup) for sensor, capture in pairs])
    problem, unit = camera_problem(captures, amplitudes)
    centres = _images(problem.guess * per_item(unit))
    if options.noise_level is not None:
        problem = replace(problem, noise=options.noise_level / unit)
    if options.init is not None:
        start = solver.initial_image(problem.shape[1:]).abs().to(device)
        problem = replace(problem, guess=start / per_item(unit))
    outcome = solver(problem, monitor)
    images = outcome.estimate.clamp_min(0)
    cameras = captures[0].setup.cameras
    assert cameras
    squares = (camera_optics(cameras, captures[0].size, device).intensities(images).sqrt_() - amplitudes).square_()
    error, signal = (each.nanmean((1, 2, 3, 4)) for each in (squares, amplitudes.square()))
    poor = (error - problem.noise**2 > POOR_FIT**2 * signal) | (error > HOPELESS**2)
    by_frame, solutions = squares.nanmean((1, 3, 4)).sqrt().cpu().numpy(), []
    for item, (capture, image) in enumerate(zip(captures, _images(images * per_item(unit)), strict=True)):
        summary: dict[str, Any] = {
            "stop_reason": outcome.reasons[item].value,
            "residual": float((error[item] / signal[item]).sqrt()),
            "noise_level": float(problem.noise[item] * unit[item]),
            "dark_level": sensors[item].dark_level(capture),
        }
        if not cameras.overlap and capture.setup.frame_count > 1:
            summary["notes"] = ["the pupils do not overlap, so detail beyond the central camera's is a guess"]
        elif poor[item] and solver.key == "prior":  # the baselines may well fit poorly
            summary["notes"] = [POOR_FIT_NOTE]
        losses = outcome.losses[item].numpy()
        solutions.append(Solution(image, capture.setup, {}, summary, losses, by_frame[item], centres[item]))
    return solutions


def _images(batch: Tensor) -> np.ndarray:
    """(batch, channel, rows, columns) as (batch, rows, columns[, 3])."""
    return batch.permute(0, 2, 3, 1).squeeze(3).contiguous().cpu().numpy()


def camera_problem(captures: Sequence[Capture], amplitudes: Tensor) -> tuple[Problem, Tensor]:
    """The problem of `amplitudes` (batch, channel, frames, rows, columns), and its unit (batch,), by which they are
    divided in place."""
    cameras, device = captures[0].setup.cameras, amplitudes.device
    assert cameras
    radii = np.hypot(*cameras.centres().T)
    if radii.min() > cameras.aperture_px / 2:
        raise InputError(f"{captures[0].name}: no camera sees the zero frequency; check the grid and the overlap")
    bright = amplitudes[:, :, torch.from_numpy(radii <= cameras.aperture_px / 2)]
    counts = (~bright.isnan()).sum(2).float()
    for capture, count in zip(captures, counts, strict=True):
        if not count.sum((1, 2)).all():
            raise InputError(f"{capture.name}: the central cameras measured nothing; check the order of the frames")
    # A normalised blur fills the gaps between the samples; a far wider one fills what it leaves.
    sigma = per_item((1 / counts.mean((1, 2, 3))).sqrt().clamp_min(1))
    sums = bright.nansum(2)
    mean = sums.sum((2, 3), keepdim=True) / counts.sum((2, 3), keepdim=True)
    guess = (blur(sums, sigma) + 1e-3 / sigma**2 * mean) / (blur(counts, sigma) + 1e-3 / sigma**2)
    peaks = guess.flatten(1).amax(1)
    for capture, peak in zip(captures, peaks.tolist(), strict=True):
        if not 0 < peak < np.inf:
            raise InputError(f"{capture.name}: the central cameras saw no light; check the order of the frames")
    unit = torch.where((peaks > NATURAL_PEAKS[0]) & (peaks < NATURAL_PEAKS[1]), 1, peaks / 0.9)
    amplitudes /= per_item(unit)[..., None]
    noise = torch.tensor([camera_noise(cameras, frames) for frames in amplitudes], device=device)
    # Twins round alike, so they hide the noise that rounding adds.
    rounded = [capture.frames.dtype.kind in "ui" and capture.setup.frames.values == "amplitude" for capture in captures]
    noise = noise.maximum(torch.tensor(rounded, device=device) / 12**0.5 / unit)
    return Problem(camera_misfit(cameras, amplitudes), guess / per_item(unit), noise), unit
