"""From the windows' intensities to frames: one linear map that sums over LEDs, coherent states and a pixel's area."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor


def pixel_apertures(fill: Tensor, pixels: int, period: int, samples: int) -> Tensor:
    """The matrix (batch, pixels, samples) that takes a band-limited line of `samples` over `period` pixels to its
    means over the first `pixels`. Each is sensitive over the share `fill` (batch,) of its width."""
    cycles = torch.arange(samples // 2 + 1, device=fill.device)
    turns = (torch.arange(pixels, device=fill.device)[:, None] * cycles) % period
    waves = torch.polar(torch.ones_like(turns, dtype=fill.dtype), turns * (-2 * torch.pi / period))
    return torch.fft.irfft(torch.sinc(fill[:, None, None] * cycles / period) * waves, samples)


@dataclass(frozen=True)
class Detector:
    """A leading axis of 1 is shared by the whole batch. By default, each window is a frame, sampled at points."""

    mix: Tensor | None = None  # (batch, frames, windows): how much of each window's intensity is in each frame
    spans: tuple[tuple[int, int], ...] = ()  # with `mix`: the range of windows outside which a frame has none
    down: Tensor | None = None  # (batch, rows, samples), from `pixel_apertures`
    across: Tensor | None = None  # (batch, columns, samples)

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
            lines = intensities.view(len(intensities), -1, self.across.shape[2])
            narrowed = (lines @ self.across.mT).view(len(lines), -1, self.down.shape[2], self.across.shape[1])
            steps += [lines, narrowed]
            intensities = (self.down[:, None] @ narrowed).view(*intensities.shape[:3], -1)
        return intensities, steps

    def spread(self, slopes: Tensor, frames: slice, steps: list[Tensor], gradient: "Detector | None" = None) -> Tensor:
        """The adjoint of `read`. The tensors that `gradient` has, each with a whole batch, gain the derivatives of
        the sum of `slopes` times the frames."""
        if self.down is not None and self.across is not None:
            images = slopes.view(len(slopes), -1, self.down.shape[1], self.across.shape[1])
            narrowed = (self.down.mT[:, None] @ images).flatten(1, 2)
            if gradient and gradient.down is not None and gradient.across is not None:
                gradient.down.add_((images @ steps[2].mT).sum(1))
                gradient.across.add_(narrowed.mT @ steps[1])
            slopes = (narrowed @ self.across).view(*slopes.shape[:3], -1)
        if self.mix is not None:
            windows = self.windows_of(frames)
            if gradient and gradient.mix is not None:
                gradient.mix[:, frames, windows] = (slopes @ steps[0].mT).sum(1)
            slopes = self.mix[:, None, frames, windows].mT @ slopes
        return slopes
