"""The objective's pupil: a disc with a smooth phase and a smooth fall of transmission, as Zernike series."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

DEGREE = 6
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


def series(coefficients: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Sum modes with `coefficients` (batch, modes) over grids of rows `down` (batch, grids, height) and columns
    `across` (batch, grids, width), in pupil radii. Returns (batch, grids, height, width)."""
    polynomial = torch.tensordot(coefficients, _monomials(coefficients.device), 1)[:, None]
    exponents = torch.arange(DEGREE + 1, device=coefficients.device)
    return down[..., None] ** exponents @ polynomial @ (across[..., None] ** exponents).mT


def defocus_modes(na: float, wavelength_um: float) -> Tensor:
    """The series (modes,), in radians, of one micrometre of defocus: the phase 2 pi z sqrt(1 / wavelength^2 - f^2)."""
    radii = np.sqrt(np.linspace(0, 1, 64))
    columns = [np.ones_like(radii), *(_zernike(*MODES[mode], radii) for mode in RADIAL)]
    phase = 2 * np.pi / wavelength_um * np.sqrt(1 - (na * radii) ** 2)
    modes = torch.zeros(len(MODES))
    modes[RADIAL] = torch.from_numpy(np.linalg.lstsq(np.stack(columns, 1), phase)[0][1:]).float()
    return modes
