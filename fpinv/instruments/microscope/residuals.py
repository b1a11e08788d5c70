"""What a field leaves of each frame. Noise is white, and anything that came through the lens is not."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fpinv.instruments.microscope.cleaning import FLOOR_IN_READ_NOISES
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.physics.misfit import Misfit


@dataclass(frozen=True)
class Residuals:
    """Means (batch, frames) over the measured pixels, of amplitudes; NaN for a frame that was not fitted."""

    variances: Tensor  # of the residual
    shared: Tensor  # its product with its neighbour's
    structure: Tensor  # the same of the frame itself, about its mean
    pairs: Tensor  # how many neighbours were measured
    noise: Tensor  # the variance that the sensor's read noise, or its whole counts, alone would leave

    @classmethod
    def of(cls, misfit: Misfit, field: Tensor, frames: Tensor, count: int) -> "Residuals":
        """Of a field (batch, 1, rows, columns), under the `misfit` of `frames` (some,) out of `count`."""
        optics, data, parts = misfit.optics, misfit.data, []
        for run, light in optics.intensity_runs(field):
            predicted = misfit.lit(light, run)[:, 0].clamp_min_(0).sqrt_()
            measured = data.amplitudes[:, 0, run].unflatten(2, optics.frame)
            errors, seen = predicted.view_as(measured).sub_(measured), (data.weights[:, 0, run] > 0).float()
            if seen.shape[2] == 1:  # whole frames
                centred, (rows, columns) = measured - measured.mean((2, 3), keepdim=True), optics.frame
                samples, pairs = (seen[..., 0] * each for each in (rows * columns, 2 * rows * columns - rows - columns))
            else:
                seen = seen.view_as(measured)
                errors, samples, pairs = errors.mul_(seen), seen.sum((2, 3)), _with_neighbours(seen)
                centred = (measured - ((measured * seen).sum((2, 3)) / samples)[..., None, None]) * seen
            sums = torch.stack([errors.square().sum((2, 3)), _with_neighbours(errors), _with_neighbours(centred)])
            means = (sums / torch.stack([samples, pairs, pairs])).where(samples > 0, torch.nan)
            floor = 0.0 if misfit.least is None else 2 * misfit.least[:, run]
            level = measured.square().sum((2, 3)) / samples
            parts.append(torch.stack([*means, pairs, (floor / FLOOR_IN_READ_NOISES) ** 2 / (4 * level)]))
        values = torch.cat(parts, 2)
        return cls(*values.new_full((*values.shape[:2], count), torch.nan).index_copy_(2, frames, values))

    @classmethod
    def within(cls, estimate: Estimate, radii: float) -> "Residuals":
        """Of the frames that are lit from within so many pupil radii."""
        frames = estimate.frames(radii)
        grids = estimate.grids(frames)
        return cls.of(
            estimate.misfit(grids, frames), estimate.on(grids).field(), frames, len(estimate.stated.patterns.lit)
        )

    def unexplained(self) -> tuple[float, float]:
        """The share of the frames' structure that is left, and its standard error. Frames count alike, but for those
        that show little beside their noise."""
        weights = (self.pairs / (self.structure.clamp_min(0) + self.variances.fmax(self.noise))).nan_to_num(0, 0)
        whole = (weights * self.structure).nansum().clamp_min(1e-30)
        error = ((weights * self.variances) ** 2 / self.pairs).nansum().sqrt()
        return float((weights * self.shared).nansum() / whole), float(error / whole)

    def noise_share(self) -> float:
        """The white part of the residuals, over the frames' structure, in the median frame."""
        return float(((self.variances - self.shared) / self.structure.clamp_min(1e-30)).nanmedian())

    def surely_left(self) -> float:
        """What is surely left of it."""
        share, error = self.unexplained()
        return share - 2 * error


def _with_neighbours(images: Tensor) -> Tensor:
    """Each pixel of images (batch, frames, rows, columns) times the next, down and across, summed: (batch, frames)."""
    return (images[..., 1:, :] * images[..., :-1, :]).sum((2, 3)) + (images[..., 1:] * images[..., :-1]).sum((2, 3))
