"""How much the frames say of each unknown: the diagonal of the Fisher information, found by probing.

White noise in place of the residuals gives a gradient whose covariance is that information. This holds for any
light, detector and mask, and for a strong specimen as for a weak one. For a weak one, the result is the squared
weak-object transfer function over the noise's variance.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, reduce

import torch
from torch import Tensor
from torch.fft import fftfreq, rfft2, rfftfreq

from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import Size, power

SIGNS = 2**20 + 7
SMOOTHING_BINS = 2.0
DRAWS, DRAWN_PIXELS = 3, 2**19  # a larger specimen can afford fewer draws


@cache
def _signs(device: torch.device) -> Tensor:
    return torch.randint(2, (SIGNS,), generator=torch.Generator().manual_seed(0)).mul(2.0).sub(1).to(device)


def probing(misfit: Misfit, seed: int = 0) -> Misfit:
    """A misfit whose gradient, at each call, is a fresh draw with the information as its covariance. All items get
    the same signs, and its value means nothing."""
    random = torch.Generator().manual_seed(seed)

    def white(intensity: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        count, signs = intensity[0].numel(), _signs(intensity.device)
        pieces = [signs[start : start + length] for start, length in _pieces(count, random)]
        return intensity, intensity.rsqrt().mul_(torch.cat(pieces).view(intensity.shape[1:]))

    return replace(misfit, data=replace(misfit.data, weights=misfit.data.weights.sqrt()), likelihood=white)


def _pieces(count: int, random: torch.Generator) -> Iterator[tuple[int, int]]:
    for done in range(0, count, SIGNS // 2):
        yield int(torch.randint(SIGNS // 2, (), generator=random)), min(SIGNS // 2, count - done)


def probe(loss: Callable[[Tensor], Tensor], planes: Tensor, low: float, *others: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The information on a specimen's `planes` (batch, 2, rows, columns), and on `others` entry by entry. `loss`
    (batch,) takes the planes to a `probing` misfit.

    The specimen's is for each frequency (batch, 3, rows, columns // 2 + 1): that on the amplitude, that on the phase,
    and what they share. Neighbours are averaged, but for the fall of the phase's below `low` cycles a pixel.
    """
    # Each of the others has no neighbours to be averaged with, and so needs several draws.
    count = max(1, min(DRAWS, round(DRAWN_PIXELS / planes[0, 0].numel()))) if others else 1
    leaf = planes.detach().requires_grad_()
    with torch.enable_grad():
        draws = [torch.autograd.grad(loss(leaf).sum(), (leaf, *others), materialize_grads=True) for _ in range(count)]
    by_planes, *by_others = zip(*draws, strict=True)
    return _spectral(by_planes, low), [torch.stack(each).square().mean(0) for each in by_others]


def _spectral(gradients: tuple[Tensor, ...], low: float) -> Tensor:
    shape, device = (gradients[0].shape[2], gradients[0].shape[3]), gradients[0].device
    spectra = [rfft2(gradient, norm="ortho").unbind(1) for gradient in gradients]
    products = reduce(torch.add, (torch.stack([power(a), power(b), (a * b.conj()).real], 1) for a, b in spectra))
    squared = fftfreq(shape[0], device=device)[:, None] ** 2 + rfftfreq(shape[1], device=device) ** 2
    fall = ((squared + 0.3 / shape[0] / shape[1]) / (squared + low**2)).sqrt()
    fall = torch.stack([torch.ones_like(fall), fall**2, fall])
    return _smoothed(products / fall) * (fall / len(gradients))


def _smoothed(half: Tensor) -> Tensor:
    """A Gaussian blur of half spectra (..., rows, columns // 2 + 1)."""
    reach = min(round(2 * SMOOTHING_BINS), half.shape[-1] - 2, half.shape[-2])
    taps = torch.exp(-(torch.arange(-reach, reach + 1.0) ** 2) / (2 * SMOOTHING_BINS**2))
    rows = torch.cat([half[..., -reach:, :], half, half[..., :reach, :]], -2)
    padded = torch.cat([rows[..., 1 : reach + 1].flip(-1), rows, rows[..., -reach - 1 : -1].flip(-1)], -1)
    for axis in (-2, -1):
        total = padded.new_zeros(padded.narrow(axis, 0, half.shape[axis]).shape)
        for start, tap in enumerate((taps / taps.sum()).tolist()):
            total.add_(padded.narrow(axis, start, half.shape[axis]), alpha=tap)
        padded = total
    return padded


def laplacian(shape: Size, device: torch.device) -> Tensor:
    """The squared slopes of each unit Fourier mode: (rows, columns // 2 + 1)."""
    down, across = fftfreq(shape[0], device=device), rfftfreq(shape[1], device=device)
    return 4 * (torch.sin(torch.pi * down)[:, None] ** 2 + torch.sin(torch.pi * across) ** 2)
