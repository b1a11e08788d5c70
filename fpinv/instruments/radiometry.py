"""From what a sensor stored to intensities: its dark level, read noise, saturation and hot pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.capture import Capture, Region
from fpinv.devices import CPU
from fpinv.errors import InputError
from fpinv.setup import Setup

SAMPLE_PIXELS = 200_000
USUAL_DARK_COUNTS = 100


def as_tensor(stored: np.ndarray, device: torch.device) -> Tensor:
    """Any real array, in single precision. Counts travel to the device in their own, smaller type."""
    kind = stored.dtype.newbyteorder("=") if stored.dtype.itemsize <= 4 else np.dtype(np.float32)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(stored, kind, order="C")).to(device).float()


def measured_mean(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`nanmean` over `axes` of values (...), but ten times as fast where nothing is NaN."""
    mean = values.mean(axes)
    return values.nanmean(axes) if mean.isnan().any() else mean


def signed_power(values: Tensor, exponent: float) -> Tensor:
    """Of values (...). Noise may take one below zero, and keeps its sign."""
    return values if exponent == 1 else values.abs().pow(exponent).copysign(values)


def as_amplitudes(values: Tensor, setup: Setup) -> Tensor:
    """Values (...) as amplitudes."""
    return signed_power(values, 1 if setup.frames.values == "amplitude" else 0.5)


def read_checked(capture: Capture, region: Region | None = None) -> tuple[Tensor, Tensor]:
    """A region as stored (channel, frames, rows, columns), and each frame's peak (channel, frames). Frames that
    hold nothing are refused."""
    stored = as_tensor(capture.stored(region), CPU)
    peaks, lows = stored.amax((2, 3)), stored.amin((2, 3))
    if not (peaks + lows).isfinite().all():
        peaks = stored.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax((2, 3))
        lows = stored.nan_to_num(torch.inf, torch.inf, torch.inf).amin((2, 3))
    if not peaks.max() > 0:
        raise InputError(
            f"{capture.name}: the frames hold no positive value below 1e38; check the exposure and the file"
        )
    if peaks.max() == lows.min() or (stored.shape[2:] == capture.size and not (peaks > lows).any()):
        raise InputError(f"{capture.name}: every pixel of a frame has the same value; check the exposure and the file")
    return stored, peaks


@dataclass(frozen=True)
class Sensor:
    """Levels in the unit of its `values`."""

    squares: bool = False  # whether stored amplitudes are read as intensities
    dark: float = 0.0
    read_noise: float = 0.0
    saturation: float = np.inf  # as stored
    dark_spread: float = 0.0  # how far `dark` may be off

    def estimate(
        self,
        capture: Capture,
        region: Region | None,
        stored: Tensor,
        peaks: Tensor,
        radii: np.ndarray,
        dark_level: Callable[[np.ndarray, Tensor], float] | None = None,
    ) -> "Sensor":
        """With levels from what `read_checked` gave, where the setup is silent. The frames' pupils lie `radii`
        (frames,) of their own radii off the axis. `dark_level`, of the faintest values and of all, replaces ours."""
        how, counts = capture.setup.frames, capture.in_counts
        saturation = how.saturation_counts or _pile_up(stored[peaks > 0.9 * peaks.max()], float(peaks.max()))
        sensor = replace(self, saturation=saturation)
        values = sensor.values(capture, region, stored).flatten(0, 1).flatten(1)
        means = measured_mean(values, (1,))
        darkest = values[means.argsort()[: max(1, int((~means.isnan()).sum()) // 10)]].flatten()
        sample, measured = darkest.numpy()[~np.isnan(darkest.numpy())], ~means.view(len(stored), -1)[0].isnan().numpy()
        stated = how.dark_counts is not None or capture.dark is not None
        if len(sample) < 100 or (radii[measured] > 1.15).mean() < 0.1:  # no frames show the dark level
            most = 0.0 if stated or not len(sample) else 0.15 * abs(float(np.quantile(sample, 0.01)))
            return replace(sensor, dark_spread=min(most, USUAL_DARK_COUNTS) if counts and not self.squares else most)
        sample = sample[:: len(sample) // SAMPLE_PIXELS + 1]
        # Signal only adds light, so the darkest frames' lower tail is read noise about the dark level.
        three_below, two_below, median = np.quantile(sample, [0.00135, 0.02275, 0.5]).tolist()
        spread = two_below - three_below
        dark = dark_level(sample, values.view(stored.shape)) if dark_level else min(two_below + 2 * spread, median)
        read_noise = max(spread, 0.5 if counts else 0.0)
        return replace(sensor, dark=0.0 if stated else dark, read_noise=read_noise, dark_spread=3 * read_noise)

    def values(self, capture: Capture, region: Region | None, stored: Tensor) -> Tensor:
        """`stored` (channel, frames, rows, columns), which is `region` of the capture, above the dark level.
        It is changed in place.

        NaN marks what was not measured or cannot be trusted.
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
        values = signed_power(values, (1 + self.squares) / how.gamma)
        return values.sub_(self.dark) if self.dark else values

    def read(self, capture: Capture, device: torch.device, region: Region | None = None) -> Tensor:
        """`values` of a region, read from the capture, at the shortest exposure."""
        values = self.values(capture, region, as_tensor(capture.stored(region), device))
        if capture.setup.frames.exposures_ms:
            power = 0.5 if capture.setup.frames.values == "amplitude" and not self.squares else 1
            values /= exposures(capture.setup).to(device)[:, None, None] ** power
        return values


def stated_dark(capture: Capture) -> float:
    """The dark level that its setup gives, on average, as stored."""
    return float(capture.dark.mean()) if capture.dark is not None else capture.setup.frames.dark_counts or 0.0


def exposures(setup: Setup) -> Tensor:
    """Each frame's exposure (frames,), as a multiple of the shortest."""
    times = torch.tensor(setup.frames.exposures_ms or [1.0] * setup.frame_count)
    return times / times.min()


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
