"""A first alignment from the bright-field frames alone, with no reconstruction.

To first order in the object o, a bright frame lit from c has the spectrum

    conj(P(c)) P(c + f) o(f) + P(c) conj(P(c - f)) conj(o(-f)).

At each frequency that is two unknowns for all the frames. The right pose, aperture, defocus and orientation are
those under which the two explain most of what was measured.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.optics import blur, power
from fpinv.physics.panel import ORIENTATIONS, moved, oriented
from fpinv.physics.pupil import ASTIGMATISM, DEFOCUS
from fpinv.solvers.lbfgs import BatchedLBFGS

MIN_FRAMES, MAX_FRAMES = 4, 24
FREQUENCIES = 1500
DEFOCUS_SEARCH = 40.0  # radians at the pupil's edge, either way
COMMON_BLUR = 0.7  # periods at the pupil's radius
EDGE_WIDTHS = (0.25, 0.08, 0.03)  # in pupil radii: a blurred edge is found from further away
STEPS = 12
# The unit of each unknown: offset (2) in pupil radii, height, turn, aperture, defocus and astigmatism (2).
UNITS = torch.tensor([0.1, 0.1, 0.05, 0.1, 0.05, 1.0, 1.0, 1.0])
VIGNETTING = 0.1  # of the bright field, across a frame
RIDGE = 0.1
PULL, DEFOCUS_PULL = 2e-4, 1.4e-5  # towards the stated values, for what the frames leave open


@dataclass(frozen=True)
class Alignment:
    orientation: str
    flaws: dict[str, Tensor]  # the pose, the aperture and the pupil's phase, as `flawed` takes them
    explained: float  # the share of the frames' whitened energy, beyond chance
    any_aperture: bool = False  # whether the aperture was free


class _Spectra:
    def __init__(self, frames: Tensor, microscope: MicroscopeModel) -> None:
        """`frames` (frames, rows, columns) are intensities, NaN where unmeasured."""
        rows, columns = frames.shape[1:]
        taper = torch.outer(*(torch.hann_window(length + 2, False)[1:-1] for length in (rows, columns))).sqrt()
        radius, measured = microscope.pupil_cycles, ~frames.isnan()
        contrast = frames / frames.nanmean((1, 2), keepdim=True) - 1
        # What all frames share says nothing of the microscope, and between scattered pixels it would turn to noise.
        sums, counts = (blur(each.nansum(0), COMMON_BLUR / radius) for each in (contrast, measured.float()))
        contrast = (contrast - sums / counts.clamp_min(1e-3)).nan_to_num(0) * taper
        spectra, noise = torch.fft.rfft2(contrast), contrast.square().sum() * (1 - measured.float().mean())
        down, across = torch.meshgrid(torch.fft.fftfreq(rows), torch.fft.rfftfreq(columns), indexing="ij")
        distance, energy = torch.hypot(down, across).flatten(), power(spectra).sum(0).flatten()
        unaliased = torch.maximum(down.abs(), across).flatten() < max(0.25, 1.12 - 1.7 * radius)
        rings = (distance * (8 / radius)).long()
        excess = (torch.bincount(rings, energy) / torch.bincount(rings))[rings]
        shares = (1 - noise / excess).clamp_min(0.01)
        shares *= (distance > 0.08 * radius) & (distance < 1.8 * radius) & unaliased
        random = torch.rand(len(shares), generator=torch.Generator().manual_seed(0))
        chosen = (shares / random).argsort(descending=True)[: min(FREQUENCIES, int(shares.count_nonzero()))]
        self.places = torch.stack([across, down]).flatten(1)[:, chosen] / radius  # (2, samples), in pupil radii
        self.weights, self.signal = shares[chosen], float(shares[chosen].mean())
        self.values = spectra.flatten(1)[:, chosen] / energy[chosen].sqrt().clamp_min(1e-12)

    def explained(
        self, centres: Tensor, radius: Tensor, quadratic: Tensor, edge: float, samples: int | None = None
    ) -> Tensor:
        """(batch,), for LEDs at `centres` (batch, frames, 2) and a pupil of `radius` (batch,), in stated radii.
        `quadratic` (batch, 3) holds the pupil phase's coefficients of x^2, y^2 and 2xy."""
        places, values = self.places[:, :samples], self.values[:, :samples]
        form = torch.stack([quadratic[:, 0], quadratic[:, 2], quadratic[:, 2], quadratic[:, 1]], 1).view(-1, 2, 2)
        # Such a phase shifts each frame. The rest of it is the same in every frame, so the unknowns absorb it.
        shift = -2 * centres @ (form @ places)
        cosine, sine = shift.cos(), shift.sin()
        data = torch.stack([cosine * values.real + sine * values.imag, cosine * values.imag - sine * values.real])
        lengths, crossed = centres.square().sum(2, keepdim=True) + places.square().sum(0), 2 * centres @ places
        plus, minus = (
            torch.sigmoid((radius[:, None, None] - (lengths + sign * crossed + 1e-6).sqrt()) * (4 / edge))
            for sign in (1, -1)
        )
        a, b, c = (plus * plus).sum(1) + RIDGE, (plus * minus).sum(1), (minus * minus).sum(1) + RIDGE
        p, q = (plus * data).sum(2), (minus * data).sum(2)
        # Each unknown also explains its share of pure noise, which would favour a pupil that is too wide.
        by_chance = (2 - RIDGE * (a + c) / (a * c - b * b)) / len(values)
        shares = ((c * p * p - 2 * b * p * q + a * q * q) / (a * c - b * b)).sum(0) - by_chance
        return shares @ self.weights[:samples] / self.weights[:samples].square().sum()


def _vignetted(frames: Tensor, radii: Tensor) -> Tensor:
    """Which bright frames (frames, rows, columns), lit from `radii` (frames,) pupil radii off the axis, are half lit:
    they brighten from one side to the other, against the innermost ones."""
    rows, columns = (length // 4 for length in frames.shape[1:])
    blocks = frames[:, : 4 * rows, : 4 * columns].unflatten(2, (4, -1)).unflatten(1, (4, -1)).nanmean((2, 4))
    lit = blocks / blocks[radii <= radii.min() + 0.3].nanmean(0)
    steps = torch.tensor([-0.3, -0.1, 0.1, 0.3])  # gives the fitted change across the frame
    return (torch.hypot((lit * steps).sum((1, 2)), (lit.mT * steps).sum((1, 2))) > VIGNETTING) & (radii > 0.7)


def _bright_frames(frames: Tensor, radii: Tensor) -> tuple[Tensor, bool, float]:
    """Of frames (frames, rows, columns) lit from `radii` (frames,) pupil radii: some (count,) that are bright; whether
    they are wholly lit; and the logarithm of the aperture, over the stated one, that their number asks for."""
    levels, outwards = frames.nanmean((1, 2)).nan_to_num(0), radii.argsort(stable=True)
    lit = levels > 0.4 * levels[outwards[:MIN_FRAMES]].max()
    bright = (lit & (radii < 1.3)).nonzero()[:, 0]
    clear = bright[~_vignetted(frames[bright], radii[bright])] if len(bright) else bright
    measured = radii[levels > 0].sort().values
    count = int((lit & (radii < 1.6)).sum())
    inside, outside = float(measured[max(0, count - 1)]), float(measured[min(count, len(measured) - 1)])
    agrees = count == len(measured) or 0.85 * inside < 1 < 1.15 * outside
    chosen = clear if len(clear) >= MIN_FRAMES else bright
    chosen = chosen[torch.linspace(0, len(chosen) - 1, min(len(chosen), MAX_FRAMES)).round().long()]
    return chosen, len(clear) >= MIN_FRAMES, 0.0 if agrees else math.log((inside + outside) / 2 + 1e-3)


def align(
    frames: Tensor, microscope: MicroscopeModel, orientations: int = len(ORIENTATIONS), apertures: bool = True
) -> list[Alignment]:
    """For intensities (frames, rows, columns), NaN where unmeasured: the stated microscope, and then the best
    alignment as given. The other `orientations` follow, and then, with `apertures`, each of them with any aperture.

    Empty where too few frames are bright, or where several LEDs light each.
    """
    if not microscope.patterns.single:
        return []
    device, radii, frames = frames.device, microscope.radii()[0].cpu(), frames.cpu()
    bright, whole, by_count = _bright_frames(frames, radii)
    if len(bright) < MIN_FRAMES:
        return []
    leds, microscope = microscope.patterns.drive.argmax(1).cpu()[bright], microscope.cpu()
    spectra, na = _Spectra(frames[bright], microscope), float(microscope.na)
    rows = [(name, free) for free in (False, True)[: 1 + apertures] for name in list(ORIENTATIONS)[:orientations]]
    sines = torch.cat([oriented(microscope.sines[:, leds], name) for name, _ in rows])
    # Half-lit frames look as if their LEDs lay exactly on the edge, so they cannot tell the height.
    units = UNITS * torch.tensor([[na, na, whole, 1, free, 1, 1, 1] for _, free in rows])
    start = torch.tensor(
        [[0, 0, 0, 0, by_count, 0, 0, 0] if free else [0, 0, -by_count, 0, 0, 0, 0, 0.0] for _, free in rows]
    )

    def explained(sines: Tensor, values: Tensor, edge: float, samples: int | None = None) -> Tensor:
        pose, aperture, phase = values.split([4, 1, 3], 1)
        form = torch.stack([phase[:, 0] + phase[:, 1], phase[:, 0] - phase[:, 1], phase[:, 2]], 1)
        return spectra.explained(moved(sines, pose) / na, aperture[:, 0].exp(), form, edge, samples)

    searched, samples = torch.arange(-DEFOCUS_SEARCH, DEFOCUS_SEARCH + 0.1, 0.8), round(300 / spectra.signal)
    for row in range(len(rows)):
        if row >= orientations and not by_count:
            start[row, 5] = start[row - orientations, 5]
            continue
        trials = start[row].repeat(len(searched), 1).index_copy_(1, torch.tensor([5]), searched[:, None])
        scores = explained(sines[row, None], trials, EDGE_WIDTHS[0], samples)
        start[row, 5] = searched[(scores - DEFOCUS_PULL / spectra.signal * searched**2).argmax()]
    moves = torch.zeros_like(start, requires_grad=True)
    for edge in EDGE_WIDTHS:
        optimiser = BatchedLBFGS([moves], STEPS)
        for _ in range(STEPS):
            with torch.enable_grad():
                pull = PULL / spectra.signal**2 * moves.square().sum(1)
                loss = 20 * (1 - explained(sines, start + moves * units, edge) + pull)
                optimiser.step(loss.detach(), torch.autograd.grad(loss.sum(), moves))
        optimiser.settle()
    quadratic, norms = [DEFOCUS, *ASTIGMATISM[::-1]], torch.tensor([12.0, 6, 6]).sqrt()
    stated = torch.cat([torch.zeros(1, 5), microscope.phase[:, quadratic] * norms], 1)
    found = torch.cat([stated, start + moves.detach() * units])
    shares = explained(torch.cat([sines[:1], sines]), found, EDGE_WIDTHS[-1]).tolist()

    def flaws(values: Tensor) -> dict[str, Tensor]:
        phase = torch.zeros_like(microscope.phase)
        phase[0, quadratic] = values[5:] * values[2].exp() / norms - microscope.phase[0, quadratic]
        defocus, phase[0, DEFOCUS] = phase[:, DEFOCUS].clone(), 0
        named = {"pose": values[None, :4], "na": values[4:5], "defocus": defocus, "phase": phase}
        return {name: value.to(device) for name, value in named.items()}

    return [
        Alignment(name, flaws(values), score, free)
        for (name, free), values, score in zip([("as given", False), *rows], found, shares, strict=True)
    ]
