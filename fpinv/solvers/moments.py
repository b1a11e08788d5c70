"""The running mean and deviations of samples."""

import torch
from torch import Tensor


class Moments:
    """Keeps `mean` (batch, channel, rows, columns) up to date in place, and `deviations` of that shape beside it:
    the amplitude's in the problem's unit and, for a complex field, the phase's in radians."""

    def __init__(self, mean: Tensor, widening: float = 1.0) -> None:
        """The deviations are multiplied by `widening`."""
        self.widening = widening
        names = ["amplitude_deviation", "phase_deviation"] if mean.is_complex() else ["amplitude_deviation"]
        self.mean, self.deviations = mean, {name: torch.zeros_like(mean.real) for name in names}

    def add(self, sample: Tensor, share: Tensor) -> None:
        """`share` (batch or 1,) is the weight of `sample` (batch, channel, rows, columns): 1 / n for the nth."""
        share, errors = share.view(-1, 1, 1, 1), [sample - self.mean]
        if sample.is_complex():
            # No frame shows the phase that all the pixels share, so a chain's drifts freely.
            sample = sample * ((self.mean * sample.conj()).sum((2, 3), keepdim=True) + 1e-30).sgn()
            errors = [sample.abs() - self.mean.abs(), (sample * self.mean.conj()).angle()]
        for deviation, error in zip(self.deviations.values(), errors, strict=True):
            deviation.square_().addcmul_(share, error.square(), value=self.widening**2).mul_(1 - share).sqrt_()
        self.mean.lerp_(sample, share.to(sample.dtype))
