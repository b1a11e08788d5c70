"""Taking out of the phase what belongs to the light and not to the specimen, so that bare glass lies at zero.

A ramp in the phase is the same thing as an offset of all the LEDs, and a quadratic phase is the same thing as light
that diverges from near LEDs. No frame can tell them apart. So surfaces of rising degree are laid through the flattest
part of the phase, and one is taken only if that part is then far flatter.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.panel import own_curvature

SIDE = 48  # of the thumbnail on which surfaces are fitted
DEGREE = 8
GLASS_SHARES = (0.3, 0.7)  # of the field: the roughness is the mean of the deviations within which these lie
POWERS = (0.5, 0.5, 0.5, 0.75, 1, 1, 1.25, 1.5, 1.5, 1.5)  # of the weights, which close in on the mode from the median
LEAST_ROUGHNESS = 0.004  # radians
# A freer surface must cut the roughness by this factor, and by more if it leaves more radians than glass does.
# That holds on a field of so many periods at the pupil's radius; on a wider one, a swell is less likely the specimen's.
GAIN, GLASSY, PERIODS = 1.15, 0.1, 30
FAINT_STAIN = 0.01  # an amplitude that varies by less than this share says little of the phase
MOST_SWELL = 3.0  # radians that a surface may rise beyond a ramp and a wave, on such a field
MOST_CURVED = 12.0  # in units of the LEDs' own; an objective that is not telecentric adds to it
LEAST_SAG = 0.5  # radians from the middle to a side, below which a wave's sign is in doubt
CLEARLY = 2.0  # the factor by which a converging wave must beat all the others, before the phase is taken as inverted


def thumbnail(planes: Tensor) -> Tensor:
    """Block means of an amplitude and a phase (2, rows, columns)."""
    return adaptive_avg_pool2d(planes, (min(SIDE, planes.shape[1]), min(SIDE, planes.shape[2])))


def _powers(length: int) -> Tensor:
    """(length, DEGREE + 1): of the pixels' middles, on an axis that runs from -1 to 1."""
    return ((torch.arange(length, dtype=torch.float64) + 0.5) * (2 / length) - 1)[:, None] ** torch.arange(DEGREE + 1)


@dataclass(frozen=True)
class Surface:
    """A smooth phase over a field."""

    terms: Tensor  # (DEGREE + 1, DEGREE + 1): the radians of y^i x^j, both from -1 to 1
    tilt: Tensor  # (2,): its ramp, as sines (x, y)
    curvature: float = 0.0  # per micrometre: that of the light's wavefront, once this surface is the light's too
    converges: bool = False  # whether that light clearly seems to converge, as no bare LED's does

    def phase(self, shape: tuple[int, int], rows: slice = slice(None)) -> Tensor:
        """Some `rows` of it on a grid of `shape`, in radians."""
        return (_powers(shape[0])[rows] @ self.terms).float() @ _powers(shape[1]).T.float()


class _Glass:
    """Fits surfaces to the mode of a phase, and not to its mean."""

    def __init__(self, planes: Tensor) -> None:
        amplitude, self.phase = planes.cpu().double().nan_to_num(0).flatten(1)
        self.light = (amplitude / amplitude.quantile(0.75).clamp_min(1e-30)).clamp(0, 1) ** 4 + 1e-9
        # A stain delays as it absorbs. That part of the phase is surely the specimen's, however dense it lies.
        darkening = (1 - amplitude / amplitude.quantile(0.9).clamp_min(1e-30)).clamp_min(0)
        images = torch.stack([darkening, self.phase]).view(2, *planes.shape[1:])
        stain, fine = (images[:, 1:-1, 1:-1] - avg_pool2d(images, 3, 1)).flatten(1)
        weighted = stain * self.light.view(planes.shape[1:])[1:-1, 1:-1].flatten()
        delay = weighted @ fine / (weighted @ stain + FAINT_STAIN**2 * len(stain))
        self.phase = self.phase - delay * darkening
        self.monomials = torch.kron(_powers(planes.shape[1]), _powers(planes.shape[2]))

    def roughness(self, errors: Tensor, within: tuple[float, ...] = GLASS_SHARES) -> float:
        order = torch.from_numpy(errors.abs().numpy().argsort())  # several times as fast as PyTorch's
        shares = self.light[order].cumsum(0) / self.light.sum()
        deviations = errors[order[torch.searchsorted(shares, shares.new_tensor(within))]].abs() + LEAST_ROUGHNESS
        return float(deviations.log().mean().exp())

    def flattest(self, terms: Tensor) -> float:
        """The roughness of the flattest part alone, about a surface."""
        return self.roughness(self.phase - self.monomials @ terms, GLASS_SHARES[:1])

    def fit(self, start: Tensor, shapes: Tensor) -> tuple[float, Tensor]:
        """The roughness and the terms, from those of `start` plus any mix of `shapes` (count, terms)."""
        basis, left = self.monomials @ shapes.T, self.phase - self.monomials @ start
        # One fit starts from the densest level, and one from least squares.
        levels = left.quantile(torch.linspace(0.05, 0.95, 10, dtype=left.dtype))
        densest, fits = min((left - level for level in levels), key=self.roughness), []
        for errors in [densest, 0 * left][: 1 + (len(shapes) > 1)]:
            roughness = self.roughness(errors)
            for power in POWERS:
                weights = self.light / (errors**2 + roughness**2) ** power
                normal = basis.T @ (basis * weights[:, None])
                mix = torch.linalg.solve(normal + 1e-9 * normal.diag().diag(), basis.T @ (left * weights))
                errors = left - basis @ mix
                fits.append((roughness := self.roughness(errors), start + mix @ shapes))
        return min(fits, key=lambda fit: fit[0])


def _shapes(degree: int) -> Tensor:
    """(count, terms): each monomial up to `degree`."""
    orders = torch.arange(DEGREE + 1)
    return torch.eye((DEGREE + 1) ** 2, dtype=torch.float64)[(orders[:, None] + orders <= degree).flatten()]


def offset_of(planes: Tensor) -> Surface:
    """The level of the glass in a `thumbnail`."""
    return Surface(_Glass(planes).fit(0 * _shapes(0)[0], _shapes(0))[1].view(DEGREE + 1, -1), torch.zeros(2))


def surface_of(planes: Tensor, model: MicroscopeModel, size: tuple[int, int], height_mm: float | None) -> Surface:
    """What lies under the specimen in a `thumbnail` of frames of `size`, as it was solved under `model`, a batch of
    one. `height_mm` is the LEDs'."""
    known, (down, across) = float(model.curvature), (length * model.pixel_um / 2 for length in size)
    glass, wave = _Glass(planes), torch.zeros(DEGREE + 1, DEGREE + 1, dtype=torch.float64)
    wave[2, 0], wave[0, 2] = (math.pi * half**2 / model.wavelength_um for half in (down, across))
    wave, own = wave.flatten(), own_curvature(height_mm)

    width = max(1, min(size) * model.pupil_cycles / PERIODS)

    def curvature(terms: Tensor) -> float:
        return known + float(terms @ wave / (wave @ wave))

    def swell(terms: Tensor) -> float:
        """Beyond a ramp and a wave that LEDs could send."""
        possible = min(abs(curvature(terms)), own * MOST_CURVED)
        rest = terms - (math.copysign(possible, curvature(terms)) - known) * wave - terms @ _shapes(1).T @ _shapes(1)
        return float(-torch.sub(*(glass.monomials @ rest).aminmax()))

    def cost(roughness: float, freedoms: float) -> float:
        return roughness * (GAIN + (roughness / GLASSY / width) ** 2) ** freedoms

    # The light is usually flat, or that of a point at the LEDs' height.
    usual = {known: 0.1, 0.0: 0.0} | ({own: 0.0, -own: 0.5} if height_mm else {})
    fits = [
        (cost(fit[0], more), fit[1])
        for each, more in usual.items()
        if (fit := glass.fit((each - known) * wave, _shapes(1)))
    ]
    free = [torch.cat([_shapes(1), wave[None] / wave.max()]), *map(_shapes, (2, 3, 4, 6, DEGREE)[: 4 + (width > 2)])]
    terms = min(fits, key=lambda fit: fit[0])[1]
    for freedoms, shapes in enumerate(free):
        roughness, found = glass.fit(terms, shapes)
        # A surface that follows a large, smooth cell leaves the glass round it less flat than it was.
        if swell(found) < MOST_SWELL * width**2 and glass.flattest(found) < glass.flattest(terms) / GAIN:
            fits.append((cost(roughness, 1 + freedoms / 2), terms := found))
    least, terms = min(fits, key=lambda fit: fit[0])
    rivals = [each for each, others in fits if curvature(others) > -own / 2]
    converges = CLEARLY * least < min(rivals) and -curvature(terms) * float(wave.max()) > LEAST_SAG
    square = terms.view(DEGREE + 1, -1)
    tilt = torch.stack([square[0, 1] / across, square[1, 0] / down]).float() * (model.wavelength_um / (2 * math.pi))
    return Surface(square, tilt, curvature(terms), converges)
