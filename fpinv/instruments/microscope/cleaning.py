"""From a capture to a scene: dark level, saturation, hot pixels, dead LEDs, and whether the frames wrap round."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from fpinv.capture import Capture, Region
from fpinv.devices import CPU
from fpinv.errors import InputError
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import OVERLAPPING
from fpinv.instruments.microscope.patches import Place, find_specimen, patch_of
from fpinv.instruments.radiometry import Sensor, exposures, hot_pixels, measured_mean, read_checked, stated_dark
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.misfit import Likelihood, amplitude

FLOOR_IN_READ_NOISES = 3  # added before the root is taken, which evens out the noise of dark and bright pixels
SAMPLE_SIDE = 480  # levels are estimated on frames up to this side, and on half of it for larger ones
JOINED = 0.3  # of the correlation of neighbouring lines, that opposite edges of periodic frames exceed
BARELY_JOINED = 0.11  # and that either pair alone does: a strong phase weakens it
FLAT = 1e-5  # of a line's level
QUIET, SIGNIFICANT = 1.25, 4.0
FLOOR_SHARE = 0.01  # and this share of a frame's mean, for what the model lacks
DEAD_SHARE = 0.03  # of the light of its dimmest neighbour


def sensor_of(capture: Capture, region: Region) -> Sensor:
    lens, leds = capture.setup.microscope
    sensor = Sensor(squares=capture.setup.frames.values == "amplitude")
    return sensor.estimate(capture, region, *read_checked(capture, region), leds.radii() / lens.na)


@dataclass(frozen=True)
class Cleaner:
    """What is the same over a capture's whole field."""

    capture: Capture
    specimen: Place
    sensor: Sensor
    bright: float  # the most that one LED gives a frame, above the dark level: the solver's unit of intensity
    levels: Tensor  # (frames,): each frame's mean in that unit; NaN for a frame that was not measured
    dead: Tensor  # (frames,): whether its LED failed to light
    empty: Tensor  # (frames,): whether it holds nothing but noise
    likelihood: Likelihood

    @classmethod
    def of(cls, capture: Capture, likelihood: Likelihood = amplitude) -> "Cleaner":
        microscope = MicroscopeModel.of(capture.setup, CPU)
        whole, specimen = max(capture.size) <= SAMPLE_SIDE, find_specimen(capture)
        region = patch_of(capture.size, SAMPLE_SIDE if whole else SAMPLE_SIDE // 2, specimen)
        sensor = sensor_of(capture, region)
        values = sensor.read(capture, CPU, region)[0]
        levels = measured_mean(values, (1, 2))
        bright = float((levels / microscope.direct()[0]).nan_to_num(0).max())
        if (levels > 0).sum() < 2:
            raise InputError(
                f"{capture.name}: fewer than two frames hold usable light; check the exposure and the setup"
            )
        radii = microscope.radii()[0]
        inner = capture.stored(region)[0, (radii <= radii.min() + 1).numpy()]
        if (inner >= sensor.saturation).mean((1, 2)).min() > 0.9:
            raise InputError(f"{capture.name}: the bright-field frames are saturated; capture them with less exposure")
        levels = (levels / bright).float()
        dead = _dead(levels, microscope, sensor.read_noise / bright)
        # Of a field that is wider than the sample, a frame may hold something elsewhere.
        empty = _empty(values.div_(bright), radii > OVERLAPPING) if whole else torch.zeros_like(dead)
        return cls(capture, specimen, sensor, bright, levels, dead, empty, likelihood)

    def patch(self, side: int) -> Region:
        """A square that holds some of the specimen."""
        return patch_of(self.capture.size, side, self.specimen)

    def stored_background(self, background: Tensor) -> Tensor:
        """Light (frames, terms) in the solver's unit as the camera got it; the first term gains the dark level."""
        stored = background * self.bright * exposures(self.capture.setup)[:, None]
        stored[:, 0] += self.sensor.dark
        return stored

    def centre_frame(self) -> np.ndarray:
        """The amplitude (rows, columns) of the most nearly axial frame that is in use."""
        radii = torch.from_numpy(self.capture.setup.microscope[1].radii())
        index = int(radii.masked_fill(self.dead | self.levels.isnan(), torch.inf).argmin())
        frame = np.nan_to_num(
            self.capture.stored(frames=slice(index, index + 1))[0, 0].astype(np.float32), posinf=0
        ).clip(0)
        return frame ** (0.5 / self.capture.setup.frames.exponent)

    def summary(self) -> dict[str, object]:
        return {
            "dark_level": stated_dark(self.capture) or self.sensor.dark,
            "saturation": self.sensor.saturation if self.sensor.saturation < np.inf else None,
            "dead_frames": self.dead.nonzero()[:, 0].tolist(),
            "frames_with_only_noise": int(self.empty.sum()),
        }

    def scene(self, regions: Sequence[Region | None], device: torch.device) -> Scene:
        """One item for each region; they must be of one size."""
        parts = [self.sensor.read(self.capture, device, region) for region in regions]
        intensities = (torch.cat(parts) if parts[1:] else parts[0]).div_(self.bright)
        del parts
        noise = self.sensor.read_noise / self.bright
        if (hot := hot_pixels(intensities, noise)).any():
            intensities.masked_fill_(hot[:, None], torch.nan)
        levels, per_count = (
            measured_mean(intensities, (2, 3)).clamp_min(0),
            1 / exposures(self.capture.setup).to(device),
        )
        floor = FLOOR_IN_READ_NOISES * noise * per_count + FLOOR_SHARE * levels.nan_to_num(0) + 1e-9
        levels = (levels + floor).masked_fill((self.dead | self.empty).to(device), torch.nan)
        dark_spread = (self.sensor.dark_spread / self.bright * per_count).expand_as(floor)
        amplitudes = intensities.add_(floor[..., None, None]).clamp_min_(0).sqrt_()
        how, (_, leds) = self.capture.setup.frames, self.capture.setup.microscope
        periodic = None if how.periodic and how.crop_px else how.periodic
        if list(regions) != [None] or (leds.wavefront_radius_mm and not periodic):
            periodic = False
        elif periodic is None:
            periodic = _wraps_round(amplitudes[0])
        return Scene(amplitudes, floor, levels, dark_spread, periodic, self.likelihood)


def _wraps_round(frames: Tensor) -> bool:
    """Whether both pairs of opposite edges of frames (frames, rows, columns) share their fine detail, as neighbouring
    lines do. Frames whose edges show nothing are taken for real ones, which is always safe."""
    across, beside, mirrored = [], [], []
    for lines in (frames, frames.mT):
        lines = lines[:, [-2, -1, 0, 1]]
        sums, counts = (avg_pool1d(each, 5, 1, 2) for each in (lines.nan_to_num(0), (~lines.isnan()).float()))
        detail = lines - sums / counts
        # Lines that caught no photon have only rounding errors, which are all alike.
        detail = detail / (detail.square() + (FLAT * lines) ** 2).nanmean((1, 2), keepdim=True).sqrt()
        products = (detail[:, 1:] * detail[:, :-1]).clamp(-4, 4)
        across.append(products[:, 1].flatten())
        beside.append(products[:, ::2].nanmean())
        mirrored.append((detail[:, 0] * detail[:, 3]).clamp(-4, 4).nanmean())
    together = torch.cat(across)
    first, second, both = (each.nansum() / each.square().nansum().sqrt() for each in (*across, together))
    significant = both > SIGNIFICANT and first.minimum(second) > SIGNIFICANT / 2
    # A symmetric specimen's edges are alike too, but so are the lines further in.
    least = torch.maximum(JOINED * torch.stack(beside).mean(), 2.5 * torch.stack(mirrored).mean())
    joined = all(each.nanmean() > BARELY_JOINED * near for each, near in zip(across, beside, strict=True))
    return bool(significant and joined and together.nanmean() > least)


def _empty(intensities: Tensor, candidates: Tensor) -> Tensor:
    """Which `candidates` (frames,) of frames (frames, rows, columns) vary no more than the quietest do, and have
    neighbouring pixels that are unrelated, as nothing that came through the lens has. Fitting them only adds grain."""
    means = measured_mean(intensities, (1, 2))
    variances = torch.stack(
        [measured_mean((frame - mean).square_(), (0, 1)) for frame, mean in zip(intensities, means, strict=True)]
    )
    empty = candidates & (variances <= QUIET * variances.nanquantile(0.1))
    for index in empty.nonzero()[:, 0].tolist():
        centred = intensities[index] - means[index]
        products = centred[1:, 1:] * (centred[:-1, 1:] + centred[1:, :-1])
        spread = variances[index] * (2 * (~products.isnan()).count_nonzero()).sqrt()
        empty[index] = not products.nansum() / spread > SIGNIFICANT
    return empty


def _dead(levels: Tensor, microscope: MicroscopeModel, read_noise: float) -> Tensor:
    """Which frames (frames,) are far darker than all their neighbours, given their `levels` (frames,)."""
    measured = ~levels.isnan()
    if not microscope.patterns.single or measured.sum() < 9:
        return torch.zeros_like(measured)
    sines = microscope.sines[0, microscope.patterns.drive.argmax(1)]
    neighbours = torch.cdist(sines, sines).where(measured, torch.inf).topk(9, largest=False).indices[:, 1:]
    dimmest = levels[neighbours].amin(1)
    radii = sines.norm(dim=1)
    inside = (radii < 0.8 * microscope.na) & (levels[neighbours].amax(1) > 0.5)
    # A corner's LED may well be far darker than its neighbours, which all lie further in.
    comparable = (dimmest > 10 * read_noise) & (radii[neighbours].amax(1) > 0.97 * radii)
    return ((levels < DEAD_SHARE * dimmest + read_noise) & comparable) | (inside & (levels < 0.003 + read_noise))
