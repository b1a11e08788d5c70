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
from fpinv.instruments.radiometry import exposures, signed_power
from fpinv.io.images import LUMA, read_image, read_scene
from fpinv.io.layouts import colours_last
from fpinv.io.setups import read_setup
from fpinv.physics.leds import Patterns
from fpinv.physics.misfit import TINY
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
    brightness: Any = None,
) -> Capture:
    """What an instrument would measure of a periodic object. The capture carries the object as its truth.

    `image` is a file or an array (rows, columns[, 3]): an amplitude with white at 1, or a complex field.
    `phase`, likewise, has white at 2 pi. `ratio` is the share of the pixels that is kept; `noise` is the deviation
    of Gaussian noise on the amplitude; `photons` is the mean count for an intensity of 1, if there is shot noise.
    A microscope's frames are `upsample` times smaller than the image. With `lab`, they are as a lab gets them: counts
    of a specimen that goes on beyond them, through a microscope that is a little off what the setup says.

    `brightness` (LEDs,) multiplies each LED's intensity; as (frames, LEDs), it replaces the setup's patterns. If it,
    `image` or `phase` is a tensor that requires a gradient, the capture's `tensor` holds the frames under autograd.
    """
    if not (0 < ratio <= 1 and 0 <= noise < math.inf and (photons is None or 0 < photons < 1e15)):
        raise InputError("ratio must lie in (0, 1], noise must not be negative, and photons must be positive")
    name = printable(Path(image).stem) if isinstance(image, str | Path) else "simulated"
    inputs, setup, truth = paths_among(image, phase, setup), read_setup(setup), read_scene(image)
    if not np.isfinite(truth).all():
        raise InputError(f"{name}: the image holds values that are not finite; replace them")
    instrument, lit, levels = instrument_of(setup), setup, None
    traced = torch.is_grad_enabled() and any(map(_needs_gradient, (image, phase, brightness)))
    if lab and (traced or brightness is not None):
        raise InputError("a lab's frames keep no gradients and take no brightness; leave out lab")
    if brightness is not None:
        levels = _levels(brightness, setup)
        lit, setup = _driven(setup, None), _driven(setup, levels)
    if truth.size * max(setup.frame_count, lit.frame_count) > MAX_PIXELS * (16 if instrument.complex_object else 1):
        raise InputError(f"{name}: {setup.frame_count} frames of this size are too much to simulate; crop the image")
    try:
        truth, size = instrument.stage(truth, None if phase is None else read_image(phase), setup, upsample)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    upsample, random = len(truth) // size[0], torch.Generator().manual_seed(seed)
    field, actual = labs.as_in_a_lab(truth, setup, upsample, seed) if lab else (truth, lit)
    wide, margin = (field.shape[0] // upsample, field.shape[1] // upsample), labs.MARGIN_PX if lab else 0
    operators = instrument.optics(actual, wide, upsample, CPU)
    scene = _traced(channels_first(field), image, phase) if traced else channels_first(field)
    parts = zip(operators, scene.chunk(len(operators), 1), strict=True)
    intensities = torch.cat([optics.intensities(part)[0] for optics, part in parts]).clamp_min_(0)
    if levels is not None:
        intensities = torch.einsum("fl,clyx->cfyx", levels, intensities)
    intensities = (
        intensities[..., margin : margin + size[0], margin : margin + size[1]] * exposures(setup)[:, None, None]
    )
    if lab:
        counts = torch.poisson((photons or labs.PHOTONS) * intensities + labs.STRAY_COUNTS, random) + labs.DARK_COUNTS
        intensities = (counts + labs.READ_NOISE * torch.randn(counts.shape, generator=random)).round_()
    elif photons:
        counted = torch.poisson(photons * intensities.detach(), random) / photons
        intensities = _as_shot_noise(counted, intensities) if traced else counted
    # A root has no slope at zero. The same tiny intensity keeps the misfit's gradient finite.
    amplitudes = (intensities + TINY).sqrt().clone() if traced else intensities.sqrt_()
    if noise:
        amplitudes += noise * torch.randn(amplitudes.shape, generator=random)
    values = signed_power(amplitudes, 2 * setup.frames.exponent)
    if ratio < 1:
        pixels = amplitudes[0].numel()
        kept = np.zeros(pixels, bool)
        kept[np.random.default_rng(seed).choice(pixels, math.ceil(round(ratio * pixels, 6)), replace=False)] = True
        values = values.masked_fill(~torch.from_numpy(kept).view_as(values[0]), torch.nan)
    how = dict.fromkeys(("dark_counts", "dark_file", "bayer", "crop_px", "crosstalk"))
    plain = setup.changed(frames=how | {"periodic": not lab if instrument.complex_object else None})
    values = values.round_() if lab and setup.frames.values == "intensity" else values
    frames = _as_stored(values, plain)
    return Capture(frames.numpy(force=True), plain, name, truth, inputs=inputs, tensor=frames if traced else None)


def _needs_gradient(given: Any) -> bool:
    return isinstance(given, Tensor) and given.requires_grad


def _traced(scene: Tensor, image: Any, phase: Any) -> Tensor:
    """The staged `scene` (1, channel, rows, columns) once more, from its pictures and under autograd."""

    def plane(given: Any) -> Tensor:
        if _needs_gradient(given):
            order = channels_first(colours_last(np.arange(given.numel()).reshape(given.shape)))
            values = given.to(CPU, torch.complex64 if given.is_complex() else torch.float32).flatten()[order]
        else:
            values = channels_first(read_scene(given) if given is image else read_image(given))
        if values.shape[1] > scene.shape[1]:
            values = (values * torch.from_numpy(LUMA)[:, None, None]).sum(1, keepdim=True)
        return values[..., : scene.shape[2], : scene.shape[3]]

    field = plane(image) if phase is None else plane(image) * torch.exp(2j * torch.pi * plane(phase))
    return field.to(scene.dtype).expand_as(scene)


def _as_shot_noise(counted: Tensor, intensities: Tensor) -> Tensor:
    """The `counted` intensities, as their means plus a noise that grows with the root of those. Both are (channel,
    frames, rows, columns)."""
    means = intensities.detach()
    return counted + (intensities - means) * (1 + (counted - means) / (2 * means + TINY))


def _levels(brightness: Any, setup: Setup) -> Tensor:
    """How brightly each LED is driven in each frame: (frames, LEDs)."""
    if not setup.leds:
        raise InputError("a camera array has no LEDs; leave out the brightness, or use a microscope's setup")
    drive, levels = Patterns(setup.leds, CPU).drive, torch.as_tensor(brightness).to(CPU, torch.float32)
    if levels.ndim not in (1, 2) or levels.shape[-1] != drive.shape[1]:
        raise InputError(f"brightness must be ([frames,] {drive.shape[1]} LEDs), not {tuple(levels.shape)}")
    levels = levels if levels.ndim == 2 else levels * drive
    if not (levels.isfinite().all() and levels.min() >= 0 and levels.any(1).all()):
        raise InputError("brightness must not be negative, and each frame needs some light")
    return levels


def _driven(setup: Setup, levels: Tensor | None) -> Setup:
    """With its LEDs at these `levels` (frames, LEDs), or with a frame for each."""
    leds = setup.microscope[1]
    setup = setup.with_sines(leds.directions().tolist()) if leds.sources else setup
    patterns, drives = None, None
    if levels is not None:
        patterns, drives = [row.nonzero()[:, 0].tolist() for row in levels], [row[row > 0].tolist() for row in levels]
    how: dict[str, Any] = {} if len(patterns or []) == setup.frame_count else {"exposures_ms": None, "skip": []}
    return setup.changed(frames=how, leds={"patterns": patterns, "pattern_brightness": drives})


def _as_stored(values: Tensor, setup: Setup) -> Tensor:
    """(channel, frames, rows, columns) as (frames, rows, columns[, 3]), in the orientation that `setup` undoes."""
    how = setup.frames
    values = values.flip([axis for axis, flipped in ((2, how.flip_rows), (3, how.flip_columns)) if flipped])
    values = (values.mT if how.transpose else values).permute(1, 2, 3, 0)
    return values.squeeze(3).contiguous()


def predict(result: Result) -> np.ndarray:
    setup = result.setup
    intensities = instrument_of(setup).predict(result)
    values = intensities if setup.frames.exponent == 1 else intensities.clamp_min_(0).pow_(setup.frames.exponent)
    return _as_stored(values, setup).numpy() + np.float32(result.dark_level)
