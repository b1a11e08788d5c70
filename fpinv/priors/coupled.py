"""Total variation of a specimen's amplitude and phase together, whitened by their own covariance.

Real specimens are nearly pure phase, or a stain that absorbs and delays in proportion. Whitening finds that, and so
halves the unknowns.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.fft import ifftshift, irfft2, rfft2

from fpinv.physics.information import laplacian
from fpinv.physics.optics import Optics, frequencies, power
from fpinv.physics.specimen import Specimen, transmission
from fpinv.priors import Prior
from fpinv.problem import per_item

COST = 3.5  # nats of variation for each settled unknown; the evidence would say 1, but the model errs too
TYPICAL_SPARSITY = 0.7  # the mean slope over the root mean square one; sparser specimens can bear a stronger prior
ROUNDING = 0.1  # of the mean slope
LEAST_SHARE = 0.01  # of the slopes' variance, that either plane keeps
OWN_PHASE = 0.1  # and of the amplitude's, that the phase keeps apart from it
UNSEEN = 0.01  # a frequency of which the frames say less than this share of what the prior does hardly moves


def slopes(images: Tensor) -> tuple[Tensor, Tensor]:
    """Down and across periodic images (batch, planes, rows, columns)."""
    return images.roll(-1, 2).sub_(images), images.roll(-1, 3).sub_(images)


def mixed(matrix: Tensor, images: Tensor) -> Tensor:
    """(batch, 2, 2) times (batch, 2, rows, columns)."""
    return (matrix @ images.flatten(2)).view_as(images)


class _JointVariation(torch.autograd.Function):
    """Of periodic planes (batch, 2, rows, columns) that share their edges: the summed length (batch,) of their
    slopes, rounded off below `rounding` (batch,)."""

    @staticmethod
    def forward(context: Any, planes: Tensor, rounding: Tensor) -> Tensor:
        down, across = slopes(planes)
        squared = down.square().addcmul_(across, across).sum(1, keepdim=True).add_(per_item(rounding) ** 2)
        inverse = squared.rsqrt()
        if context.needs_input_grad[0]:
            down *= inverse
            across *= inverse
            context.gradient = down.roll(1, 2).sub_(down).add_(across.roll(1, 3)).sub_(across)
        return squared.mul_(inverse).sum((1, 2, 3))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_length: Tensor) -> tuple[Tensor, None]:
        return context.gradient * per_item(by_length), None


def variation(specimen: Specimen, planes: Tensor) -> Tensor:
    """The negative log prior (batch,) of `planes` (batch, 2, rows, columns), on the specimen's grid."""
    fineness = specimen.fineness
    return _JointVariation.apply(mixed(specimen.whitening, planes), specimen.rounding / fineness) / fineness


@dataclass(frozen=True)
class Laplace:
    """The posterior near a specimen, as a Gaussian in which each frequency stands alone. Both members are (batch, 3,
    rows, columns // 2 + 1): a symmetric matrix as its amplitude's, its phase's and its shared entry."""

    information: Tensor
    precision: Tensor  # the prior's

    @classmethod
    def of(cls, specimen: Specimen, strength: Tensor | float = 1.0) -> "Laplace":
        """The prior counts `strength` (batch,) times."""
        assert specimen.information is not None
        down, across = slopes(mixed(specimen.whitening, specimen.planes))
        squared = down.square_().addcmul_(across, across).sum(1, keepdim=True)
        weight = squared.add_(per_item(specimen.rounding / specimen.fineness) ** 2).rsqrt_().mean((1, 2, 3))
        matrix = (specimen.whitening.mT @ specimen.whitening).flatten(1)[:, [0, 3, 1]]
        matrix = matrix * (strength * weight / specimen.fineness)[:, None]
        return cls(specimen.information, matrix[..., None, None] * (laplacian(specimen.shape, matrix.device) + 1e-9))

    def root(self) -> Tensor:
        """The upper triangular root of the posterior's covariance, in the same form."""
        first, second, shared = (self.information + self.precision).unbind(1)
        second = second + 1e-8 * second.amax((1, 2), keepdim=True) + 1e-20
        phase = (second - shared * shared / first).maximum(1e-3 * second).rsqrt()
        phase[:, 0, 0] = 0  # no frame shows the phase that all pixels share
        return torch.stack([first.rsqrt(), phase, -shared / first * phase], 1)

    def occam(self, seen: float) -> tuple[Tensor, Tensor]:
        """How many unknowns (batch,) the frames settle, and half the log determinant of the posterior's precision
        over the prior's. The frames see the share `seen` of the grid."""
        (a, b, c), (p, q, r) = self.information.unbind(1), self.precision.unbind(1)
        prior = (p * q - r * r) * seen
        trace = ((a * q + b * p - 2 * c * r) / prior).clamp_min_(0)
        determinant = ((a * b - c * c) / (prior * seen)).clamp_min_(0)
        whole = 1 + trace + determinant
        return 2 * seen * ((trace + 2 * determinant) / whole).sum((1, 2)), seen * whole.log_().sum((1, 2))

    def guessed(self, specimen: Specimen, optics: Optics, pupil_cycles: float, noise: Tensor) -> Tensor:
        """The root mean square error (batch,) that is to be expected in the specimen's detail, within the band that
        `optics` covers, as a share of that detail. The information is in units of `noise` (batch,) squared."""
        band = ifftshift(optics.coverage() > 0.25, (2, 3))[:, 0, :, : self.information.shape[3]]
        cycles = frequencies(specimen.shape, band.device)[:, : band.shape[2]] * specimen.fineness / pupil_cycles
        weights = band * (1 - torch.exp(-((torch.pi * cycles) ** 2) / 2)) ** 2
        light = specimen.planes[:, :1].square().mean((2, 3), keepdim=True)
        scales = torch.cat([torch.ones_like(light), light, torch.ones_like(light)], 1)
        error = noise**2 * ((self.root().square() * scales).sum(1) * weights).sum((1, 2))
        detail = ((power(rfft2(specimen.planes, norm="ortho")) * scales[:, :2]).sum(1) * weights).sum((1, 2))
        return (error / (error + detail)).sqrt()


def rewhitened(specimen: Specimen, seen: Tensor, settled: Tensor) -> Specimen:
    """With the prior that suits the part `seen` (batch, 2, rows, columns) of it, in which the frames have `settled`
    (batch,) unknowns."""
    rises = torch.stack([seen.diff(dim=2)[..., :-1], seen.diff(dim=3)[..., :-1, :]], 2).flatten(3) * specimen.fineness
    covariance = rises.flatten(2) @ rises.flatten(2).mT / rises.shape[3]
    amplitude, phase = covariance[:, 0, 0], covariance[:, 1, 1]
    least = LEAST_SHARE * (amplitude + phase) + 1e-10
    covariance = covariance + torch.stack([least, least + OWN_PHASE * amplitude], 1).diag_embed()
    whitening = torch.linalg.inv_ex(torch.linalg.cholesky_ex(covariance).L).inverse
    length = mixed(whitening, rises).square().sum((1, 2)).sqrt().mean(1).clamp_min(1e-3)
    cost = (
        COST
        * (TYPICAL_SPARSITY / length).clamp_max(3)
        * settled.clamp_min(10)
        * specimen.fineness**2
        / seen[0, 0].numel()
    )
    return replace(specimen, whitening=whitening * (cost / length)[:, None, None], rounding=ROUNDING * cost)


class CoupledVariation(Prior):
    """The specimen plus Fourier modes in which its posterior is about equally curved in every direction."""

    steps, tolerance, optimiser, capturable = None, None, "lbfgs", True
    _stride = 0.3  # the curvature varies over the field, about its mean of 1

    def __init__(self, specimen: Specimen, weight: Tensor | float = 1.0, laplace: Laplace | None = None) -> None:
        """The penalty is `weight` (batch,) times the negative log prior. Another penalty needs its own `laplace`."""
        super().__init__()
        self.specimen, self.weight, laplace = specimen, weight, laplace or Laplace.of(specimen, weight)
        # Phase that flickers beyond the frames' band would pass for absorption.
        seen = laplace.information[:, :1] / (laplace.information[:, :1] + UNSEEN * laplace.precision[:, :1] + 1e-30)
        root = laplace.root() * (seen / 2).sqrt()
        self.diagonal, self.shared = (torch.stack([each, each], -1) for each in (root[:, :2], root[:, 2]))
        self.modes = nn.Parameter(torch.zeros_like(self.diagonal))

    def change(self, modes: Tensor) -> Tensor:
        """(batch, 2, rows, columns). Of standard normal modes, it is a draw from the posterior's spread."""
        return _Synthesis.apply(modes, self.diagonal, self.shared, self.specimen.shape)

    def synthesise(self) -> Tensor:
        """(batch, 2, rows, columns), which is kept for the penalty."""
        self.planes = self.specimen.planes + self.change(self.modes)
        return self.planes

    def forward(self) -> Tensor:
        return transmission(self.synthesise(), self.specimen.wavefront)

    def penalty(self) -> Tensor:
        return self.weight * variation(self.specimen, self.planes)


class _Synthesis(torch.autograd.Function):
    """Modes (batch, 2, rows, columns // 2 + 1, 2), through a triangular matrix, to planes (batch, 2, rows, columns).
    Autograd would fill and copy several arrays of that size."""

    @staticmethod
    def forward(context: Any, modes: Tensor, diagonal: Tensor, shared: Tensor, shape: tuple[int, int]) -> Tensor:
        context.matrix, context.even = (diagonal, shared), shape[1] % 2 == 0
        spectra = modes * diagonal
        spectra[:, 0].addcmul_(modes[:, 1], shared)
        return irfft2(torch.view_as_complex(spectra), shape, norm="ortho")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_planes: Tensor) -> tuple[Tensor | None, ...]:
        diagonal, shared = context.matrix
        spectra = torch.view_as_real(rfft2(by_planes, norm="ortho"))
        spectra[..., 1 : -1 if context.even else None, :] *= 2  # these stand for their mirror images too
        by_modes = spectra * diagonal
        by_modes[:, 1].addcmul_(spectra[:, 0], shared)
        return by_modes, None, None, None
