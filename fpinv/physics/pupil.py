"""The objective's pupil: a disc with a smooth phase and a smooth fall of transmission, as Zernike series."""

import math
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.physics.optics import chunks

DEGREE = 6
DEEPEST = 25  # of the edge's logistic curve: a CPU is slow on the denormal numbers beyond
MAX_DOUBLINGS = 3  # of the transmission, whose series may grow without bound outside the disc
# (radial order, azimuthal frequency) in ANSI order. Piston and tilt only move the object, so they are left out.
MODES = [(order, turns) for order in range(2, DEGREE + 1) for turns in range(-order, order + 1, 2)]
DEFOCUS = MODES.index((2, 0))
ASTIGMATISM = [MODES.index((2, -2)), MODES.index((2, 2))]
RADIAL = [MODES.index((order, 0)) for order in range(2, DEGREE + 1, 2)]


def _zernike(order: int, turns: int, place: np.ndarray) -> np.ndarray:
    """At complex places x + iy, scaled to a root mean square of 1 over the unit disc."""
    half = (order - abs(turns)) // 2
    radial = sum(
        (-1) ** k * math.comb(order - k, k) * math.comb(order - 2 * k, half - k) * abs(place) ** (order - 2 * k)
        for k in range(half + 1)
    )
    angular = np.sin(-turns * np.angle(place)) if turns < 0 else np.cos(turns * np.angle(place))
    return math.sqrt((order + 1) * (2 if turns else 1)) * radial * angular


@cache
def _monomials(device: torch.device) -> Tensor:
    """Each mode's coefficients of y^i x^j: (modes, DEGREE + 1, DEGREE + 1)."""
    nodes = np.linspace(-1, 1, DEGREE + 1)
    inverse = np.linalg.inv(np.vander(nodes, increasing=True))
    values = np.array([_zernike(*mode, nodes + 1j * nodes[:, None]) for mode in MODES])
    return torch.tensor(inverse @ values @ inverse.T, dtype=torch.float32, device=device)


def _powers(places: Tensor) -> Tensor:
    """(...) to (..., DEGREE + 1)."""
    return torch.stack(list(accumulate([places] * DEGREE, torch.mul, initial=torch.ones_like(places))), -1)


def pupils(
    phase: Tensor, apodisation: Tensor, gains: Tensor, down: Tensor, across: Tensor, slope: Tensor | None
) -> Tensor:
    """Complex pupils (batch, windows, height, width), over rows `down` (batch, windows, height) and columns `across`
    (batch, windows, width), in pupil radii. Differentiable, once, in every tensor.

    `phase` and `apodisation` (batch, modes) are series, and `gains` (batch, windows) scale the amplitude. The edge is
    a logistic curve, whose argument falls by `slope` (batch, windows, 1) for each radius; it is sharp if that is None.
    """
    polynomials = torch.tensordot(torch.stack([apodisation, phase]), _monomials(phase.device), 1)[:, :, None]
    edge = (1 - down.square(), -across.square())
    if slope is not None:
        edge = (edge[0] * slope / 2, edge[1] * slope / 2)
    return _Pupils.apply(_powers(down) @ polynomials, _powers(across), gains, *edge, slope is not None)


class _Pupils(torch.autograd.Function):
    """A pupil is an exponential, so its gradient needs only the pupil itself, and every term of its logarithm is
    a product or a sum of a row's part and a column's. Autograd would keep a dozen arrays of the pupils' size."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, columns: Tensor, gains: Tensor, edge_rows: Tensor, edge_columns: Tensor, soft: bool
    ) -> Tensor:
        """`rows` (2, batch, windows, height, terms) times `columns` (batch, windows, width, terms) gives the
        apodisation and the phase. `edge_rows` (batch, windows, height) plus `edge_columns` is positive in the disc."""
        out = rows.new_empty(*edge_rows.shape, columns.shape[2], dtype=rows.dtype.to_complex())
        ideal = rows.is_cpu and not rows.any()
        for run in chunks(out.shape[1], out[:, 0].numel(), out.device):
            disc = edge_rows[:, run, :, None] + edge_columns[:, run, None]
            size = (disc.clamp_min_(-DEEPEST).sigmoid_() if soft else disc.ge_(0)).mul_(gains[:, run, None, None])
            if ideal:
                out[:, run] = size
                continue
            apodisation, phase = rows[:, :, run] @ columns[:, run].mT
            size *= apodisation.mul_(1 / math.log(2)).clamp_max_(MAX_DOUBLINGS).exp2_()
            out[:, run] = torch.complex(phase.cos().mul_(size), phase.sin_().mul_(size))
        context.save_for_backward(rows, columns, gains, edge_rows, edge_columns, out)
        context.soft = soft
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, by_pupils: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns, gains, edge_rows, edge_columns, out = context.saved_tensors
        by_rows, by_columns, by_edge_rows, by_edge_columns = map(
            torch.zeros_like, (rows, columns, edge_rows, edge_columns)
        )
        for run in chunks(out.shape[1], out[:, 0].numel(), out.device):
            by_logarithm = torch.view_as_real(by_pupils[:, run] * out[:, run].conj()).movedim(4, 0).contiguous()
            by_rows[:, :, run] = (columns[:, run].mT @ by_logarithm.mT).mT  # a CPU is slow on few columns
            by_columns[:, run] = (rows[:, :, run].mT @ by_logarithm).sum(0).mT
            if context.soft:
                disc = edge_rows[:, run, :, None] + edge_columns[:, run, None]
                by_disc = by_logarithm[0].mul_(disc.neg_().clamp_(-DEEPEST, DEEPEST).sigmoid_())
                by_edge_rows[:, run], by_edge_columns[:, run] = by_disc.sum(3), by_disc.sum(2)
        by_gains = (by_rows[0, ..., 0].sum(2) / gains).nan_to_num(0)
        return by_rows, by_columns, by_gains, by_edge_rows, by_edge_columns, None


def defocus_modes(na: float, wavelength_um: float) -> Tensor:
    """The series (modes,), in radians, of one micrometre of defocus: the phase 2 pi z sqrt(1 / wavelength^2 - f^2)."""
    radii = np.sqrt(np.linspace(0, 1, 64))
    columns = [np.ones_like(radii), *(_zernike(*MODES[mode], radii) for mode in RADIAL)]
    phase = 2 * np.pi / wavelength_um * np.sqrt(1 - (na * radii) ** 2)
    modes = torch.zeros(len(MODES))
    modes[RADIAL] = torch.from_numpy(np.linalg.lstsq(np.stack(columns, 1), phase)[0][1:]).float()
    return modes
