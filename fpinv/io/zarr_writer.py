"""OME-Zarr 0.4, which is the version that all the common viewers open, written a strip at a time."""

from pathlib import Path
from typing import Any

import numpy as np

from fpinv.io.ome import STRIP, Image

NGFF_VERSION = "0.4"
VERSION = 1  # of what is kept under "fpinv"
AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}  # in the format's order
COMPRESSOR: Any = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}


def write_ome_zarr(path: Path, image: Image) -> None:
    import zarr  # slow to import

    axes = [axis for axis in AXIS_TYPES if axis in image.lengths or axis == "C"]
    group = zarr.create_group(path, zarr_format=2)
    levels = {
        factor: group.create_array(
            str(level),
            shape=tuple((image.lengths_at(factor) | {"C": len(image.channels)})[axis] for axis in axes),
            dtype=image.dtype,
            chunks=tuple(STRIP if axis in "YX" else 1 for axis in axes),
            compressors=COMPRESSOR,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        for level, factor in enumerate(image.factors)
    }
    lows, highs = np.full(len(image.channels), np.nan), np.full(len(image.channels), np.nan)
    for place, plane in zip(image.places(), image.planes(), strict=True):
        for factor, array in levels.items():
            for number, band in enumerate(map(image.stored, plane.bands(factor))):
                for channel, values in enumerate(np.moveaxis(np.atleast_3d(band), 2, 0), place.get("C", 0)):
                    rows = slice(number * STRIP, (number + 1) * STRIP)
                    index: dict[str, Any] = {**place, "C": channel, "Y": rows, "X": slice(None)}
                    array[tuple(index[axis] for axis in axes)] = values
                    lows[channel] = np.fmin.reduce(values, None, float, initial=lows[channel])
                    highs[channel] = np.fmax.reduce(values, None, float, initial=highs[channel])
    group.attrs.update(
        multiscales=[_multiscale(image, axes)],
        omero=_display(image, np.nan_to_num(lows).tolist(), np.nan_to_num(highs).tolist()),
        fpinv={
            "version": VERSION,
            "unit": image.unit,
            "wavelengths_nm": [channel.wavelength_nm for channel in image.channels],
            "seconds": list(image.seconds),
            "distances_um": list(image.distances_um),
        },
    )


def _multiscale(image: Image, axes: list[str]) -> dict[str, Any]:
    known = {"T": image.step_s, "Z": image.z_step_um, "Y": image.pixel_um, "X": image.pixel_um}
    units = {axis: {"unit": "second" if axis == "T" else "micrometer"} for axis in known if known[axis]}
    steps = np.array([known.get(axis) or 1.0 for axis in axes])

    def transformations(factor: int) -> list[dict[str, Any]]:
        """A block's mean lies at its middle."""
        scale = steps * [factor if axis in "YX" else 1 for axis in axes]
        return [
            {"type": "scale", "scale": scale.tolist()},
            {"type": "translation", "translation": ((scale - steps) / 2).tolist()},
        ]

    return {
        "version": NGFF_VERSION,
        "name": image.name,
        "type": "mean",
        "axes": [{"name": axis.lower(), "type": AXIS_TYPES[axis], **units.get(axis, {})} for axis in axes],
        "datasets": [
            {"path": str(level), "coordinateTransformations": transformations(factor)}
            for level, factor in enumerate(image.factors)
        ],
    }


def _display(image: Image, lows: list[float], highs: list[float]) -> dict[str, Any]:
    channels = [
        {
            "label": channel.name,
            "color": channel.colour,
            "active": True,
            "window": {"min": low, "max": high, "start": low, "end": high},
        }
        for channel, low, high in zip(image.channels, lows, highs, strict=True)
    ]
    model = "color" if len(channels) > 1 else "greyscale"
    return {"version": NGFF_VERSION, "name": image.name, "channels": channels, "rdefs": {"model": model}}
