"""The measurement loss, paid for only on the pixels that were measured, with a hand-written gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from fpinv.physics.detector import Detector
from fpinv.physics.optics import Optics, mirror, power, to_spectrum
from fpinv.physics.sparse import SparseTransform, pays

TINY = 1e-14  # added to intensities, so that the gradient is finite where the field is zero
SPARSE_BELOW = 0.45  # a smaller share of measured pixels is cheaper to gather than to mask

# (predicted intensity, measured amplitude), both (..., samples), to twice each sample's loss and twice its
# derivative by the intensity, which times a field is that field's gradient. The intensity may be overwritten.
Likelihood = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def amplitude(intensity: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Half the squared difference of amplitudes."""
    inverse = intensity.rsqrt()
    error = intensity.mul_(inverse).sub_(measured)
    slopes = inverse.mul_(error)
    return error.square_(), slopes


def poisson(intensity: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """The Poisson deviance, scaled to agree with `amplitude` near the fit."""
    counts = measured.clamp_min(0).square_()
    ratio = counts / intensity
    return (intensity - counts + torch.xlogy(counts, ratio)) / 2, (1 - ratio) / 2


LIKELIHOODS: dict[str, Likelihood] = {"amplitude": amplitude, "poisson": poisson}


@cache
def cosines(length: int, order: int, device: torch.device) -> Tensor:
    """The first few along a frame's side: (order, length). The first is 1 everywhere."""
    return torch.cos(torch.pi * torch.arange(order)[:, None] * (torch.arange(length) + 0.5) / length).to(device)


@dataclass(frozen=True)
class Measurements:
    amplitudes: Tensor  # (batch, channel, frames, samples)
    weights: Tensor  # broadcasts against `amplitudes`; zero where nothing was measured
    pixels: Tensor | None  # (batch, 1, frames, samples): rising indices into the flattened frame; None for all

    @classmethod
    def of(cls, amplitudes: Tensor, weights: Tensor | None = None, gather: bool = True) -> "Measurements":
        """From frames (batch, channel, frames, rows, columns), NaN where unmeasured, and weights of that shape.
        Few samples are gathered, which only a detector that reads each window at points allows."""
        amplitudes = amplitudes.flatten(3)
        if weights is None and not amplitudes.sum().isnan():
            return cls(amplitudes, amplitudes.new_ones(len(amplitudes), 1, amplitudes.shape[2], 1), None)
        measured = ~amplitudes.isnan()
        weights = measured.to(amplitudes.dtype) if weights is None else weights.flatten(3) * measured
        amplitudes, anywhere = amplitudes.nan_to_num(0), measured.any(1, keepdim=True)
        counts = anywhere.sum(3, keepdim=True)
        samples = max(1, int(counts.max()))
        if not gather or samples > SPARSE_BELOW * amplitudes.shape[3]:
            return cls(amplitudes, weights, None)
        filling = (~anywhere).cumsum(3, dtype=torch.int32) <= samples - counts  # up to one length, with no weight
        pixels = (anywhere | filling).nonzero()[:, 3].reshape(*counts.shape[:3], samples)
        return cls(amplitudes.take_along_dim(pixels, 3), weights.take_along_dim(pixels, 3), pixels)

    def counts(self) -> Tensor:
        """The summed weight of each frame's samples in one channel: (batch, frames)."""
        return self.weights.mean((1, 3)) * self.amplitudes.shape[3]


@dataclass(frozen=True)
class Misfit:
    """Call it on an object (batch, channel, rows, columns) for each item's loss (batch,).

    The loss is differentiable, once, in the object, the pupils, the detector and the background.
    """

    optics: Optics
    data: Measurements
    background: Tensor | None = None  # (batch, frames, terms): stray light, in products of `cosines` down and across
    likelihood: Likelihood = amplitude
    constant: Tensor | float = 0.0  # (batch,): the part of the loss that no object can change
    least: Tensor | None = None  # (batch, frames): below this intensity, the root is replaced by its tangent

    def __call__(self, image: Tensor) -> Tensor:
        spectrum = to_spectrum(image)
        if not torch.is_grad_enabled():
            return self.sweep(spectrum).sum(1) + self.constant
        detector = self.optics.detector
        inputs = (spectrum, self.optics.pupils, self.background, detector.mix, detector.down, detector.across)
        return _Loss.apply(self, *inputs) + self.constant

    def of_frames(self, intensities: Tensor) -> Tensor:
        """The loss (batch,) of frames (batch, channel, frames, *frame) that some other model predicts."""
        intensities, data = intensities.flatten(3), self.data
        intensities = intensities if data.pixels is None else intensities.take_along_dim(data.pixels, 3)
        with torch.no_grad():
            losses, slopes = self._losses(self.lit(intensities.clone()), slice(None))
        losses = losses + slopes * (intensities - intensities.detach())  # no change, but in the gradient
        return (losses * data.weights).sum((1, 2, 3)) / 2 + self.constant

    def weighted(self, weights: Tensor) -> "Misfit":
        """With each sample's weight multiplied by `weights`, which broadcasts against the amplitudes."""
        return replace(self, data=replace(self.data, weights=self.data.weights * weights))

    def split(self, share: float, random: torch.Generator) -> tuple["Misfit", "Misfit"]:
        """The misfits of most samples and of a random `share`, chosen by their place on the sensor."""
        size = (self.optics.frames, self.optics.frame[0] * self.optics.frame[1])
        chosen = (torch.rand(1, 1, *size, generator=random) < share).to(self.data.amplitudes.device)
        if self.data.pixels is not None:
            chosen = chosen.take_along_dim(self.data.pixels, 3)
        return self.weighted(~chosen), replace(self.weighted(chosen), constant=0.0)

    def gradient(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        """The loss (batch,) at a centred spectrum (batch, channel, *shape), and the spectrum of its gradient
        by the object."""
        gradient = torch.zeros_like(spectrum)
        loss = self.sweep(spectrum, gradient).sum(1) + self.constant
        gradient /= self.optics.shape[0] * self.optics.shape[1]
        return loss, (gradient + mirror(gradient).conj()) / 2 if self.optics.real else gradient

    def curvature(self) -> Tensor:
        """A bound on the loss's second derivative along each unit Fourier mode: (batch, 1, *shape), uncentred.

        With few samples, it is the largest eigenvalue of a random matrix that counts, not the mean.
        """
        optics = self.optics
        bins = optics.shape[0] * optics.shape[1]
        counts = self.data.counts()
        mean = torch.fft.ifftshift(optics.coverage(counts / bins), (-2, -1))
        if self.data.pixels is None:
            return mean
        area = optics.pupils.detach().abs().square().sum((2, 3)).mean(1).view(-1, 1, 1, 1)
        return (mean.sqrt() + (area / bins).sqrt()) ** 2

    @cached_property
    def _sparse(self) -> dict[tuple[int, int], SparseTransform] | None:
        """Where they pay, the transforms of the runs of frames that were asked for so far."""
        return {} if self.data.pixels is not None and pays(self.optics, self.data.pixels) else None

    def _transforms(self, frames: slice) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
        """From the spectra behind the pupils to the fields at the measured pixels of a run of frames, and back."""
        optics, pixels, run = self.optics, self.data.pixels, (frames.start, frames.stop)
        pixels = None if pixels is None else pixels[:, :, frames]
        if pixels is None or self._sparse is None:
            return partial(optics.propagate, pixels=pixels), partial(optics.backpropagate, pixels=pixels)
        if run not in self._sparse:
            self._sparse[run] = SparseTransform(optics, pixels.expand(*self.data.amplitudes.shape[:2], -1, -1))
        return self._sparse[run].propagate, self._sparse[run].backpropagate

    def _cosines(self, terms: int) -> list[Tensor]:
        return [cosines(length, math.isqrt(terms), self.data.amplitudes.device) for length in self.optics.frame]

    def lit(self, intensities: Tensor, frames: slice = slice(None)) -> Tensor:
        """The object's intensities (batch, channel, frames, samples), to which the background is added in place."""
        if self.background is None:
            return intensities.add_(TINY)
        terms = self.background[:, None, frames]
        if terms.shape[3] == 1:
            return intensities.add_(terms + TINY)
        down, across = self._cosines(terms.shape[3])
        rows = (down.T @ terms.unflatten(3, (len(down), -1))).expand(*intensities.shape[:3], -1, -1)
        return intensities.view(-1, across.shape[1]).addmm_(rows.flatten(0, 3), across).view_as(intensities)

    def predicted(self, image: Tensor) -> Tensor:
        """The amplitudes (batch, channel, frames, samples) of an object (batch, channel, *shape)."""
        optics, pixels = self.optics, self.data.pixels
        intensities = optics.intensities(image).flatten(3) if pixels is None else power(optics.forward(image, pixels))
        return self.lit(intensities).clamp_min_(0).sqrt_()

    def exact_for(self, image: Tensor) -> "Misfit":
        """As if the frames were just those of this object (batch, channel, *shape)."""
        return replace(self, data=replace(self.data, amplitudes=self.predicted(image)), constant=0.0)

    def _losses(self, intensities: Tensor, frames: slice) -> tuple[Tensor, Tensor]:
        """As a `Likelihood` gives them. Interpolation, or a background that is off, may take an intensity below 0."""
        if self.least is None or (intensities.is_cpu and (intensities.amin((1, 3)) >= self.least[:, frames]).all()):
            return self.likelihood(intensities, self.data.amplitudes[:, :, frames])
        raised = intensities.maximum(self.least[:, None, frames, None])
        below = intensities.sub_(raised)
        losses, slopes = self.likelihood(raised, self.data.amplitudes[:, :, frames])
        bent = below * (0.25 / self.least[:, None, frames, None])
        return losses.addcmul_(slopes.add_(bent), below), slopes.add_(bent)

    def compare(
        self, crops: Tensor, frames: slice, gradient: bool = True, by_detector: Detector | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For spectra behind the pupils (batch, channel, windows, height, width) of a run of frames: the frames'
        losses (batch, frames), the gradient by those spectra, and twice the gradient by each intensity.
        `by_detector` gains twice the gradient by the detector."""
        detector, (propagate, backpropagate) = self.optics.detector, self._transforms(frames)
        fields = propagate(crops)
        intensities, steps = detector.read(power(fields), frames)
        losses, slopes = self._losses(self.lit(intensities, frames), frames)
        weights = self.data.weights[:, :, frames]
        losses = (losses.sum(3, keepdim=True) if weights.shape[3] == 1 else losses).mul_(weights).sum((1, 3)) / 2
        if not gradient:
            return losses, crops, slopes
        fields.mul_(detector.spread(slopes.mul_(weights), frames, steps, by_detector))
        return losses, backpropagate(fields), slopes

    def sweep(
        self,
        spectrum: Tensor,
        by_spectrum: Tensor | None = None,
        by_pupils: Tensor | None = None,
        by_background: Tensor | None = None,
        *by_detector: Tensor | None,
    ) -> Tensor:
        """Each frame's loss (batch, frames) for a centred spectrum (batch, channel, *shape).

        Fills the zeroed tensors that are given with each item's gradient. The detector's are by its mix, and by its
        apertures down and across.
        """
        optics, parts = self.optics, []
        gradient = any(wanted is not None for wanted in (by_spectrum, by_pupils, by_background, *by_detector))
        width = None if self._sparse is None else 1 + optics.pupils.shape[3] // 6  # calls cost more than the cache
        detector = Detector(by_detector[0], (), by_detector[1], by_detector[2]) if by_detector else None
        for frames in optics.chunks(spectrum.shape[0] * spectrum.shape[1], width):
            windows = optics.detector.windows_of(frames)
            crops, pupils = optics.crop(spectrum, windows), optics.pupils[:, None, windows]
            losses, back, slopes = self.compare(crops * pupils, frames, gradient, detector)
            parts.append(losses)
            if by_spectrum is not None:
                optics.add(by_spectrum, windows, pupils.conj() * back)
            if by_pupils is not None:
                by_pupils[:, windows] += (
                    (crops.conj() * back).sum(1) if back.shape[1] > 1 else crops[:, 0].conj() * back[:, 0]
                )
            if by_background is not None:
                if by_background.shape[2] == 1:
                    sums = slopes.sum(3, keepdim=True)
                else:
                    down, across = self._cosines(by_background.shape[2])
                    sums = (down @ slopes.unflatten(3, optics.frame) @ across.T).flatten(3)
                by_background[:, frames] = sums.sum(1) / 2
        for twice in by_detector:
            if twice is not None:
                twice /= 2
        return torch.cat(parts, 1)

    def frame_variances(self, image: Tensor) -> Tensor:
        """Each frame's mean squared residual (batch, frames) for an object (batch, channel, *shape)."""
        with torch.no_grad():
            return 2 * self.sweep(to_spectrum(image)) / (image.shape[1] * self.data.counts()).clamp_min(TINY)


class _Loss(torch.autograd.Function):
    """Takes the gradient along with the loss, while each chunk's fields are still in the cache."""

    @staticmethod
    def forward(context: Any, misfit: Misfit, *inputs: Tensor) -> Tensor:
        batch = len(inputs[0])
        context.gradients = [
            tensor.new_zeros(batch, *tensor.shape[1:]) if wanted else None
            for tensor, wanted in zip(inputs, context.needs_input_grad[1:], strict=True)
        ]
        return misfit.sweep(inputs[0], *context.gradients).sum(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_loss: Tensor) -> tuple[Tensor | None, ...]:
        if by_loss.is_cpu and (by_loss == 1).all():  # the pupils' gradient is large
            return None, *context.gradients
        return None, *(
            None if gradient is None else gradient * by_loss.view(-1, *[1] * (gradient.ndim - 1))
            for gradient in context.gradients
        )
