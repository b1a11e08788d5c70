"""Micro-Manager's data sets: its OME-TIFF stacks, and NDTiff. Each has an index of where its images lie."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from fpinv.errors import InputError, reading
from fpinv.io.arranging import Coordinate, by_coordinates, listed, runs_of
from fpinv.io.limits import check_size
from fpinv.io.metadata import Metadata, measured, number_in
from fpinv.io.names import natural_order
from fpinv.io.pages import SUFFIXES, Pages
from fpinv.io.source import Source

STACK_MARK, STACK_AXES, RECORD_TAG = "MMStack", "CZTR", 51123
PLANNED = {"T": ("Frames", "times"), "R": ("Positions", "positions")}
NDTIFF_INDEX, FULL_RESOLUTION = "NDTiff.index", "Full resolution"
NDTIFF_AXES = {"time": "T", "position": "R", "channel": "C", "z": "Z", "row": "K", "column": "J"}
NDTIFF_GREY_8, NDTIFF_RGB_8, NDTIFF_TYPES = 0, 2, range(7)  # the others are grey, in 16 bits

Record = Mapping[str, Any]


def timing_in(record: Record) -> tuple[float, float]:
    """The exposure in milliseconds and the elapsed seconds, from the record that comes with each image."""
    exposure = _first(record, "Exposure-ms", "ExposureMs", "Exposure")
    return number_in(exposure), number_in(record.get("ElapsedTime-ms")) / 1e3


def pixel_in(record: Record) -> float | None:
    return measured(_first(record, "PixelSizeUm", "PixelSize_um"))


def _first(record: Record, *keys: str) -> Any:
    return next((record[key] for key in keys if key in record), None)


def is_stack(tiff: Any) -> bool:
    return tiff.is_micromanager and len(_header(tiff.filehandle).get("IndexMap", ())) > 0


def open_stack(path: Path) -> Source:
    """With the other files of its acquisition: those of other positions, and those that go on after 4 GB."""
    prefix, mark, _ = path.name.partition(STACK_MARK)
    others = [file for file in path.parent.iterdir() if mark and file.name.startswith(prefix + mark)]
    files = natural_order(list({path, *(file for file in others if file.suffix.lower() in SUFFIXES)}))
    summaries, indices = zip(*map(_stack_index, files), strict=True)
    index, summary = np.concatenate(indices), summaries[0]
    pages = Pages(files, np.arange(len(files)).repeat([len(each) for each in indices]), index[:, 4])

    def records(numbers: np.ndarray) -> Iterator[Record]:
        return (_as_record(page.tags.valueof(RECORD_TAG)) for page in pages.headers(numbers))

    coordinates = {axis: Coordinate.of(axis, index[:, n].tolist()) for n, axis in enumerate(STACK_AXES)}
    firsts = list(records(np.unique(coordinates["R"].indices, return_index=True)[1]))
    labels = {"R": [str(_first(record, "PositionName", "Position") or "") for record in firsts]}
    found = {axis: int(coordinates[axis].indices.max()) + 1 for axis in PLANNED}
    notes = tuple(
        f"{path.name} and its fellow files hold {found[axis]} of the {summary[key]} {what} that were planned"
        for axis, (key, what) in PLANNED.items()
        if found[axis] < number_in(summary.get(key))
    )
    metadata = _metadata(summary, firsts[0], records, labels | {"C": list(map(str, summary.get("ChNames") or ()))})
    images = listed(str(path), files, len(index), pages.image_shape(), pages.images, metadata=metadata, notes=notes)
    return by_coordinates(images, list(coordinates.values()))


def _header(file: Any) -> dict[str, Any]:
    return tifffile.read_micromanager_metadata(file, {"Summary", "IndexMap"})


def _stack_index(path: Path) -> tuple[Record, np.ndarray]:
    """Its summary, and each image's channel, slice, time, position and offset."""
    with reading(path, "Micro-Manager's stack"), path.open("rb") as file:
        header = _header(file)
        index = header["IndexMap"].astype(int)
        index = index[index[:, 4] > 0]  # a file that was never closed has room for more
        if index[:, 4].max(initial=0) >= path.stat().st_size:
            raise EOFError("it ends before its last image")
    return _as_record(header.get("Summary")), index


def _as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def _metadata(summary: Record, first: Record, records: Any, labels: Mapping[str, Sequence[str]]) -> Metadata:
    return Metadata(
        pixel_um=pixel_in(first) or pixel_in(summary),
        step_s=measured(summary.get("Interval_ms"), 1e-3),
        labels=labels,
        timing=lambda numbers: np.array([timing_in(record) for record in records(numbers)]),
    )


def ndtiff_index(folder: Path) -> Path | None:
    return next((path for each in (".", FULL_RESOLUTION) if (path := folder / each / NDTIFF_INDEX).is_file()), None)


def open_ndtiff(index: Path, name: str) -> Source:
    with reading(index, "NDTiff's index"):
        axes, names, table = _ndtiff_entries(index)
    files, owners = [index.with_name(each) for each in names.labels], names.indices
    offsets, columns, rows, kinds, packed, record_offsets, record_sizes, _ = table.T
    if np.ptp(table[:, 1:4], axis=0).any() or kinds[0] not in NDTIFF_TYPES or packed.any():
        raise InputError(f"{name}: its images are packed, or differ in size or type; save all frames alike")
    shape = (int(rows[0]), int(columns[0]), *([3] if kinds[0] == NDTIFF_RGB_8 else []))
    for owner, file in enumerate(files):
        with reading(file, "NDTiff"):
            if (record_offsets + record_sizes)[owners == owner].max() > file.stat().st_size:
                raise EOFError("it ends before its last image")
    with reading(files[0], "NDTiff"), files[0].open("rb") as stream:
        order = {b"II": "<", b"MM": ">"}[stream.read(2)]
        summary = _as_record(_header(stream).get("Summary"))
    dtype = np.dtype("u1" if kinds[0] in (NDTIFF_GREY_8, NDTIFF_RGB_8) else f"{order}u2")

    def read(numbers: np.ndarray, starts: np.ndarray, parse: Any) -> Iterator[Any]:
        for owner, run in runs_of(owners[numbers], numbers):
            with reading(files[owner], "NDTiff"), files[owner].open("rb") as stream:
                for number in run:
                    stream.seek(starts[number])
                    yield parse(stream, number)

    def image(stream: IO[bytes], _: int) -> np.ndarray:
        return np.frombuffer(stream.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    def records(numbers: np.ndarray) -> Iterator[Record]:
        return read(numbers, record_offsets, lambda stream, number: _parsed(stream.read(record_sizes[number])))

    check_size(files[0], shape, dtype)
    metadata = _metadata(summary, next(records(np.zeros(1, int))), records, {})
    images = listed(name, [index, *files], len(table), shape, lambda numbers: read(numbers, offsets, image))
    return by_coordinates(replace(images, metadata=metadata), axes)


def _ndtiff_entries(index: Path) -> tuple[list[Coordinate], Coordinate, np.ndarray]:
    """The images' places along the axes, their files, and the numbers (images, 8) that the index has for each."""
    places, names, table = [], [], []
    for place, name, *numbers in tifffile.read_ndtiff_index(index):
        places.append(place)
        names.append(name)
        table.append(numbers)
    if not table:
        raise EOFError("it lists no image")
    words = dict.fromkeys(word for place in places for word in place)
    axes = [Coordinate.of(NDTIFF_AXES.get(word.lower(), "I"), [each.get(word, 0) for each in places]) for word in words]
    return axes, Coordinate.of("I", names), np.array(table)


def _parsed(text: bytes) -> Record:
    return _as_record(json.loads(text.decode(errors="replace").rstrip("\0") or "{}"))
