"""TIFF: plain, ImageJ, OME and Micro-Manager, in one file or in several that are linked."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.capture import Stack
from fpinv.io import micromanager
from fpinv.io.arranging import commonest
from fpinv.io.limits import check_expansion
from fpinv.io.linked import open_linked
from fpinv.io.metadata import MICROMETRES, SECONDS, Metadata, measured
from fpinv.io.ome_xml import names_other_files, read_images
from fpinv.io.pages import Pages, opened
from fpinv.io.source import Source, sliced
from fpinv.io.stacks import gather, on_disk, raw_array

PLAIN_KINDS = ("generic", "uniform", "shaped")  # of tifffile's series: those with no metadata to check them against


def open_tiff(path: Path, linked: bool = True) -> Source:
    """Without thumbnails and overviews. With `linked`, also the other files of its data set."""
    with opened(path) as tiff:
        if linked and tiff.is_micromanager and (index := path.with_name(micromanager.NDTIFF_INDEX)).is_file():
            return micromanager.open_ndtiff(index, str(path))
        if linked and micromanager.is_stack(tiff):
            return micromanager.open_stack(path)
        if linked and _is_linked(tiff):
            return open_linked(path)
        return _own_images(path, _main_series(tiff), eager=not linked)


def orientation(path: Path) -> int:
    """EXIF's number for how a viewer turns it."""
    with _opened_series(path) as parts:
        return parts[0].keyframe.tags.valueof("Orientation", 1)


def _is_linked(tiff: Any) -> bool:
    return tiff.is_ome and names_other_files(tiff.ome_metadata)


def _own_images(path: Path, parts: list[Any], eager: bool) -> Source:
    shape, axes = _shape_and_axes(parts)
    check_expansion(path, shape, parts[0].dtype, path.stat().st_size)
    read: Callable[[], Stack] = partial(_read, path)
    if eager and _page_count(parts) == 1:  # one frame of many, which is not worth opening twice
        read = partial(np.asarray, _stack(parts, path)[...])
    notes = (f"{path.name} seems to be cut off; copy it again",) if _is_cut_off(parts) else ()
    source = Source(str(path), (path,), shape, axes, read, notes=notes, metadata=_metadata(path, parts))
    if source.image_count == 1:
        return source
    if _is_raw(parts):
        return replace(source, pick=partial(sliced, on_disk(path, *_raw_layout(parts[0])), axes))
    pages = _pages(parts)
    is_paged = len(pages) == source.image_count and axes.endswith(parts[0].keyframe.axes)
    if not is_paged or parts[0].kind not in (*PLAIN_KINDS, "ome", "imagej"):
        return source
    offsets = np.array([page.offset if _is_stored(page) else 0 for page in pages])
    pick = Pages([path], np.zeros_like(offsets), offsets).images
    return replace(source, pick=pick, missing=None if offsets.all() else offsets == 0)


@contextmanager
def _opened_series(path: Path) -> Iterator[list[Any]]:
    with opened(path) as tiff:
        yield _main_series(tiff)


def _main_series(tiff: Any) -> list[Any]:
    """Of tifffile's series in this one file, those whose images are of the commonest kind."""
    tiff.is_ome = tiff.is_ome and not _is_linked(tiff)
    return commonest(
        tiff.series,
        lambda series: (*_size(series), series.keyframe.shape, series.dtype),
        lambda series: _page_count([series]),
    )


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _is_stored(page: Any) -> bool:
    return page is not None and 0 not in page.databytecounts


def _page_count(parts: list[Any]) -> int:
    return sum(part.size // part.keyframe.size for part in parts)


def _pages(parts: list[Any]) -> list[Any]:
    """tifffile sorts a plain file's into series by how each is stored."""
    pages = [page for part in parts for page in part.pages]
    return sorted(pages, key=lambda page: page.index) if parts[0].kind == "generic" else pages


def _shape_and_axes(parts: list[Any]) -> tuple[tuple[int, ...], str]:
    first = parts[0]
    if len(parts) == 1:
        return first.shape, first.axes
    if first.kind != "generic" and all(part.shape == first.shape for part in parts):
        return (len(parts), *first.shape), ("R" if first.kind == "ome" else "I") + first.axes
    return (_page_count(parts), *first.keyframe.shape), "I" + first.keyframe.axes


def _is_cut_off(parts: list[Any]) -> bool:
    """tifffile gives the pages that it finds, though a header announces more."""
    tiff = parts[0].parent
    if parts[0].kind not in PLAIN_KINDS:
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    last_link = tiff.filehandle.read(tiff.tiff.offsetsize)
    return last_link != bytes(tiff.tiff.offsetsize) or (tiff.imagej_metadata or {}).get("images", 0) > len(tiff.pages)


def _metadata(path: Path, parts: list[Any]) -> Metadata:
    """A plain TIFF's resolution means nothing."""
    if parts[0].kind == "ome":
        return _ome_metadata(path, parts)
    if not (imagej := parts[0].parent.imagej_metadata):
        return Metadata()
    across, down = parts[0].keyframe.resolution
    timing = None
    if _page_count(parts) == 1:  # Micro-Manager's separate files keep their record here
        with suppress(ValueError, AttributeError):
            timing = np.array([micromanager.timing_in(json.loads(imagej.get("Info", "")))]).__getitem__
    labels = imagej.get("Labels")
    return Metadata(
        pixel_um=measured(1 / across, MICROMETRES.get(imagej.get("unit"))) if across == down > 0 else None,
        step_s=measured(imagej.get("finterval"), SECONDS.get(imagej.get("tunit", "sec"))),
        labels={"C": labels[: imagej.get("channels", 0)] if isinstance(labels, list) else []},
        timing=timing,
    )


def _ome_metadata(path: Path, parts: list[Any]) -> Metadata:
    size, counts = _size(parts[0]), [len(part) for part in parts]
    images = [each for each in read_images(parts[0].parent.ome_metadata, str(path)) if each.size == size and each.runs]
    if [each.plane_count for each in images] != counts:
        return Metadata()
    first = images[0].metadata
    timing = np.concatenate([each.metadata.timing_of(np.arange(each.plane_count)) for each in images])
    return replace(first, labels={**first.labels, "R": [each.name for each in images]}, timing=timing.__getitem__)


def _read(path: Path) -> Stack:
    with _opened_series(path) as parts:
        return _stack(parts, path)


def _stack(parts: list[Any], path: Path) -> Stack:
    if _is_raw(parts):
        return raw_array(path, *_raw_layout(parts[0]))
    return gather(path, _shape_and_axes(parts)[0], parts[0].dtype, _images(parts))


def _is_raw(parts: list[Any]) -> bool:
    """Whether its images lie end to end. ImageJ writes only one header for all those of a large stack."""
    return len(parts) == 1 and parts[0].dataoffset is not None and not parts[0].transform


def _raw_layout(series: Any) -> tuple[tuple[int, ...], np.dtype, int]:
    return series.shape, series.dtype.newbyteorder(series.parent.byteorder), series.dataoffset


def _images(parts: list[Any]) -> Iterator[np.ndarray]:
    pages = _pages(parts)
    if missing := sum(not _is_stored(page) for page in pages):
        raise EOFError(f"{missing} of its {len(pages)} images are missing")
    if len(pages) == _page_count(parts) and not parts[0].transform:
        return (page.asarray() for page in pages)
    return (part.asarray() for part in parts)
