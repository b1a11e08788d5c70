"""The images that a result is saved as, or the results of all the times of a series."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.io.ome import PRIMARIES, Channel, Image, Plane
from fpinv.result import Result

AMPLITUDE, PHASE, COLOUR = "amplitude", "phase", "colour"
UNWRAPPED, OPTICAL_PATH, Z_STACK = "phase-unwrapped", "optical-path", "z-stack"
AMPLITUDE_UNIT = "that of the measured amplitudes"
GLASS_PERCENTILES = (90, 99)  # of the brightness: where a slide is bare, but not at a fringe's peak
GLASS_SIDE = 512  # of the field that the glass is looked for in
GLASS_LEVEL = 0.96  # of white, which leaves room for the noise


@dataclass(frozen=True)
class Outputs:
    """Which images are written beside the usual ones, and in which format."""

    unwrap: bool = False
    refocus_um: Sequence[float] = ()
    optical_path: bool = False
    zarr: bool = False

    @property
    def extras(self) -> list[str]:
        asked = {UNWRAPPED: self.unwrap, Z_STACK: len(self.refocus_um), OPTICAL_PATH: self.optical_path}
        return [name for name in asked if asked[name]]

    def file_name(self, image: str) -> str:
        return f"{image}.ome.{'zarr' if self.zarr else 'tif'}"


@dataclass(frozen=True)
class Lapse:
    """The results of a series' times, which are read one at a time."""

    briefs: Sequence[Mapping[str, Any]]  # the main keys of each time's summary
    planned: int  # more times than it has, if it was interrupted
    result: Callable[[int], Result | None]  # None for a time that could not be solved
    step_s: float | None = None
    seconds: Sequence[float] = ()  # of the planned times, since the first

    @property
    def count(self) -> int:
        return len(self.briefs)


def images_of(result: Result, outputs: Outputs, lapse: Lapse | None = None) -> Iterator[Image]:
    """With a `lapse`, they hold its times, of which `result` is the first."""
    if outputs.extras and not result.fits:
        raise InputError(f"the {outputs.extras[0]} image needs a microscope's result; a camera array's has no phase")
    times, field = _Times(result, lapse), result.stored_field
    yield times.image(AMPLITUDE, AMPLITUDE_UNIT, field, amplitude_of, photograph=True)
    if result.fits:
        yield times.image(PHASE, "rad", phase_of(result).field, phase_of)
    for name, values in result.maps.items():
        if not (name == PHASE and result.fits):
            unit = {AMPLITUDE: AMPLITUDE_UNIT, PHASE: "rad"}.get(name.partition("_")[0], "not stated")
            yield times.image(name.replace("_", "-"), unit, values, partial(_map_of, name), not result.fits)
    if is_colour_slide(result):
        slide = times.image(COLOUR, "sRGB", field, partial(picture_of, white=glass(result)), photograph=True)
        red_first = sorted(slide.channels, key=lambda channel: -(channel.wavelength_nm or 0))
        yield replace(slide, dtype=np.uint8, channels=red_first)
    if outputs.unwrap:
        yield times.image(UNWRAPPED, "rad", field, lambda each: Plane(each.unwrapped_phase()))
    if outputs.optical_path:
        yield times.image(OPTICAL_PATH, "nm", field, _optical_path)
    if len(outputs.refocus_um):
        yield times.z_stack([float(distance) for distance in outputs.refocus_um])


def amplitude_of(result: Result) -> Plane:
    return Plane(result.stored_field, np.abs)


def phase_of(result: Result) -> Plane:
    """Unwrapped, if the solve gave it so."""
    return Plane(result.maps[PHASE]) if PHASE in result.maps else Plane(result.stored_field, np.angle)


def is_colour_slide(result: Result) -> bool:
    return len(result.fits) == 3


def shrinking(result: Result, side: int) -> int:
    """The factor that makes its field at most `side` pixels a side."""
    shape = result.stored_field.shape[:2]
    return min(-(-max(shape) // side), *shape)


def glass(result: Result) -> np.ndarray:
    """The intensities (3,) of a colour slide's bare glass."""
    intensities = amplitude_of(result).whole(shrinking(result, GLASS_SIDE)).reshape(-1, 3) ** 2
    brightness = (intensities / np.maximum(intensities.mean(0), 1e-30)).min(1)
    low, high = np.percentile(brightness, GLASS_PERCENTILES, method="nearest")
    return np.maximum(intensities[(low <= brightness) & (brightness <= high)].mean(0), 1e-30)


def picture_of(result: Result, white: np.ndarray) -> Plane:
    """8-bit sRGB, as a bright-field camera would show the slide; `white` is what `glass` gives."""
    red_first = np.argsort(_wavelengths_nm(result))[::-1]

    def encoded(field: np.ndarray) -> np.ndarray:
        light = np.nan_to_num(GLASS_LEVEL * np.abs(field) ** 2 / white)[..., red_first].clip(0, 1)
        values = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        return np.round(255 * values).astype(np.uint8)

    return Plane(result.stored_field, encoded)


def _wavelengths_nm(result: Result) -> list[float]:
    return np.atleast_1d(result.setup.optics.wavelength_nm).tolist() if result.setup.optics else []


def _map_of(name: str, result: Result) -> Plane:
    return Plane(result.maps[name])


def _optical_path(result: Result) -> Plane:
    phase, per_radian = phase_of(result), np.array(_wavelengths_nm(result), np.float32) / (2 * np.pi)
    return Plane(phase.field, lambda values: phase.part(values) * per_radian)


@dataclass(frozen=True)
class _Times:
    first: Result
    lapse: Lapse | None

    def image(
        self, name: str, unit: str, like: Stack, plane_of: Callable[[Result], Plane], photograph: bool = False
    ) -> Image:
        """The colours of a `photograph` are a pixel's samples. Any other's are channels, each with its wavelength."""
        rows, columns, *colours = like.shape
        channels = self._channels(f"{name} ({unit})" if unit in ("rad", "nm") else name, bool(colours))
        if colours and photograph:
            lengths = {"Y": rows, "X": columns, "S": 3}
            return self._joined(name, unit, lengths, channels, lambda result: [plane_of(result)])
        lengths = ({"C": 3} if colours else {}) | {"Y": rows, "X": columns}
        return self._joined(name, unit, lengths, channels, lambda result: _by_colour(plane_of(result)))

    def z_stack(self, distances_um: list[float]) -> Image:
        """Amplitude and phase are its channels."""

        def planes_of(result: Result) -> Iterator[Plane]:
            for field in result.refocus(distances_um):
                yield from (plane for part in (np.abs, np.angle) for plane in _by_colour(Plane(field, part)))

        rows, columns, *colours = self.first.stored_field.shape
        channels = [channel for name in (AMPLITUDE, PHASE) for channel in self._channels(name, bool(colours))]
        lengths = {"Z": len(distances_um), "C": len(channels), "Y": rows, "X": columns}
        image = self._joined(Z_STACK, f"{AMPLITUDE_UNIT}, and rad", lengths, channels, planes_of)
        return replace(image, distances_um=distances_um)

    def _channels(self, name: str, in_colour: bool) -> list[Channel]:
        wavelengths = _wavelengths_nm(self.first)
        if not in_colour:
            return [Channel(name, wavelengths[0] if len(wavelengths) == 1 else None)]
        if wavelengths:
            return [Channel.among_colours(name, wavelength) for wavelength in wavelengths]
        return [Channel(f"{name}, {word}", None, colour) for word, colour in PRIMARIES.items()]

    def _joined(
        self,
        name: str,
        unit: str,
        lengths: dict[str, int],
        channels: list[Channel],
        planes_of: Callable[[Result], Iterable[Plane]],
    ) -> Image:
        """`lengths` and `planes_of` are of one time. A time that could not be solved is NaN."""
        image = Image(name, unit, lengths, lambda: iter(planes_of(self.first)), channels, self.first.pixel_um)
        if not (lapse := self.lapse):
            return image
        blank = Plane(np.broadcast_to(np.float32("nan"), [lengths[axis] for axis in "YXS" if axis in lengths]))

        def planes() -> Iterator[Plane]:
            for result in map(lapse.result, range(lapse.count)):
                yield from planes_of(result) if result else (blank for _ in image.places())

        lengths = {"T": lapse.count} | lengths
        return replace(image, lengths=lengths, planes=planes, step_s=lapse.step_s, seconds=lapse.seconds[: lapse.count])


def _by_colour(plane: Plane) -> list[Plane]:
    def part(colour: int, values: np.ndarray) -> np.ndarray:
        return plane.part(values)[..., colour]

    return [Plane(plane.field, partial(part, colour)) for colour in range(3)] if plane.field.shape[2:] else [plane]
