"""Frames from an object: `fpinv.simulate`, and what a result predicts."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture
from fpinv.devices import CPU
from fpinv.errors import InputError
from fpinv.files import paths_among, printable
from fpinv.instruments import instrument_of
from fpinv.instruments.microscope import lab as labs
from fpinv.instruments.radiometry import exposures
from fpinv.io.images import read_image, read_scene
from fpinv.io.setups import read_setup
from fpinv.problem import channels_first
from fpinv.result import Result
from fpinv.setup import Setup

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
    lab: bool = False,
) -> Capture:
    """What an instrument would measure of a periodic object. The capture carries the object as its truth.

    `image` is a file or an array (rows, columns[, 3]): an amplitude with white at 1, or a complex field.
    `phase`, likewise, has white at 2 pi. `ratio` is the share of the pixels that is kept; `noise` is the deviation
    of Gaussian noise on the amplitude; `photons` is the mean count for an intensity of 1, if there is shot noise.
    A microscope's frames are `upsample` times smaller than the image. With `lab`, they are as a lab gets them: counts
    of a specimen that goes on beyond them, through a microscope that is a little off what the setup says.
    """
    if not (0 < ratio <= 1 and 0 <= noise < math.inf and (photons is None or 0 < photons < 1e15)):
        raise InputError("ratio must lie in (0, 1], noise must not be negative, and photons must be positive")
    name = printable(Path(image).stem) if isinstance(image, str | Path) else "simulated"
    inputs, setup, truth = paths_among(image, phase, setup), read_setup(setup), read_scene(image)
    if not np.isfinite(truth).all():
        raise InputError(f"{name}: the image holds values that are not finite; replace them")
    instrument = instrument_of(setup)
    if truth.size * setup.frame_count > MAX_PIXELS * (16 if instrument.complex_object else 1):
        raise InputError(f"{name}: {setup.frame_count} frames of this size are too much to simulate; crop the image")
    try:
        truth, size = instrument.stage(truth, None if phase is None else read_image(phase), setup, upsample)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    upsample, random = len(truth) // size[0], torch.Generator().manual_seed(seed)
    field, actual = labs.as_in_a_lab(truth, setup, upsample, seed) if lab else (truth, setup)
    wide, margin = (field.shape[0] // upsample, field.shape[1] // upsample), labs.MARGIN_PX if lab else 0
    operators = instrument.optics(actual, wide, upsample, CPU)
    parts = zip(operators, channels_first(field).chunk(len(operators), 1), strict=True)
    intensities = torch.cat([optics.intensities(part)[0] for optics, part in parts]).clamp_min_(0)
    intensities = (
        intensities[..., margin : margin + size[0], margin : margin + size[1]] * exposures(setup)[:, None, None]
    )
    if lab:
        counts = torch.poisson((photons or labs.PHOTONS) * intensities + labs.STRAY_COUNTS, random) + labs.DARK_COUNTS
        intensities = (counts + labs.READ_NOISE * torch.randn(counts.shape, generator=random)).round_()
    elif photons:
        intensities = torch.poisson(photons * intensities, random) / photons
    amplitudes = intensities.sqrt_()
    if noise:
        amplitudes += noise * torch.randn(amplitudes.shape, generator=random)
    if ratio < 1:
        pixels = amplitudes[0].numel()
        kept = np.zeros(pixels, bool)
        kept[np.random.default_rng(seed).choice(pixels, math.ceil(round(ratio * pixels, 6)), replace=False)] = True
        amplitudes.masked_fill_(~torch.from_numpy(kept).view_as(amplitudes[0]), torch.nan)
    how = dict.fromkeys(("dark_counts", "dark_file", "bayer", "crop_px", "crosstalk"))
    plain = setup.changed(frames=how | {"periodic": not lab if instrument.complex_object else None})
    values = amplitudes if setup.frames.values == "amplitude" else amplitudes * amplitudes.abs()
    values = values.round_() if lab and setup.frames.values == "intensity" else values
    return Capture(_as_stored(values, plain), plain, name, truth, inputs=inputs)


def _as_stored(values: Tensor, setup: Setup) -> np.ndarray:
    """(channel, frames, rows, columns) as (frames, rows, columns[, 3]), in the orientation that `setup` undoes."""
    how = setup.frames
    values = values.flip([axis for axis, flipped in ((2, how.flip_rows), (3, how.flip_columns)) if flipped])
    values = (values.mT if how.transpose else values).permute(1, 2, 3, 0)
    return values.squeeze(3).contiguous().numpy()


def predict(result: Result) -> np.ndarray:
    setup = result.setup
    intensities = instrument_of(setup).predict(result)
    values = intensities.clamp_min_(0).sqrt_() if setup.frames.values == "amplitude" else intensities
    return _as_stored(values, setup) + np.float32(result.dark_level)
