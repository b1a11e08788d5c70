"""OME-Zarr, of any version: an image, a plate, or a collection of images. A plain Zarr array is read too."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.errors import InputError, reading
from fpinv.io.arranging import Coordinate, commonest, stacked
from fpinv.io.arrays import NUMBERS
from fpinv.io.limits import check_expansion, check_size
from fpinv.io.metadata import MICROMETRES, SECONDS, SQUARE_WITHIN, Metadata, measured
from fpinv.io.source import Source, customary_axes, sliced

MARKS = ("zarr.json", ".zgroup", ".zarray")
LETTERS = {"time": "T", "channel": "C", "t": "T", "c": "C", "z": "Z"}  # by an axis's type, or by its name


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in MARKS)


def open_zarr(path: Path) -> Source:
    """At its full resolution. Several images of one size are positions."""
    import zarr  # slow to import

    with reading(path, "OME-Zarr"):
        found = _images(path, zarr.open(path, mode="r"), "")
        images = commonest(found, lambda each: each[1].image_shape, lambda each: each[1].image_count)
    labels, parts = zip(*images, strict=True)
    return stacked(str(path), parts, [Coordinate("R", np.arange(len(parts)), labels)])


def _images(path: Path, node: Any, label: str) -> Iterator[tuple[str, Source]]:
    if hasattr(node, "shape"):
        yield label, _array(path, node, customary_axes(node.shape), Metadata())
        return
    attributes = node.attrs.get("ome", node.attrs)
    if "multiscales" in attributes:
        yield label, _image(path, node, attributes)
        return
    if "plate" in attributes or "well" in attributes:
        members = attributes["plate"]["wells"] if "plate" in attributes else attributes["well"]["images"]
        names = [member["path"] for member in members]
    else:
        names = sorted(node.group_keys(), key=lambda name: (len(name), name))
    for name in names:
        yield from _images(path, node[name], f"{label}-{name.replace('/', '')}".lstrip("-"))


def _image(path: Path, group: Any, attributes: Any) -> Source:
    multiscale = attributes["multiscales"][0]
    largest = multiscale["datasets"][0]
    axes: list[Any] = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    letters = "".join(LETTERS.get(axis.get("type")) or LETTERS.get(axis["name"].lower(), "I") for axis in axes[:-2])
    steps = np.ones(len(axes))
    for owner in (largest, multiscale):
        for transformation in owner.get("coordinateTransformations") or ():
            steps = steps * transformation.get("scale", 1)
    times = [(step, axis) for letter, step, axis in zip(letters, steps, axes, strict=False) if letter == "T"]
    square = abs(steps[-1] - steps[-2]) < SQUARE_WITHIN * steps[-1]
    metadata = Metadata(
        pixel_um=measured(steps[-1], MICROMETRES.get(axes[-1].get("unit"))) if square else None,
        step_s=next((measured(step, SECONDS.get(axis.get("unit"))) for step, axis in times), None),
        labels={"C": [str(each.get("label", "")) for each in (attributes.get("omero") or {}).get("channels", ())]},
    )
    return _array(path, group[largest["path"]], f"{letters}YX", metadata)


def _array(path: Path, array: Any, axes: str, metadata: Metadata) -> Source:
    stored = array.metadata.to_dict()
    codecs = json.dumps([stored.get(key) for key in ("compressor", "filters", "codecs")], default=str)
    if array.dtype.kind not in NUMBERS or "pickle" in codecs.lower():
        raise InputError(f"{path}: holds {array.dtype} values, or pickles; save it as plain numbers")
    check_size(path, array.chunks, array.dtype)
    check_expansion(path, array.shape, array.dtype, array.nbytes_stored())

    def pick(numbers: np.ndarray) -> Iterator[np.ndarray]:
        with reading(path, "OME-Zarr"):
            yield from sliced(array, axes, numbers)

    source = Source(str(path), (path,), array.shape, axes, lambda: array[...], pick=pick, metadata=metadata)
    if (absent := array.nchunks - array.nchunks_initialized) > 0:
        note = f"{path.name} lacks {absent} of its {array.nchunks} chunks, which read as {array.fill_value}"
        source = replace(source, notes=(f"{note}; unless they were blank, copy it again",))
    return source
