"""From a capture to a scene: dark level, saturation, hot pixels, dead LEDs, and frames at the pupil's rim."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture, Region
from fpinv.errors import InputError
from fpinv.instruments.microscope.calibration.specimen import Place, find_specimen, patch_of
from fpinv.instruments.microscope.scene import INNER, Scene
from fpinv.instruments.radiometry import Sensor, exposures, hot_pixels, measured_mean, read_checked
from fpinv.physics.leds import MicroscopeModel

FLOOR_IN_READ_NOISES = 3  # added before the root is taken, which evens out the noise of dark and bright pixels
SAMPLE_SIDE = 480  # levels are estimated on frames up to this side, and on half of it for larger ones
QUIET, SIGNIFICANT = 1.25, 4.0
VIGNETTING = 0.1  # of the bright field, across a frame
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
    bright: float  # the mean of the brightest frame, above the dark level: the solver's unit of intensity
    levels: Tensor  # (frames,): each frame's mean in that unit; NaN for a frame that was not measured
    dead: Tensor  # (frames,): whether its LED failed to light
    empty: Tensor  # (frames,): whether it holds nothing but noise

    @classmethod
    def of(cls, capture: Capture, microscope: MicroscopeModel) -> "Cleaner":
        whole, specimen = max(capture.size) <= SAMPLE_SIDE, find_specimen(capture)
        region = patch_of(capture.size, SAMPLE_SIDE if whole else SAMPLE_SIDE // 2, specimen)
        sensor = sensor_of(capture, region)
        values = sensor.read(capture, torch.device("cpu"), region)[0]
        levels = measured_mean(values, (1, 2))
        bright = float(levels.nan_to_num(0).max())
        if (levels > 0).sum() < 2:
            raise InputError(
                f"{capture.name}: fewer than two frames hold usable light; check the exposure and the setup"
            )
        radii = microscope.radii()[0].cpu()
        inner = capture.stored(region)[0, (radii <= radii.min() + microscope.widest_na).numpy()]
        if (inner >= sensor.saturation).mean((1, 2)).min() > 0.9:
            raise InputError(f"{capture.name}: the bright-field frames are saturated; capture them with less exposure")
        levels = (levels / bright).float()
        dead = _dead(levels, microscope.mapped(Tensor.cpu), sensor.read_noise / bright)
        # Of a field that is wider than the sample, a frame may hold something elsewhere.
        empty = _empty(values.div_(bright), radii > INNER * microscope.widest_na) if whole else torch.zeros_like(dead)
        return cls(capture, specimen, sensor, bright, levels, dead, empty)

    def patch(self, side: int) -> Region:
        """A square that holds some of the specimen."""
        return patch_of(self.capture.size, side, self.specimen)

    def floor(self) -> Tensor:
        """(1, frames), in the solver's unit of intensity."""
        return FLOOR_IN_READ_NOISES * self.sensor.read_noise / self.bright / exposures(self.capture.setup)[None]

    def stored_background(self, background: Tensor) -> Tensor:
        """A scene's background (frames,) as the camera stored it, dark level included."""
        return (background - self.floor()[0]) * self.bright * exposures(self.capture.setup) + self.sensor.dark_level(
            self.capture
        )

    def centre_frame(self) -> np.ndarray:
        """The amplitude (rows, columns) of the most nearly axial frame that is in use."""
        radii = torch.from_numpy(self.capture.setup.microscope[1].radii())
        index = int(radii.masked_fill(self.dead | self.levels.isnan(), torch.inf).argmin())
        frame = np.nan_to_num(
            self.capture.stored(frames=slice(index, index + 1))[0, 0].astype(np.float32), posinf=0
        ).clip(0)
        return frame if self.capture.setup.frames.values == "amplitude" else np.sqrt(frame)

    def summary(self) -> dict[str, object]:
        return {
            "dark_level": self.sensor.dark_level(self.capture),
            "saturation": self.sensor.saturation if self.sensor.saturation < np.inf else None,
            "dead_frames": self.dead.nonzero()[:, 0].tolist(),
            "frames_with_only_noise": int(self.empty.sum()),
        }

    def scene(self, regions: Sequence[Region | None], microscope: MicroscopeModel) -> Scene:
        """One item for each region; they must be of one size."""
        device = microscope.sines.device
        parts = [self.sensor.read(self.capture, device, region) for region in regions]
        intensities = (torch.cat(parts) if parts[1:] else parts[0]).div_(self.bright)
        del parts
        noise = self.sensor.read_noise / self.bright
        if (hot := hot_pixels(intensities, noise)).any():
            intensities.masked_fill_(hot[:, None], torch.nan)
        vignetted = _vignetted(intensities, microscope)
        floor = self.floor().to(device).repeat(len(regions), 1)
        weights = (~self.dead & ~self.empty & ~self.levels.isnan()).float().to(device).repeat(len(regions), 1)
        return Scene(
            intensities.add_(floor[..., None, None]).clamp_min_(0).sqrt_(), floor, weights, vignetted, microscope
        )


def _vignetted(intensities: Tensor, microscope: MicroscopeModel) -> Tensor:
    """Which of frames (batch, frames, rows, columns) are lit from near the pupil's rim, and brighten from one side
    to the other against the bright field: (batch, frames)."""
    rows, columns = (length // 4 for length in intensities.shape[2:])
    radii = microscope.radii() / microscope.na[:, None]
    near = (radii.amin(0) < max(1, float(radii.min())) + 0.3).nonzero()[:, 0]
    quarters = intensities[:, near, : 4 * rows, : 4 * columns].unflatten(3, (4, -1)).unflatten(2, (4, -1))
    blocks = intensities.new_full((*radii.shape, 4, 4), torch.nan).index_copy_(1, near, measured_mean(quarters, (3, 5)))
    radii = radii.where(~blocks.sum((2, 3)).isnan(), torch.inf)
    innermost = radii <= radii.amin(1, keepdim=True) + 0.3
    lit = blocks / blocks.where(innermost[..., None, None], torch.nan).nanmean(1, keepdim=True)
    steps = torch.tensor([-0.3, -0.1, 0.1, 0.3], device=lit.device)  # gives the fitted change across the frame
    change = torch.hypot((lit * steps).sum((2, 3)), (lit.mT * steps).sum((2, 3)))
    return (change > VIGNETTING) & ((radii - 1).abs() < 0.3)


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
    leds = microscope.windows()[0]
    measured = ~levels.isnan()
    if leds.shape[1] > 1 or measured.sum() < 9:
        return torch.zeros_like(measured)
    sines = microscope.sines[0, leds[:, 0]]
    neighbours = torch.cdist(sines, sines).where(measured, torch.inf).topk(9, largest=False).indices[:, 1:]
    dimmest = levels[neighbours].amin(1)
    radii = sines.norm(dim=1)
    inside = (radii < 0.8 * microscope.na) & (levels[neighbours].amax(1) > 0.5)
    # A corner's LED may well be far darker than its neighbours, which all lie further in.
    comparable = (dimmest > 10 * read_noise) & (radii[neighbours].amax(1) > 0.97 * radii)
    return ((levels < DEAD_SHARE * dimmest + read_noise) & comparable) | (inside & (levels < 0.003 + read_noise))
