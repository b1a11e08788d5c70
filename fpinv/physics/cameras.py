"""The camera array: discs at whole bins of a real scene's spectrum, and frames of the scene's own size."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpinv.physics.misfit import Likelihood, Measurements, Misfit, amplitude
from fpinv.physics.optics import Optics, Size
from fpinv.setup import Cameras

MIN_TWINS = 12  # fewer pairs say too little about the noise


def camera_optics(cameras: Cameras, shape: Size, device: torch.device) -> Optics:
    """Pupils are cut off at the spectrum's edge, never wrapped."""
    radius = cameras.aperture_px / 2
    size = torch.tensor(shape)
    window = size.clamp_max(2 * math.floor(radius) + 1)
    centres = torch.from_numpy(cameras.centres()).long() + size // 2
    corners = (centres - math.floor(radius)).clamp_min(0).minimum(size - window)
    down, across = ((corners - centres)[:, axis, None] + torch.arange(int(window[axis])) for axis in (0, 1))
    discs = down[:, :, None] ** 2 + across[:, None] ** 2 <= radius**2
    return Optics(shape, shape, shape, corners[None].to(device), discs[None].to(device, torch.complex64), real=True)


def _has_twins(cameras: Cameras, shape: Size) -> bool:
    """Opposite cameras see the same picture of a real scene, unless a pupil takes in an unpaired edge bin."""
    reach = np.abs(cameras.centres()).max(0) + math.floor(cameras.aperture_px / 2)
    return all(length % 2 or far < length // 2 for far, length in zip(reach, shape, strict=True))


def camera_misfit(cameras: Cameras, amplitudes: Tensor, likelihood: Likelihood = amplitude) -> Misfit:
    """For frames (batch, channel, frames, rows, columns), NaN where unmeasured.

    Under the amplitude loss, merging each frame with its twin halves the transforms and leaves the loss as it is.
    """
    shape = (amplitudes.shape[3], amplitudes.shape[4])
    optics = camera_optics(cameras, shape, amplitudes.device)
    if likelihood is not amplitude or not _has_twins(cameras, shape):
        return Misfit(optics, Measurements.of(amplitudes), likelihood=likelihood)
    half = (optics.frames + 1) // 2
    pairs = torch.stack([amplitudes[:, :, :half], amplitudes[:, :, -half:].flip(2)])
    pairs[1, :, :, optics.frames // 2 :] = torch.nan  # the middle camera is its own twin
    merged = Measurements.of(pairs.nanmean(0), (~pairs.isnan()).sum(0, dtype=amplitudes.dtype))
    misfit = Misfit(optics.select(torch.arange(half, device=amplitudes.device)), merged)
    return replace(misfit, constant=(pairs[0] - pairs[1]).square().nansum((1, 2, 3, 4)) / 4)


def camera_noise(cameras: Cameras, amplitudes: Tensor) -> float:
    """The noise's deviation in frames (channel, frames, rows, columns), in their unit, NaN where unmeasured.

    A pixel that two twins both measured differs by noise alone. Without enough of those, the darkest frames'
    neighbouring pixels serve: they differ mostly by noise.
    """
    if _has_twins(cameras, (amplitudes.shape[2], amplitudes.shape[3])):
        differences = (amplitudes - amplitudes.flip(1))[:, : amplitudes.shape[1] // 2]
        if (~differences.isnan()).sum() >= MIN_TWINS:
            return math.sqrt(differences.square().nanmean() / 2)
    darkest = amplitudes.nanmean((0, 2, 3)).argsort()[: max(1, amplitudes.shape[1] // 4)]
    frames = amplitudes[:, darkest]
    differences = torch.cat([frames.diff(dim=2).flatten(), frames.diff(dim=3).flatten()])
    return 1.4826 * float(differences.abs().nanmedian().nan_to_num(0)) / math.sqrt(2)
