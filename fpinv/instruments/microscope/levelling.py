"""Taking out of the phase what belongs to the light and not to the specimen.

A ramp in the phase is the same thing as an offset of all the LEDs, and a bowl is the same thing as light that
diverges from near LEDs. No frame can tell them apart, so plausibility decides.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fpinv.physics.fields import unwrap

LEVEL_ENOUGH = 1.5  # radians across the field: a specimen may well slope by so little
BOWL_RANGE = (0.7, 12.0)  # in units of the LEDs' own curvature; an objective that is not telecentric adds to it
BOWL_SHARE = 0.7  # of the slow phase's variance


@dataclass(frozen=True)
class Wavefront:
    """The phase 2 pi / wavelength * (tilt . r + curvature * r^2 / 2), with r from the middle of the field."""

    tilt: tuple[float, float] = (0.0, 0.0)  # sines, as (x, y)
    curvature: float = 0.0  # per micrometre
    error: float = 0.0  # the mean square of the slow phase that it leaves

    def removed_from(self, field: Tensor, pixel_um: float, wavelength_um: float, rows_down: float = 0.0) -> Tensor:
        """For a field (..., rows, columns), or a strip of one whose middle lies `rows_down` from the field's."""
        for axis, tilt, shift in ((-1, self.tilt[0], 0.0), (-2, self.tilt[1], rows_down)):
            place = (
                torch.arange(field.shape[axis], device=field.device) - (field.shape[axis] - 1) / 2 + shift
            ) * pixel_um
            phase = -2 * math.pi / wavelength_um * (tilt * place + self.curvature * place**2 / 2)
            field = field * torch.polar(torch.ones_like(phase), phase).view(-1, *[1] * (-1 - axis))
        return field


def thumbnail(field: Tensor, size: tuple[int, int]) -> Tensor:
    """Block means of a complex field (rows, columns)."""
    return torch.complex(*adaptive_avg_pool2d(torch.stack([field.real, field.imag]), size))


def find_wavefront(
    field: Tensor, pixel_um: float, wavelength_um: float, curved: bool = False, side: int = 64
) -> Wavefront:
    """The plane, or bowl, of least absolute deviation from the phase of a field (rows, columns) shrunk to `side`."""
    small = thumbnail(field, (min(side, field.shape[0]), min(side, field.shape[1]))).cpu()
    phase = torch.from_numpy(unwrap(small.angle().numpy())).double().flatten()
    lengths = zip(small.shape, field.shape, strict=True)
    y, x = torch.meshgrid(
        *(((torch.arange(count) + 0.5) / count - 0.5).double() * length * pixel_um for count, length in lengths),
        indexing="ij",
    )
    scale = float(x.max())
    terms = (
        torch.stack([torch.ones_like(x), x / scale, y / scale, (x**2 + y**2) / 2 / scale**2][: 3 + curved]).flatten(1).T
    )
    weights = lit = (small.abs() / small.abs().median()).clamp_max(1).flatten().double().nan_to_num(1) ** 2 + 1e-9
    for _ in range(10):
        fit = torch.linalg.solve(terms.T @ (terms * weights[:, None]), terms.T @ (phase * weights))
        errors = terms @ fit - phase
        weights = lit / errors.abs().clamp_min(0.05)
    _, x_tilt, y_tilt, *bowl = (fit * wavelength_um / (2 * math.pi * scale)).tolist()
    return Wavefront((x_tilt, y_tilt), sum(bowl) / scale, float((lit * errors**2).mean()))


def plausible_wavefront(
    field: Tensor,
    pixel_um: float,
    wavelength_um: float,
    known: float,
    height_um: float | None,
    moved: tuple[float, float] | None,
) -> Wavefront:
    """What of the phase of a field (rows, columns) is the light's.

    `known` is a curvature that was measured or stated. `moved` is how far calibration moved all the LEDs, as sines;
    it is None where they are to stay as stated.
    """
    field = Wavefront(curvature=known).removed_from(field, pixel_um, wavelength_um)
    if moved is None:
        return Wavefront(curvature=known)
    plane, bowl = (find_wavefront(field, pixel_um, wavelength_um, curved) for curved in (False, True))
    physical = height_um and BOWL_RANGE[0] < (known + bowl.curvature) * height_um < BOWL_RANGE[1]
    found = bowl if physical and bowl.error < (1 - BOWL_SHARE) * plane.error else plane
    rise = 2 * math.pi / wavelength_um * math.dist(found.tilt, moved) * pixel_um * max(field.shape)
    return replace(found, tilt=moved if rise < LEVEL_ENOUGH else found.tilt, curvature=known + found.curvature)


def without_global_phase(field: Tensor) -> Tensor:
    """A field (rows, columns), turned so that its mean is real and positive."""
    return field * torch.polar(torch.ones_like(field.real[0, 0]), -field.mean().angle())
