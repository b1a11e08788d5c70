"""OME-TIFF, written a strip at a time: plain for small images, tiled and pyramidal for large ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fpinv.capture import Stack

STRIP = 512  # rows, and the side of a tile in the file
PYRAMID_ABOVE = 2048


def ome_metadata(axes: str, pixel_um: float | None, **more: Any) -> dict[str, Any]:
    """Arguments for tifffile."""
    arguments: dict[str, Any] = {
        "metadata": {"axes": axes, **more},
        "photometric": "rgb" if "S" in axes else "minisblack",
    }
    if pixel_um:
        arguments["metadata"] |= {
            "PhysicalSizeX": pixel_um,
            "PhysicalSizeY": pixel_um,
            "PhysicalSizeXUnit": "µm",
            "PhysicalSizeYUnit": "µm",
        }
        arguments |= {"resolution": (1e4 / pixel_um, 1e4 / pixel_um), "resolutionunit": "CENTIMETER"}
    return arguments


def shrunk(field: Stack, factor: int) -> Iterator[np.ndarray]:
    """Strips of a field (rows, columns[, 3]) with each `factor` x `factor` block averaged; a ragged edge is cut."""
    rows, columns = (length // factor for length in field.shape[:2])
    height = max(1, STRIP // factor)
    for top in range(0, rows, height):
        strip = field[top * factor : min(top + height, rows) * factor, : columns * factor]
        lines = strip.reshape(-1, factor, *strip.shape[1:]).mean(1)
        yield reduce(np.add, (lines[:, offset::factor] for offset in range(factor))) / factor


def write_ome(path: Path, field: Stack, part: Callable[[np.ndarray], np.ndarray], pixel_um: float | None) -> None:
    """Write `part`, such as `np.abs`, of a field (rows, columns[, 3]) in single precision."""
    arguments = ome_metadata("YXS"[: len(field.shape)], pixel_um)
    side = max(field.shape[:2])
    if side <= PYRAMID_ABOVE:
        tifffile.imwrite(path, part(field[...]).astype(np.float32), ome=True, **arguments)
        return
    factors = [2**level for level in range(int(np.log2(side / STRIP)) + 1) if 2**level <= min(field.shape[:2])]

    def tiles(factor: int) -> Iterator[np.ndarray]:
        strips = shrunk(field, factor)
        while band := [strip for _, strip in zip(range(factor), strips, strict=False)]:
            values = part(np.concatenate(band)).astype(np.float32)
            yield from (values[:, left : left + STRIP] for left in range(0, values.shape[1], STRIP))

    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for factor in factors:
            shape = (field.shape[0] // factor, field.shape[1] // factor, *field.shape[2:])
            level: dict[str, Any] = (
                arguments | {"subifds": len(factors) - 1}
                if factor == 1
                else {"subfiletype": 1, "photometric": arguments["photometric"]}
            )
            tiff.write(tiles(factor), shape=shape, dtype=np.float32, tile=(STRIP, STRIP), **level)


def write_z_stack(path: Path, fields: np.ndarray, distances_um: Sequence[float], pixel_um: float | None) -> None:
    """Fields (distances, rows, columns[, 3]), with amplitude and phase as two channels."""
    planes = {"PositionZ": np.repeat(distances_um, 2).tolist(), "PositionZUnit": ["µm"] * (2 * len(fields))}
    arguments = ome_metadata(
        "ZCYXS"[: fields.ndim + 1], pixel_um, Channel={"Name": ["amplitude", "phase"]}, Plane=planes
    )
    gaps = np.diff(distances_um)
    if len(gaps) and np.allclose(gaps, gaps[0]) and gaps[0]:
        arguments["metadata"] |= {"PhysicalSizeZ": abs(float(gaps[0])), "PhysicalSizeZUnit": "µm"}
    tifffile.imwrite(path, np.stack([np.abs(fields), np.angle(fields)], 1), ome=True, **arguments)
