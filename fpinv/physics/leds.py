"""The LED-array microscope.

A window lies at the whole bin nearest to its source, and its pupil is moved by the rest, which is exact for any
position. A real specimen is not periodic, so the grids are wider than the frames and the pupil's edge is soft, so
that the frames vary smoothly with the LEDs' positions. Frames that were simulated with FFTs are periodic and have a
sharp edge.
"""

import copy
import math
from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.devices import mapped
from fpinv.physics.detector import Detector, pixel_apertures
from fpinv.physics.optics import Optics, Size, fast_length
from fpinv.physics.pupil import MODES, defocus_modes, pupils
from fpinv.setup import Leds, Setup

EDGE_BINS = 0.15  # the least scale of a soft edge's logistic curve
GRAZING = 3  # within so many of its own deviations of the pupil's edge, an LED may be half bright
POINT_FILL = 0.35  # pixels that sum over less of their width than this are taken for points
BOX, GAUSSIAN = 12**0.5, 2.355  # a flat top's width, and a bell's at half its height, in deviations
# For each number of coherent states: their offsets, their shares of the light, and the spread that they leave out.
STATES = {
    1: torch.tensor([[0.0], [1.0], [1.0]]),
    2: torch.tensor([[-0.9, 0.9], [0.5, 0.5], [0.44, 0.44]]),
}


class Edge(StrEnum):
    SOFT = "soft"
    SHARP = "sharp"
    SHARP_ON_WHOLE_BINS = "sharp on whole bins"


@dataclass(frozen=True)
class Grids:
    frame: Size  # the pixels that were measured
    grid: Size  # those and an unmeasured margin, after the last row and the last column
    shape: Size  # the object's pixels over `grid`
    samples: Size | None = None  # a field's, if it is not simply read at the pixels' middles

    def seen(self, image: Tensor) -> Tensor:
        """The part of an object (..., *shape) that lies over the frames."""
        rows, columns = (
            each * fine // grid for each, fine, grid in zip(self.frame, self.shape, self.grid, strict=True)
        )
        return image[..., :rows, :columns]


class Patterns:
    """How brightly each LED is driven in each frame."""

    def __init__(self, leds: Leds, device: torch.device) -> None:
        self.lit = leds.lit()
        self.single = all(len(frame) == 1 for frame in self.lit)
        drive = torch.zeros(len(self.lit), len(leds.directions()))
        frames = [frame for frame, lit in enumerate(self.lit) for _ in lit]
        drive[frames, [led for lit in self.lit for led in lit]] = torch.tensor(
            [x for each in leds.levels() for x in each]
        )
        self.drive = drive.to(device)  # (frames, LEDs)


@dataclass(frozen=True)
class Windows:
    """The coherent sources that light some frames. An LED is one, or several that stand for its size and colours."""

    frames: Tensor  # (frames,)
    leds: Tensor  # (windows,)
    offsets: Tensor  # (windows,): outwards from its LED's middle, in deviations of the LED's spread
    unresolved: Tensor  # (windows,): the share of that deviation which the offsets leave out
    mix: Tensor | None  # (frames, windows), unless each frame is one whole window
    spans: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class MicroscopeModel:
    """Every tensor's first axis is the batch, so that each item can have, and learn, its own."""

    sines: Tensor  # (batch, LEDs, 2), as (x, y)
    gains: Tensor  # (batch, LEDs), of the amplitude
    exposures: Tensor  # (batch, frames): over the stated ones
    na: Tensor  # (batch,)
    phase: Tensor  # (batch, modes): the pupil's, in radians
    apodisation: Tensor  # (batch, modes): the logarithm of its transmission
    size: Tensor  # (batch,): the deviation of an LED's light about its middle, as a sine
    bandwidth: Tensor  # (batch,): the deviation of the wavelength, as a share of it
    fill: Tensor  # (batch,): the share of a pixel's width over which it sums the light
    curvature: Tensor  # (batch,): of the light's wavefront, per micrometre
    patterns: Patterns
    wavelength_um: float
    pixel_um: float  # at the sample
    widest_na: float  # sizes the windows, and so bounds `na`
    edge: Edge = Edge.SOFT

    @classmethod
    def of(cls, setup: Setup, device: torch.device) -> "MicroscopeModel":
        """A batch of one, for a setup with one wavelength."""
        lens, leds = setup.microscope
        (wavelength,) = lens.wavelengths_um
        sines = torch.from_numpy(leds.directions()).float()
        phase, apodisation = (
            pad(torch.tensor(modes), (0, len(MODES) - len(modes))) for modes in (lens.aberration_rad, lens.fading)
        )
        alone = cls(
            sines=sines,
            gains=torch.tensor(leds.brightness or [1.0] * len(sines)).sqrt(),
            exposures=torch.ones(setup.frame_count),
            na=torch.tensor(lens.na),
            phase=phase + lens.defocus_um * defocus_modes(lens.na, wavelength),
            apodisation=apodisation,
            size=torch.tensor(leds.width() / BOX),
            bandwidth=torch.tensor((lens.bandwidth_nm or 0) / (1000 * wavelength * GAUSSIAN)),
            fill=torch.tensor(lens.pixel_fill or 0.0),
            curvature=torch.tensor(1e-3 / leds.wavefront_radius_mm if leds.wavefront_radius_mm else 0.0),
            patterns=Patterns(leds, device),
            wavelength_um=wavelength,
            pixel_um=lens.sample_pixel_um,
            widest_na=lens.na,
        )
        return mapped(lambda tensor: tensor[None].to(device), alone)

    def cpu(self) -> "MicroscopeModel":
        patterns = copy.copy(self.patterns)
        patterns.drive = patterns.drive.cpu()
        return replace(mapped(Tensor.cpu, self), patterns=patterns)

    @property
    def cycles_per_sine(self) -> float:
        """Cycles for each of the frames' pixels."""
        return self.pixel_um / self.wavelength_um

    @property
    def pupil_cycles(self) -> float:
        return self.widest_na * self.cycles_per_sine

    def radii(self) -> Tensor:
        """How far off the axis the innermost LED of each frame is: (batch, frames), in pupil radii."""
        radii = self.sines.norm(dim=2) / self.na[:, None]
        return radii[:, None].where(self.patterns.drive > 0, torch.inf).amin(2)

    def direct(self) -> Tensor:
        """How many LEDs shine straight into each frame, and at least one: (batch, frames)."""
        return ((self.sines.norm(dim=2) < self.na[:, None]).float() @ self.patterns.drive.T).clamp_min(1)

    def windows(self, frames: Tensor | None = None, grid: Size | None = None) -> Windows:
        """Of some `frames` (count,), or of all. Given the `grid`, an LED whose direct light grazes the pupil's edge
        is two coherent states, if that grid resolves its size."""
        device, bins = self.sines.device, min(grid or (0, 0)) * self.cycles_per_sine
        frames = torch.arange(len(self.patterns.lit), device=device) if frames is None else frames
        gaps = ((self.sines.norm(dim=2) - self.na[:, None]).abs() - GRAZING * self.size[:, None]) * bins
        states = (1 + ((gaps < 0.5) & (self.size[:, None] * bins > EDGE_BINS)).any(0)).tolist()
        used = list(dict.fromkeys(led for frame in frames.tolist() for led in self.patterns.lit[frame]))
        leds = torch.tensor([led for led in used for _ in range(states[led])])
        offsets, shares, unresolved = torch.cat([STATES[states[led]] for led in used], 1).to(device)
        mix = self.patterns.drive[frames][:, leds] * shares
        if mix.shape[0] == mix.shape[1] and torch.equal(mix, torch.eye(len(mix), device=device)):
            return Windows(frames, leds.to(device), offsets, unresolved, None, ())
        spans = tuple((int(row[0]), int(row[-1]) + 1) for row in (each.nonzero() for each in mix.cpu()))
        return Windows(frames, leds.to(device), offsets, unresolved, mix, spans)

    def band(self, frames: Tensor) -> float:
        """The width of the spectrum that `frames` (count,) cover, over that of a frame's own."""
        reach = float(self.sines[:, self.patterns.drive[frames].any(0)].abs().max()) + self.widest_na
        return 2 * reach * self.cycles_per_sine

    def grids(self, frame: Size, grid: Size, shape: Size, samples: float = 4.0) -> Grids:
        """Where pixels sum or alias the light, intensities get so many `samples` for each period at the pupil's
        radius. Four are exact."""
        rate, aliased = samples * self.pupil_cycles, self.pupil_cycles > (0.47 if self.edge == Edge.SOFT else 0.5)
        if not aliased and float(self.fill.max()) < POINT_FILL:
            return Grids(frame, grid, shape)
        # At a whole number of samples for each pixel, what aliases lands where the camera puts it too.
        whole = round(rate) if abs(rate - round(rate)) < 0.15 * rate or rate > 2 else None
        rows, columns = (whole * length if whole else fast_length(math.ceil(rate * length)) for length in grid)
        return Grids(frame, grid, shape, (rows, columns))

    def conjugated(self) -> "MicroscopeModel":
        """The microscope that takes the same frames of the conjugate field."""
        odd = self.phase.new_tensor([order % 2 * 2 - 1 for order, _ in MODES])
        return replace(
            self,
            sines=-self.sines,
            phase=self.phase * odd,
            apodisation=self.apodisation * -odd,
            curvature=-self.curvature,
        )

    def optics(self, grids: Grids, windows: Windows | None = None) -> Optics:
        """Differentiable in every tensor. Pass `windows()` where nothing may be copied from the host."""
        windows, na = windows or self.windows(), self.na[:, None]
        sines, per_sine = self.sines[:, windows.leds], [length * self.cycles_per_sine for length in grids.grid]
        radii = (sines.square().sum(2) + 1e-12).sqrt()
        # Another colour scales a pupil about the zero frequency, which hardly moves an edge that lies near it.
        by_colour = self.bandwidth[:, None] * (radii - na).clamp_min(0)
        spread = (self.size[:, None] ** 2 + by_colour**2 + 1e-14).sqrt()
        scale = (1 + windows.offsets * self.bandwidth[:, None])[..., None]
        sines = sines * (1 + windows.offsets * (spread - by_colour) / radii.maximum(na / 10))[..., None] * scale
        corners, offsets = [], []
        for axis in (0, 1):
            centres = sines[..., 1 - axis] * per_sine[axis]
            centres = centres.round() if self.edge == Edge.SHARP_ON_WHOLE_BINS else centres
            reach = self.widest_na * per_sine[axis]
            reach = 1.03 * reach + 3 * EDGE_BINS if self.edge == Edge.SOFT else reach
            length = min(2 * math.ceil(reach) + 1, (grids.samples or grids.grid)[axis], grids.shape[axis])
            centres = centres + grids.shape[axis] // 2
            corner = (centres.detach().round() - length // 2).nan_to_num(0).clamp(0, grids.shape[axis] - length)
            steps = torch.arange(length, device=centres.device)
            corners.append(corner.long())
            offsets.append(((corner - centres)[..., None] + steps) / (per_sine[axis] * scale))
        # A logistic curve's deviation is 1.8 times its scale.
        blur = (EDGE_BINS**2 / math.prod(per_sine) + (windows.unresolved * spread / 1.8) ** 2).sqrt()
        gains, mix = self.gains[:, windows.leds], windows.mix
        if mix is None:
            gains = gains * self.exposures[:, windows.frames].sqrt()
        else:
            mix = mix * self.exposures[:, windows.frames, None]
        detector = Detector(mix, windows.spans)
        if grids.samples:
            (down, down_band), (across, across_band) = (
                pixel_apertures(self.fill, *each) for each in zip(grids.frame, grids.grid, grids.samples, strict=True)
            )
            detector = replace(detector, down=down, across=across, bands=(down_band, across_band))
        passed = self.pupils(offsets[0], offsets[1], gains, blur[..., None])
        return Optics(grids.shape, grids.grid, grids.frame, torch.stack(corners, 2), passed, detector)

    def pupils(self, down: Tensor, across: Tensor, gains: Tensor, blur: Tensor | float) -> Tensor:
        """(batch, windows, height, width), over sines `down` (batch, windows, height) and `across` (batch, windows,
        width), with `gains` (batch, windows). `blur` (batch, windows, 1) is a soft edge's scale, as a sine."""
        na = self.na[:, None, None]
        slope = na / blur if self.edge == Edge.SOFT else None
        return pupils(self.phase, self.apodisation, gains, down / na, across / na, slope)

    def wavefront(self, grids: Grids) -> Tensor:
        """The light's quadratic phase (batch, 1, *shape), about the frames' middle. It wraps round in the margin's."""
        squares = []
        for frame, grid, fine in zip(grids.frame, grids.grid, grids.shape, strict=True):
            places = torch.arange(fine, device=self.na.device) * (grid / fine) - (frame - 1) / 2
            squares.append(((places + grid / 2) % grid - grid / 2).square())
        rate = self.curvature.view(-1, 1, 1, 1) * (torch.pi * self.pixel_um**2 / self.wavelength_um)
        return rate * (squares[0][:, None] + squares[1])
