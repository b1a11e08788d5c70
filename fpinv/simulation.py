"""Frames from an object: `fpinv.simulate`, and what a result predicts."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.io.images import LUMA, read_image
from fpinv.io.setups import read_setup
from fpinv.microscope.checks import Design, faults
from fpinv.microscope.tiles import predict_tiled
from fpinv.physics.cameras import camera_optics
from fpinv.physics.leds import Grids, Microscope, Rim
from fpinv.problem import channels_first
from fpinv.radiometry import exposures
from fpinv.setup import Setup
from fpinv.solution import Calibrated, Solution

CPU = torch.device("cpu")
MAX_PIXELS = 2**31


def simulate(
    image: Any,
    setup: Setup | Mapping[str, Any] | str | Path,
    phase: Any = None,
    ratio: float = 1.0,
    noise: float = 0.0,
    photons: float | None = None,
    upsample: int | None = None,
    seed: int = 0,
) -> Capture:
    """What an instrument would measure of a periodic object. The capture carries the object as its truth.

    `image` is a file or an array (rows, columns[, 3]): an amplitude with white at 1, or a complex field.
    `phase`, likewise, has white at 2 pi. `ratio` is the share of the pixels that is kept; `noise` is the deviation
    of Gaussian noise on the amplitude; `photons` is the mean count for an intensity of 1, if there is shot noise.
    A microscope's frames are `upsample` times smaller than the image.
    """
    if not (0 < ratio <= 1 and 0 <= noise < math.inf and (photons is None or 0 < photons < 1e15)):
        raise InputError("ratio must lie in (0, 1], noise must not be negative, and photons must be positive")
    name = Path(image).stem if isinstance(image, str | Path) else "simulated"
    setup, truth = read_setup(setup), read_image(image)
    if not np.isfinite(truth).all():
        raise InputError(f"{name}: the image holds values that are not finite; replace them")
    if truth.size * setup.frame_count > MAX_PIXELS * (1 if setup.cameras else 16):
        raise InputError(f"{name}: {setup.frame_count} frames of this size are too much to simulate; crop the image")
    if setup.cameras:
        if phase is not None or np.iscomplexobj(truth):
            raise InputError("a camera array images a real scene; leave out the phase, or use a microscope's setup")
        intensities = _camera_intensities(truth, setup)
    else:
        truth, intensities = _microscope_intensities(truth, phase, setup, upsample, name)
    random = torch.Generator().manual_seed(seed)
    intensities *= exposures(setup)[:, None, None]
    if photons:
        intensities = torch.poisson(photons * intensities, random) / photons
    amplitudes = intensities.sqrt_()
    if noise:
        amplitudes += noise * torch.randn(amplitudes.shape, generator=random)
    if ratio < 1:
        pixels = amplitudes[0].numel()
        kept = np.zeros(pixels, bool)
        kept[np.random.default_rng(seed).choice(pixels, math.ceil(round(ratio * pixels, 6)), replace=False)] = True
        amplitudes.masked_fill_(~torch.from_numpy(kept).view_as(amplitudes[0]), torch.nan)
    plain = setup.changed(frames={"dark_counts": None, "dark_file": None, "bayer": None, "crop_px": None})
    values = amplitudes if setup.frames.values == "amplitude" else amplitudes * amplitudes.abs()
    return Capture(_as_stored(values, plain), plain, name, truth)


def _camera_intensities(image: np.ndarray, setup: Setup) -> Tensor:
    """(channel, frames, rows, columns)."""
    assert setup.cameras
    return camera_optics(setup.cameras, image.shape[:2], CPU).intensities(channels_first(image))[0]


def _microscope_intensities(
    image: np.ndarray, phase: Any, setup: Setup, upsample: int | None, name: str
) -> tuple[np.ndarray, Tensor]:
    """The field, cropped to a whole number of the frames' pixels, and its frames (channel, frames, rows, columns)."""
    colours = len(setup.microscope[0].wavelengths_um)
    planes = [image] if phase is None else [image, read_image(phase)]
    if planes[0].shape[:2] != planes[-1].shape[:2]:
        raise InputError(
            f"{name}: the amplitude is {planes[0].shape[:2]} and the phase {planes[1].shape[:2]}; crop one"
        )
    planes = [np.atleast_3d(plane @ LUMA if plane.ndim == 3 and colours == 1 else plane) for plane in planes]
    field = planes[0] * (np.exp(2j * np.pi * planes[1]) if planes[1:] else 1)
    if found := faults(setup, image.shape[:2]):
        raise InputError(f"{name}: {found[0]}")
    upsample = upsample or Design.of(setup).upsample
    size = (image.shape[0] // upsample, image.shape[1] // upsample)
    if min(size) < 8:
        raise InputError(f"{name}: too small to be shrunk {upsample} times; give at least {8 * upsample} pixels a side")
    shape = (size[0] * upsample, size[1] * upsample)
    field = np.broadcast_to(field[: shape[0], : shape[1]], (*shape, colours)).astype(np.complex64)
    frames = [
        replace(Microscope.of(part, CPU), rim=Rim.SHARP).intensities(plane[None, None], Grids(size, size, shape))[0]
        for part, plane in zip(setup.by_wavelength(), channels_first(field)[0], strict=True)
    ]
    return field[..., 0] if colours == 1 else field, torch.cat(frames)


def _as_stored(values: Tensor, setup: Setup) -> np.ndarray:
    """(channel, frames, rows, columns) as (frames, rows, columns[, 3]), in the orientation that `setup` undoes."""
    how = setup.frames
    values = values.flip([axis for axis, flipped in ((2, how.flip_rows), (3, how.flip_columns)) if flipped])
    values = (values.mT if how.transpose else values).permute(1, 2, 3, 0)
    return values.squeeze(3).contiguous().numpy()


def predict(result: Solution) -> np.ndarray:
    setup = result.setup
    if setup.cameras:
        intensities = _camera_intensities(result.field, setup) * exposures(setup)[:, None, None]
    else:
        planes = channels_first(result.field)[0]
        intensities = torch.stack(
            [_predicted(each, plane, result.upsample) for each, plane in zip(result.microscopes, planes, strict=True)]
        )
    values = intensities.clamp_min_(0).sqrt_() if setup.frames.values == "amplitude" else intensities
    return _as_stored(values, setup) + np.float32(result.summary.get("dark_level", 0))


def _predicted(found: Calibrated, field: Tensor, upsample: int) -> Tensor:
    """Intensities (frames, rows, columns) of a field (rows, columns)."""
    microscope = replace(Microscope.of(found.setup, CPU), rim=Rim(found.rim))
    if found.surround is None:
        radius_mm = found.setup.microscope[1].wavefront_radius_mm
        pupils = None if found.tile_pupils is None else torch.from_numpy(found.tile_pupils)
        signal = predict_tiled(field, microscope, 1e-3 / radius_mm if radius_mm else 0.0, upsample, pupils)
    else:
        frame, grid = ((shape[0] // upsample, shape[1] // upsample) for shape in (field.shape, found.surround.shape))
        microscope = replace(microscope, sines=torch.from_numpy(found.sines)[None])
        optics = microscope.optics(Grids(frame, grid, found.surround.shape))
        optics = optics.aberrated(None if found.aberration is None else channels_first(found.aberration))
        signal = optics.intensities(channels_first(found.surround))[0, 0]
    return signal * exposures(found.setup)[:, None, None] + torch.from_numpy(found.background)[:, None, None]
