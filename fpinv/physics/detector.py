"""From the windows' intensities to frames: one linear map that sums over LEDs, coherent states and a pixel's area."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

# Along a wide frame, a pixel reads only the samples near it. Its interpolation fades between these distances.
WIDE_SAMPLES, FADING, REACH = 240, 8, 24
BLOCK_PX = 48

Band = tuple[tuple[slice, slice], ...]  # blocks of a matrix, as pixels and samples, outside which it is zero
WHOLE: Band = ((slice(None), slice(None)),)


def pixel_apertures(fill: Tensor, pixels: int, period: int, samples: int) -> tuple[Tensor, Band]:
    """The matrix (batch, pixels, samples) that takes a band-limited line of `samples` over `period` pixels to its
    means over the first `pixels`. Each is sensitive over the share `fill` (batch,) of its width."""
    cycles, places = torch.arange(samples // 2 + 1, device=fill.device), torch.arange(pixels, device=fill.device)
    turns = (places[:, None] * cycles) % period
    waves = torch.polar(torch.ones_like(turns, dtype=fill.dtype), turns * (-2 * torch.pi / period))
    matrix = torch.fft.irfft(torch.sinc(fill[:, None, None] * cycles / period) * waves, samples)
    if samples < WIDE_SAMPLES:
        return matrix, WHOLE
    gaps = torch.arange(samples, device=fill.device) - places[:, None] * (samples / period)
    distances = ((gaps + samples / 2) % samples - samples / 2).abs()
    fading = torch.cos(((distances - FADING) / (REACH - FADING)).clamp(0, 1) * (torch.pi / 2)) ** 2
    return matrix * fading, _band(pixels, period, samples) if fill.is_cpu else WHOLE


def _band(pixels: int, period: int, samples: int) -> Band:
    blocks = []
    for start in range(0, pixels, BLOCK_PX):
        stop = min(start + BLOCK_PX, pixels)
        low, high = start * samples // period + 1 - REACH, (stop - 1) * samples // period + 1 + REACH
        if high - low >= samples:
            return WHOLE
        for turn in (-samples, 0, samples):  # the line is periodic
            if (first := max(low + turn, 0)) < (last := min(high + turn, samples)):
                blocks.append((slice(start, stop), slice(first, last)))
    return tuple(blocks)


def _across(matrix: Tensor, band: Band, images: Tensor) -> Tensor:
    """A `matrix` (batch, new, columns) times each row of images (batch, count, rows, columns)."""
    lines = images.flatten(1, 2)
    if band == WHOLE:
        return (lines @ matrix.mT).unflatten(1, images.shape[1:3])
    out = lines.new_zeros(*lines.shape[:2], matrix.shape[1])
    for new, old in band:
        out[..., new].baddbmm_(lines[..., old], matrix[:, new, old].mT.expand(len(lines), -1, -1))
    return out.unflatten(1, images.shape[1:3])


def _down(matrix: Tensor, band: Band, images: Tensor) -> Tensor:
    """A `matrix` (batch, new, rows) times each column of images (batch, count, rows, columns)."""
    if band == WHOLE:
        return matrix[:, None] @ images
    matrices, planes = matrix[:, None].expand(*images.shape[:2], -1, -1).flatten(0, 1), images.flatten(0, 1)
    out = planes.new_zeros(len(planes), matrix.shape[1], planes.shape[2])
    for new, old in band:
        out[:, new].baddbmm_(matrices[:, new, old], planes[:, old])
    return out.unflatten(0, images.shape[:2])


def _transposed(band: Band) -> Band:
    return tuple((samples, pixels) for pixels, samples in band)


@dataclass(frozen=True)
class Detector:
    """A leading axis of 1 is shared by the whole batch. By default, each window is a frame, sampled at points."""

    mix: Tensor | None = None  # (batch, frames, windows): how much of each window's intensity is in each frame
    spans: tuple[tuple[int, int], ...] = ()  # with `mix`: the range of windows outside which a frame has none
    down: Tensor | None = None  # (batch, rows, samples), from `pixel_apertures`
    across: Tensor | None = None  # (batch, columns, samples)
    bands: tuple[Band, Band] = (WHOLE, WHOLE)  # of those two

    def windows_of(self, frames: slice) -> slice:
        if self.mix is None:
            return frames
        firsts, lasts = zip(*self.spans[frames], strict=True)
        return slice(min(firsts), max(lasts))

    def runs(self, size: int) -> Iterator[slice]:
        """Runs of frames that have about `size` windows, and share none with the next run."""
        start, reach = 0, 0
        for frame, (first, last) in enumerate(self.spans):
            if frame > start and first >= reach and last - self.spans[start][0] > size:
                yield slice(start, frame)
                start = frame
            reach = max(reach, last)
        yield slice(start, len(self.spans))

    def by_window(self, values: Tensor) -> Tensor:
        """Values (batch, frames), shared out among the windows as their light is: (batch, windows)."""
        return values if self.mix is None else (values[:, None] @ self.mix.detach())[:, 0]

    def read(self, intensities: Tensor, frames: slice) -> tuple[Tensor, list[Tensor]]:
        """The intensities (batch, channel, windows, samples) of a run's windows to its frames (batch, channel,
        frames, pixels). Also returns what `spread` needs to differentiate the detector itself."""
        steps = [intensities]
        if self.mix is not None:
            intensities = self.mix[:, None, frames, self.windows_of(frames)] @ intensities
        if self.down is not None and self.across is not None:
            images = intensities.view(len(intensities), -1, self.down.shape[2], self.across.shape[2])
            narrowed = _across(self.across, self.bands[1], images)
            steps += [images, narrowed]
            intensities = _down(self.down, self.bands[0], narrowed).view(*intensities.shape[:3], -1)
        return intensities, steps

    def spread(self, slopes: Tensor, frames: slice, steps: list[Tensor], gradient: "Detector | None" = None) -> Tensor:
        """The adjoint of `read`. The tensors that `gradient` has, each with a whole batch, gain the derivatives of
        the sum of `slopes` times the frames."""
        if self.down is not None and self.across is not None:
            images = slopes.view(len(slopes), -1, self.down.shape[1], self.across.shape[1])
            narrowed = _down(self.down.mT, _transposed(self.bands[0]), images)
            if gradient and gradient.down is not None and gradient.across is not None:
                gradient.down.add_((images @ steps[2].mT).sum(1))
                gradient.across.add_(narrowed.flatten(1, 2).mT @ steps[1].flatten(1, 2))
            slopes = _across(self.across.mT, _transposed(self.bands[1]), narrowed).view(*slopes.shape[:3], -1)
        if self.mix is not None:
            windows = self.windows_of(frames)
            if gradient and gradient.mix is not None:
                gradient.mix[:, frames, windows] = (slopes @ steps[0].mT).sum(1)
            slopes = self.mix[:, None, frames, windows].mT @ slopes
        return slopes
