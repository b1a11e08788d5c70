"""A first alignment from the bright-field frames alone, with no reconstruction.

To first order in the object o, a bright frame lit from c has the spectrum

    conj(P(c)) P(c + f) o(f) + P(c) conj(P(c - f)) conj(o(-f)).

At each frequency that is two unknowns for all the frames. The right pose, aperture, defocus and orientation are
those under which the two explain most of what was measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.calibration.panel import ORIENTATIONS, moved, oriented
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.optics import power
from fpinv.physics.pupil import ASTIGMATISM, DEFOCUS
from fpinv.solvers.lbfgs import BatchedLBFGS

MIN_FRAMES, MAX_FRAMES = 4, 24
FREQUENCIES = 1500
DEFOCUS_SEARCH = 40.0  # radians at the rim, either way
RIM_WIDTHS = (0.25, 0.08, 0.03)  # in pupil radii: a blurred rim is found from further away
STEPS = 12
# The unit of each unknown: offset (2) in pupil radii, height, turn, aperture, defocus and astigmatism (2).
UNITS = torch.tensor([0.1, 0.1, 0.05, 0.1, 0.05, 1.0, 1.0, 1.0])
SCALES = torch.tensor([2, 4])  # the height and the aperture
RIDGE = 0.1
PULL = 2e-4  # towards the stated values, for what the frames leave open


@dataclass(frozen=True)
class Alignment:
    orientation: str
    microscope: MicroscopeModel
    unscaled: MicroscopeModel  # at the stated height and aperture: a thick specimen misleads about those two
    explained: float  # the share of the frames' whitened energy, beyond chance


class _Spectra:
    def __init__(self, frames: Tensor, microscope: MicroscopeModel) -> None:
        """`frames` (frames, rows, columns) are intensities, NaN where unmeasured."""
        rows, columns = frames.shape[1:]
        taper = torch.outer(*(torch.hann_window(length + 2, False)[1:-1] for length in (rows, columns))).sqrt()
        spectra = torch.fft.rfft2((frames / frames.nanmean((1, 2), keepdim=True) - 1).nan_to_num(0) * taper)
        down, across = torch.meshgrid(torch.fft.fftfreq(rows), torch.fft.rfftfreq(columns), indexing="ij")
        radius = float(microscope.na) * microscope.pixel_um / microscope.wavelength_um
        distance = torch.hypot(down, across)
        unaliased = torch.maximum(down.abs(), across) < max(0.25, 1.12 - 1.7 * radius)
        usable = ((distance > 0.08 * radius) & (distance < 1.8 * radius) & unaliased).flatten().nonzero()[:, 0]
        chosen = usable[torch.randperm(len(usable), generator=torch.Generator().manual_seed(0))[:FREQUENCIES]]
        self.places = torch.stack([across, down]).flatten(1)[:, chosen] / radius  # (2, samples), in pupil radii
        values = spectra.flatten(1)[:, chosen]
        self.values = values / power(values).sum(0).sqrt().clamp_min(1e-12)

    def explained(
        self, centres: Tensor, radius: Tensor, bowl: Tensor, rim: float, samples: int | None = None
    ) -> Tensor:
        """(batch,), for LEDs at `centres` (batch, frames, 2) and a pupil of `radius` (batch,), in stated radii.
        `bowl` (batch, 3) holds the pupil phase's coefficients of x^2, y^2 and 2xy."""
        places, values = self.places[:, :samples], self.values[:, :samples]
        form = torch.stack([bowl[:, 0], bowl[:, 2], bowl[:, 2], bowl[:, 1]], 1).view(-1, 2, 2)
        # Such a phase shifts each frame. The rest of it is the same in every frame, so the unknowns absorb it.
        shift = -2 * centres @ (form @ places)
        cosine, sine = shift.cos(), shift.sin()
        data = torch.stack([cosine * values.real + sine * values.imag, cosine * values.imag - sine * values.real])
        lengths, crossed = centres.square().sum(2, keepdim=True) + places.square().sum(0), 2 * centres @ places
        plus, minus = (
            torch.sigmoid((radius[:, None, None] - (lengths + sign * crossed + 1e-6).sqrt()) * (4 / rim))
            for sign in (1, -1)
        )
        a, b, c = (plus * plus).sum(1) + RIDGE, (plus * minus).sum(1), (minus * minus).sum(1) + RIDGE
        p, q = (plus * data).sum(2), (minus * data).sum(2)
        # Each unknown also explains its share of pure noise, which would favour a pupil that is too wide.
        by_chance = (2 - RIDGE * (a + c) / (a * c - b * b)) / len(values)
        return (((c * p * p - 2 * b * p * q + a * q * q) / (a * c - b * b)).sum(0) - by_chance).mean(1)


def align(
    frames: Tensor, vignetted: Tensor, microscope: MicroscopeModel, orientations: Sequence[str] = tuple(ORIENTATIONS)
) -> list[Alignment]:
    """The best alignment in each orientation, for intensities (frames, rows, columns), NaN where unmeasured.

    `vignetted` (frames,) marks the half-lit ones. Empty where too few frames are bright, or where several LEDs
    light each.
    """
    device, microscope, frames = frames.device, microscope.mapped(Tensor.cpu), frames.cpu()
    levels = frames.nanmean((1, 2)).nan_to_num(0)
    leds = microscope.windows()[0]
    whole = frames.isnan().float().mean((1, 2)) < 0.3
    bright = ((levels > 0.4 * levels.max()) & whole & (microscope.radii()[0] < 1.3 * microscope.na)).nonzero()[:, 0]
    clear = bright[~vignetted.cpu()[bright]]
    bright = clear if len(clear) >= MIN_FRAMES else bright
    if len(bright) < MIN_FRAMES or leds.shape[1] > 1:
        return []
    bright = bright[torch.linspace(0, len(bright) - 1, min(len(bright), MAX_FRAMES)).round().long()]
    spectra, na = _Spectra(frames[bright], microscope), float(microscope.na)
    sines = torch.cat([oriented(microscope.sines, orientation) for orientation in orientations])
    # Half-lit frames look as if their LEDs lay exactly on the rim, so they cannot tell the height.
    units = UNITS * torch.tensor([na, na, len(clear) >= MIN_FRAMES, 1, 1, 1, 1, 1])

    def explained(sines: Tensor, unknowns: Tensor, rim: float, samples: int | None = None) -> Tensor:
        pose, aperture, bowl = (unknowns * units).split([4, 1, 3], 1)
        form = torch.stack([bowl[:, 0] + bowl[:, 1], bowl[:, 0] - bowl[:, 1], bowl[:, 2]], 1)
        return spectra.explained(moved(sines[:, leds[bright, 0]], pose) / na, aperture[:, 0].exp(), form, rim, samples)

    unknowns = torch.zeros(len(sines), len(units))
    bowls = torch.arange(-DEFOCUS_SEARCH, DEFOCUS_SEARCH + 0.1, 0.8)
    trials = torch.zeros(len(bowls), len(units)).index_copy_(1, torch.tensor([5]), bowls[:, None])
    for unknown, candidate in zip(unknowns, sines, strict=True):
        unknown[5] = bowls[explained(candidate[None], trials, RIM_WIDTHS[0], 300).argmax()]
    start = unknowns.clone()
    for rim in RIM_WIDTHS:
        optimiser = BatchedLBFGS([unknowns.requires_grad_()], STEPS)
        for _ in range(STEPS):
            with torch.enable_grad():
                loss = 20 * (1 - explained(sines, unknowns, rim) + PULL * (unknowns - start).square().sum(1))
                optimiser.step(loss.detach(), torch.autograd.grad(loss.sum(), unknowns))
        optimiser.settle()
    unknowns = unknowns.detach()
    scores = explained(sines, unknowns, RIM_WIDTHS[-1]).tolist()

    def aligned(sines: Tensor, values: Tensor) -> MicroscopeModel:
        aperture, phase = values[4].exp(), microscope.phase.clone()
        phase[0, [DEFOCUS, *ASTIGMATISM]] = values[[5, 7, 6]] * aperture**2 / torch.tensor([12.0, 6, 6]).sqrt()
        sines = moved(sines[None], values[None, :4])
        return replace(microscope, sines=sines, na=microscope.na * aperture, phase=phase).mapped(
            lambda each: each.to(device)
        )

    return [
        Alignment(orientation, aligned(candidate, values), aligned(candidate, values.index_fill(0, SCALES, 0)), score)
        for orientation, candidate, values, score in zip(orientations, sines, unknowns * units, scores, strict=True)
    ]
