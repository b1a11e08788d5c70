"""From what a sensor stored to intensities: its dark level, read noise, saturation and hot pixels."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.capture import Capture, Region
from fpinv.errors import InputError
from fpinv.physics.cameras import camera_noise
from fpinv.setup import Setup

SAMPLE_PIXELS = 200_000


def as_tensor(stored: np.ndarray, device: torch.device) -> Tensor:
    """Any real array, in single precision. Counts travel to the device in their own, smaller type."""
    kind = stored.dtype.newbyteorder("=") if stored.dtype.itemsize <= 4 else np.dtype(np.float32)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(stored, kind, order="C")).to(device).float()


def measured_mean(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`nanmean` over `axes` of values (...), but ten times as fast where nothing is NaN."""
    mean = values.mean(axes)
    return values.nanmean(axes) if mean.isnan().any() else mean


def as_amplitudes(values: Tensor, setup: Setup) -> Tensor:
    """A camera array's values (...) as amplitudes. Noise may take an intensity below zero, and keeps its sign."""
    return values if setup.frames.values == "amplitude" else values.sign() * values.abs().sqrt()


@dataclass(frozen=True)
class Sensor:
    """Levels in the unit of the stored values, or of their squares where a microscope stored amplitudes."""

    dark: float = 0.0
    read_noise: float = 0.0
    saturation: float = np.inf  # as stored

    @classmethod
    def estimate(cls, capture: Capture, region: Region | None = None) -> "Sensor":
        """From the frames themselves, where the setup is silent."""
        how, counts = capture.setup.frames, capture.frames.dtype.kind in "ui"
        stored = as_tensor(capture.stored(region), torch.device("cpu"))
        peaks, lows = stored.amax((2, 3)), stored.amin((2, 3))
        if not (peaks + lows).isfinite().all():
            peaks = stored.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax((2, 3))
            lows = stored.nan_to_num(torch.inf, torch.inf, torch.inf).amin((2, 3))
        if not peaks.max() > 0:
            raise InputError(
                f"{capture.name}: the frames hold no positive value below 1e38; check the exposure and the file"
            )
        if peaks.max() == lows.min() or (stored.shape[2:] == capture.size and not (peaks > lows).any()):
            raise InputError(
                f"{capture.name}: every pixel of a frame has the same value; check the exposure and the file"
            )
        if capture.setup.cameras and not counts:
            return cls(saturation=how.saturation_counts or np.inf)
        saturation = how.saturation_counts or _pile_up(stored[peaks > 0.9 * peaks.max()], float(peaks.max()))
        values = cls(saturation=saturation).values(capture, region, stored).flatten(0, 1).flatten(1)
        means = measured_mean(values, (1,))
        darkest = values[means.argsort()[: max(1, int((~means.isnan()).sum()) // 10)]].flatten()
        sample = darkest.numpy()[~np.isnan(darkest.numpy())]
        if len(sample) < 100 or not _has_dark_field(capture.setup, ~means.view(len(stored), -1)[0].isnan().numpy()):
            return cls(saturation=saturation)
        sample = sample[:: len(sample) // SAMPLE_PIXELS + 1]
        # Signal only adds light, so the darkest frames' lower tail is read noise about the dark level.
        three_below, two_below, median = np.quantile(sample, [0.00135, 0.02275, 0.5]).tolist()
        spread = two_below - three_below
        dark = min(two_below + 2 * spread, median)
        if capture.setup.cameras and how.values == "amplitude":
            dark = _level_under_amplitudes(sample, camera_noise(capture.setup.cameras, values.view(stored.shape)))
        stated = how.dark_counts is not None or capture.dark is not None
        return cls(0.0 if stated else max(dark, 0.0), max(spread, 0.5 if counts else 0.0), saturation)

    def values(self, capture: Capture, region: Region | None, stored: Tensor) -> Tensor:
        """`stored` (channel, frames, rows, columns), which is `region` of the capture, above the dark level.
        It is changed in place.

        NaN marks what was not measured or cannot be trusted. A microscope's amplitudes become intensities.
        """
        how = capture.setup.frames
        values = stored if stored.sum().isfinite() else stored.nan_to_num_(torch.nan, torch.nan, torch.nan)
        if self.saturation < np.inf:
            values.masked_fill_(values >= self.saturation, torch.nan)
        if (dark := capture.dark_frame(region)) is not None:
            values -= as_tensor(dark, stored.device)
        elif how.dark_counts:
            values -= how.dark_counts
        if (seen := capture.filter_mask(region)) is not None:
            values.masked_fill_(~as_tensor(seen, stored.device).bool(), torch.nan)
        if (unused := capture.setup.unused()).any():
            values[:, torch.from_numpy(unused)] = torch.nan
        if how.values == "amplitude" and not capture.setup.cameras:
            values *= values.abs()
        return values.sub_(self.dark) if self.dark else values

    def dark_level(self, capture: Capture) -> float:
        """Stated and estimated together, on average."""
        stated = float(capture.dark.mean()) if capture.dark is not None else capture.setup.frames.dark_counts or 0.0
        squared = capture.setup.frames.values == "amplitude" and not capture.setup.cameras
        return self.dark + (stated**2 if squared else stated)

    def read(self, capture: Capture, device: torch.device, region: Region | None = None) -> Tensor:
        """`values` of a region, read from the capture, at the shortest exposure."""
        values = self.values(capture, region, as_tensor(capture.stored(region), device))
        if capture.setup.frames.exposures_ms:
            power = 0.5 if capture.setup.cameras and capture.setup.frames.values == "amplitude" else 1
            values /= exposures(capture.setup).to(device)[:, None, None] ** power
        return values


def exposures(setup: Setup) -> Tensor:
    """Each frame's exposure (frames,), as a multiple of the shortest."""
    times = torch.tensor(setup.frames.exposures_ms or [1.0] * setup.frame_count)
    return times / times.min()


def _has_dark_field(setup: Setup, measured: np.ndarray) -> bool:
    """Whether a tenth of the `measured` frames (frames,) get no direct light, and so show the dark level."""
    if setup.cameras:
        radii = np.hypot(*setup.cameras.centres().T) / (setup.cameras.aperture_px / 2)
    else:
        lens, leds = setup.microscope
        radii = leds.radii() / lens.na
    return bool((radii[measured] > 1.15).sum() >= 0.1 * measured.sum())


def _level_under_amplitudes(counts: np.ndarray, noise: float) -> float:
    """The dark level of faint amplitudes (samples,), rounded to counts, whose noise has deviation `noise`.

    Unlike an intensity, a dark field's amplitude is hardly ever near zero, and its own tail would pass for noise.
    So the tail is matched to that of a Rayleigh distribution plus the noise, at the scale that fits its width.
    """
    random, shares = np.random.default_rng(0), [0.01, 0.2]
    low, high = np.quantile(counts + random.uniform(-0.5, 0.5, len(counts)), shares)
    signal, scatter = random.rayleigh(size=20_000), random.normal(0, math.hypot(noise, 0.4), 20_000)
    scales = np.linspace(0, 2 * (high - low), 24)[:, None]
    lows, highs = np.quantile(scales * signal + scatter, shares, axis=1)
    dark = float(low - np.interp(high - low, np.maximum.accumulate(highs - lows), lows))
    return dark if dark > (high - low) / 2 else 0.0  # a level that cannot be told from none is none


def _pile_up(stored: Tensor, top: float) -> float:
    """`top`, the largest of the values (...), if far more pixels have it than the values just below; else infinity."""
    near = stored.numpy()[(stored.numpy() > 0.9 * top) & (stored.numpy() <= top)]
    at_top, levels = int((near == top).sum()), len(np.unique(near))
    return top if at_top > 3 and levels > 2 and at_top > 3 * (len(near) - at_top) / (levels - 1) else np.inf


def hot_pixels(intensities: Tensor, read_noise: float) -> Tensor:
    """Which pixels (batch, rows, columns) of frames (batch, frames, rows, columns) are lit even in the darkest
    frames while their neighbours are not, as nothing that came through the lens can be."""
    darkest = measured_mean(intensities, (2, 3)).argsort(1)[:, : max(3, min(8, intensities.shape[1] // 8))]
    floor = intensities.take_along_dim(darkest[..., None, None], 1).nan_to_num(torch.inf).amin(1, keepdim=True)
    padded = pad(floor.nan_to_num(0, 0), (1, 1, 1, 1), mode="reflect")
    sides = padded[..., :-2].maximum(padded[..., 2:])
    lines = sides.maximum(padded[..., 1:-1])
    neighbours = lines[..., :-2, :].maximum(lines[..., 2:, :]).maximum(sides[..., 1:-1, :])
    typical = floor.nan_to_num(0, 0).abs().mean((2, 3), keepdim=True)
    return (floor.isfinite() & (floor > 8 * neighbours.clamp_min(0) + 8 * (read_noise + typical)))[:, 0]
