"""Images for OME's formats, and OME-TIFF, written a strip at a time: tiled and pyramidal where they are large."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fpinv.capture import PRIMARIES_NM, Stack

STRIP = 512  # rows, and the side of a tile in the file
PYRAMID_ABOVE = 2048
BIGTIFF_ABOVE_BYTES = 2**31
WHITE, PRIMARIES = "FFFFFF", {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}


@dataclass(frozen=True)
class Plane:
    """A `part`, such as `np.abs`, of a field (rows, columns[, 3]) that may lie on disk."""

    field: Stack
    part: Callable[[np.ndarray], np.ndarray] = np.asarray

    def bands(self, factor: int) -> Iterator[np.ndarray]:
        """Of `STRIP` rows each, `factor` times smaller than the field."""
        strips = shrunk(self.field, factor)
        while band := [strip for _, strip in zip(range(factor), strips, strict=False)]:
            yield self.part(np.concatenate(band))

    def whole(self, factor: int = 1) -> np.ndarray:
        return np.concatenate(list(self.bands(factor)))


@dataclass(frozen=True)
class Channel:
    name: str
    wavelength_nm: float | None = None
    colour: str = WHITE  # RRGGBB

    @classmethod
    def among_colours(cls, name: str, wavelength_nm: float) -> "Channel":
        colour = list(PRIMARIES.values())[abs(PRIMARIES_NM - wavelength_nm).argmin()]
        return cls(f"{name} at {wavelength_nm:g} nm", wavelength_nm, colour)


@dataclass(frozen=True)
class Image:
    name: str
    unit: str
    lengths: Mapping[str, int]  # of those that it has of the axes T, Z, C, Y, X and S, in this order
    planes: Callable[[], Iterator[Plane]]  # each (rows, columns[, samples]) in turn
    channels: Sequence[Channel]  # along C, or along S
    pixel_um: float | None = None
    step_s: float | None = None
    seconds: Sequence[float] = ()  # of each time, since the first
    distances_um: Sequence[float] = ()  # along Z
    dtype: type = np.float32

    @property
    def factors(self) -> list[int]:
        """How much smaller each level of its pyramid is."""
        least, most = sorted((self.lengths["Y"], self.lengths["X"]))
        levels = int(math.log2(most / STRIP)) + 1 if most > PYRAMID_ABOVE else 1
        return [2**level for level in range(levels) if 2**level <= least]

    @property
    def z_step_um(self) -> float | None:
        gaps = np.diff(self.distances_um)
        return abs(float(gaps[0])) if len(gaps) and np.allclose(gaps, gaps[0]) and gaps[0] else None

    def places(self) -> Iterator[dict[str, int]]:
        """Each plane's indices along T, Z and C."""
        outer = {axis: length for axis, length in self.lengths.items() if axis in "TZC"}
        return (dict(zip(outer, index, strict=True)) for index in np.ndindex(*outer.values()))

    def stored(self, values: np.ndarray) -> np.ndarray:
        """In its type. Whole numbers have no NaN, and show it as black."""
        return (values if np.dtype(self.dtype).kind == "f" else np.nan_to_num(values)).astype(self.dtype, copy=False)

    def lengths_at(self, factor: int) -> dict[str, int]:
        return {axis: length // factor if axis in "YX" else length for axis, length in self.lengths.items()}


def shrunk(field: Stack, factor: int) -> Iterator[np.ndarray]:
    """Strips of a field (rows, columns[, 3]) with each `factor` x `factor` block averaged; a ragged edge is cut."""
    rows, columns = (length // factor for length in field.shape[:2])
    height = max(1, STRIP // factor)
    for top in range(0, rows, height):
        strip = field[top * factor : min(top + height, rows) * factor, : columns * factor]
        if factor == 1:
            yield strip
            continue
        lines = strip.reshape(-1, factor, *strip.shape[1:]).mean(1)
        yield reduce(np.add, (lines[:, offset::factor] for offset in range(factor))) / factor


def write_ome_tiff(path: Path, image: Image) -> None:
    first, *smaller = image.factors

    def pieces(factor: int) -> Iterator[np.ndarray]:
        for plane in image.planes():
            if not smaller:
                yield image.stored(plane.whole())
                continue
            for band in map(image.stored, plane.bands(factor)):
                yield from (band[:, left : left + STRIP] for left in range(0, band.shape[1], STRIP))

    size = math.prod(image.lengths.values()) * np.dtype(image.dtype).itemsize
    described: dict[str, Any] = {"metadata": _metadata(image), "subifds": len(smaller)}
    if image.pixel_um:
        described |= {"resolution": (1e4 / image.pixel_um, 1e4 / image.pixel_um), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path, bigtiff=bool(smaller) or size > BIGTIFF_ABOVE_BYTES, ome=True) as tiff:
        for factor in image.factors:
            tiff.write(
                pieces(factor),
                shape=tuple(image.lengths_at(factor).values()),
                dtype=image.dtype,
                photometric="rgb" if "S" in image.lengths else "minisblack",
                tile=(STRIP, STRIP) if smaller else None,
                **(described if factor == first else {"subfiletype": 1}),
            )


def _metadata(image: Image) -> dict[str, Any]:
    """As tifffile takes it."""
    metadata = {
        "axes": "".join(image.lengths),
        "Name": image.name,
        "Description": f"{image.name}; the unit is {image.unit}",
        "MapAnnotation": {"Namespace": "fpinv", "unit": image.unit},
        "Channel": _channels(image),
        **_measure("PhysicalSizeX", image.pixel_um, "µm"),
        **_measure("PhysicalSizeY", image.pixel_um, "µm"),
        **_measure("PhysicalSizeZ", image.z_step_um, "µm"),
        **_measure("TimeIncrement", image.step_s, "s"),
    }
    for key, axis, values, unit in (("DeltaT", "T", image.seconds, "s"), ("PositionZ", "Z", image.distances_um, "µm")):
        if len(values):
            each = [values[place[axis]] for place in image.places()]
            metadata.setdefault("Plane", {}).update(_measure(key, each, [unit] * len(each)))
    return metadata


def _measure(key: str, value: Any, unit: Any) -> dict[str, Any]:
    return {key: value, f"{key}Unit": unit} if value else {}


def _channels(image: Image) -> dict[str, Any]:
    if "S" in image.lengths:  # OME counts a pixel's samples as one channel
        return {"Name": [", ".join(channel.name for channel in image.channels)]}
    wavelengths = [channel.wavelength_nm for channel in image.channels if channel.wavelength_nm]
    return {
        "Name": [channel.name for channel in image.channels],
        "Color": [int.from_bytes(bytes.fromhex(f"{channel.colour}FF"), signed=True) for channel in image.channels],
        **_measure("EmissionWavelength", wavelengths, ["nm"] * len(wavelengths)),
    }
