"""Trials on simulated frames, which are scored against their truth."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from skimage.transform import resize

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.instruments import instrument_of
from fpinv.instruments.microscope.lab import flawed
from fpinv.io.images import LUMA
from fpinv.io.setups import PRESETS, read_setup
from fpinv.report.metrics import like, registered, scores
from fpinv.report.table import Column, Condition
from fpinv.result import Result
from fpinv.setup import Setup
from fpinv.simulation import simulate

# The least and the most of each quantity that can be swept.
LIMITS = {"photons": (1e-3, 1e14), "leds": (1, 10_000), "frames": (2, 10_000), "flaws": (0, 3)}
BASE = {"photons": 10_000.0}


def papers_setup(image: np.ndarray) -> Setup:
    """The paper's cameras for the nearer of its two sizes, scaled to an image (rows, columns[, 3])."""
    side = min(image.shape[:2])
    preset, papers_side = ("faces", 64) if side < 128 else ("standard", 256)
    aperture = PRESETS[preset]["cameras"]["aperture_px"] * side / papers_side
    return read_setup(preset).changed(cameras={"aperture_px": aperture})


def with_phases(pictures: Mapping[str, np.ndarray], phase_rad: float) -> dict[str, np.ndarray]:
    """Each real picture (rows, columns[, 3]) takes the next one, turned upside down, for its phase."""
    fields, others = {}, list(pictures.values())
    for (name, picture), other in zip(pictures.items(), others[1:] + others[:1], strict=True):
        grey = np.abs(other @ LUMA if other.ndim == 3 else other)
        factor = np.exp(1j * phase_rad * resize(grey, picture.shape[:2])[::-1, ::-1])
        factor = factor[..., None] if picture.ndim == 3 else factor
        fields[name] = picture if np.iscomplexobj(picture) else (picture * factor).astype(np.complex64)
    return fields


def checked(quantity: str, value: Any, setup: Setup) -> float:
    if quantity not in LIMITS:
        raise InputError(f"unknown quantity {quantity!r}; choose {', '.join(LIMITS)}")
    if quantity != "photons" and not instrument_of(setup).complex_object:
        raise InputError(f"{quantity} needs a microscope; add --setup microscope, or a setup file")
    (least, most), counted = LIMITS[quantity], quantity in ("leds", "frames")
    if counted and setup.microscope[1].patterns:
        raise InputError(f"{quantity} needs a setup with one frame for each LED; remove its patterns")
    most = setup.frame_count if counted else most
    if not (isinstance(value, int | float | np.number) and least <= value <= most) or (counted and float(value) % 1):
        whole = "be whole, and " if counted else ""
        raise InputError(f"{quantity} must {whole}lie between {least:g} and {most:g}, not {value}")
    return float(value)


@dataclass(frozen=True)
class Simulated:
    """One picture under one condition."""

    image: str
    condition: Column
    repeat: int
    picture: np.ndarray  # (rows, columns[, 3])
    setup: Setup
    base: Mapping[str, float]  # what holds in a sweep of something else
    seed: int

    @property
    def pixels(self) -> int:
        return self.picture.size * self.setup.frame_count

    @property
    def amounts(self) -> dict[str, float]:
        if isinstance(self.condition, Condition):
            return {**self.base, **self.condition._asdict()}
        return {**BASE, **self.base, self.condition.quantity: float(self.condition.value)}

    def capture(self) -> Capture:
        amounts, stated = self.amounts, self.setup
        truth, size = instrument_of(stated).stage(self.picture, None, stated, None)
        if "leds" in amounts:
            stated = _central(stated, int(amounts["leds"]))
        if "frames" in amounts:
            stated = _multiplexed(stated, int(amounts["frames"]))
        # A repeat has the same flaws in every column, so that columns differ only in what they name.
        actual = flawed(stated, amounts["flaws"], self._seed()) if amounts.get("flaws") else stated
        capture = simulate(
            truth,
            actual,
            ratio=amounts.get("ratio", 1),
            noise=amounts.get("noise", 0),
            photons=amounts.get("photons"),
            upsample=len(truth) // size[0],
            seed=self._seed(tuple(self.condition)),
        )
        return replace(capture, name=self.image, setup=stated.model_copy(update={"frames": capture.setup.frames}))

    def _seed(self, *more: Any) -> int:
        return zlib.crc32(repr((self.seed, self.image, *more, *([self.repeat] if self.repeat else []))).encode())

    def judge(self, capture: Capture, result: Result) -> tuple[dict[str, float], np.ndarray]:
        """The scores, and the field (rows, columns[, 3]) in the truth's unit, grid and global phase."""
        field, truth = result.field, capture.truth
        assert truth is not None
        if not np.iscomplexobj(field):
            return {name: result.summary[name] for name in ("psnr", "ssim")}, field / result.summary["unit"]
        field = registered(field, truth) if self.amounts.get("flaws") else like(field, truth)
        found = scores(field, truth)
        return found, field / found.pop("unit") * np.exp(1j * np.angle((truth * field.conj()).sum((0, 1))))


def _central(setup: Setup, count: int) -> Setup:
    """With only the LEDs that lie nearest to the axis."""
    leds = setup.microscope[1]
    kept = np.sort(leds.radii().round(9).argsort(kind="stable")[:count])
    plain = setup.changed(frames={"exposures_ms": None, "skip": []}, leds={"brightness": None})
    brightness = leds.brightness and [leds.brightness[led] for led in kept]
    return plain.with_sines(leds.directions()[kept].tolist()).changed(leds={"brightness": brightness})


def _multiplexed(setup: Setup, count: int) -> Setup:
    """With its LEDs dealt into so many frames. Bright ones would drown dark ones, so they get up to four frames of
    their own, each a sector; the dark ones are dealt out in turn from the axis outwards."""
    lens, leds = setup.microscope
    (x, y), outwards = leds.directions().T, leds.radii().round(9).argsort(kind="stable")
    bright, dark = (outwards[(leds.radii()[outwards] < lens.na) == inside] for inside in (True, False))
    if count > len(outwards) or not len(bright):
        raise InputError(f"{count} frames need as many LEDs, and one in the bright field; there are {len(outwards)}")
    sectors = max(count - len(dark), min(4, count - 1, len(bright)))
    patterns = np.array_split(bright[np.arctan2(y, x)[bright].argsort()], sectors)
    patterns += [dark[first :: count - sectors] for first in range(count - sectors)]
    plain = setup.changed(frames={"exposures_ms": None, "skip": []})
    return plain.changed(leds={"patterns": [pattern.tolist() for pattern in patterns]})
