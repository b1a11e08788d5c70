"""TIFF: plain, ImageJ, OME and Micro-Manager, in one file or in several that are linked."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io.limits import check_size
from fpinv.io.source import Source
from fpinv.io.stacks import gather, raw_array

SUFFIXES = {".tif", ".tiff", ".btf", ".tf8", ".tf2"}


def open_tiff(path: Path, linked: bool = True) -> Source:
    """Without thumbnails and overviews. With `linked`, also the other files that its metadata names."""
    with _main_series(path, linked) as parts:
        pages = [page for part in parts for page in part.pages]
        if missing := sum(page is None or 0 in page.databytecounts for page in pages):
            raise InputError(
                f"{path}: {missing} of its {len(pages)} images are missing; "
                "if it is one of several linked files, put them all in one folder under the names that they had"
            )
        files = tuple(dict.fromkeys([path, *(path.with_name(page.parent.filename) for page in pages if linked)]))
        shape, axes = _shape_and_axes(parts)
        check_size(_holder(path, parts), shape, parts[0].dtype)
        if not linked and _page_count(parts) == 1:  # one frame of many, which is not worth opening twice
            image = _stack(parts, path)
            return Source(str(path), files, shape, axes, lambda: image)
        notes = (f"{path.name} seems to be cut off; copy it again",) if _is_cut_off(parts) else ()
    return Source(str(path), files, shape, axes, partial(_read, path, linked), notes=notes)


def orientation(path: Path) -> int:
    """EXIF's number for how a viewer turns it."""
    with _main_series(path, linked=False) as parts:
        return parts[0].keyframe.tags.valueof("Orientation", 1)


@contextmanager
def _main_series(path: Path, linked: bool) -> Iterator[list[Any]]:
    """Of tifffile's series, those whose images are of the commonest kind."""
    alone: dict[str, Any] = {} if linked else {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
    with reading(path, "a TIFF"), tifffile.TiffFile(path, **alone) as tiff:
        kinds = defaultdict(list)
        for series in tiff.series:
            kinds[series.keyframe.shape, series.dtype].append(series)
        if not kinds:
            raise EOFError("it holds no image")
        yield max(kinds.values(), key=lambda parts: (_page_count(parts), parts[0].keyframe.size))


def _page_count(parts: list[Any]) -> int:
    return sum(part.size // part.keyframe.size for part in parts)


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
    if parts[0].kind not in ("generic", "uniform", "shaped"):  # the others are checked against their metadata
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    last_link = tiff.filehandle.read(tiff.tiff.offsetsize)
    return last_link != bytes(tiff.tiff.offsetsize) or (tiff.imagej_metadata or {}).get("images", 0) > len(tiff.pages)


def _holder(path: Path, parts: list[Any]) -> Path:
    """The file or the folder whose size bounds what a header may claim."""
    return path.parent if any(part.is_multifile for part in parts) else path


def _read(path: Path, linked: bool) -> Stack:
    with _main_series(path, linked) as parts:
        return _stack(parts, path)


def _stack(parts: list[Any], path: Path) -> Stack:
    if len(parts) == 1 and (raw := _raw(parts[0], path)) is not None:
        return raw
    return gather(_holder(path, parts), _shape_and_axes(parts)[0], parts[0].dtype, _images(parts))


def _raw(series: Any, path: Path) -> Stack | None:
    """Where its images lie end to end. ImageJ writes only one header for all those of a large stack."""
    if series.dataoffset is None or series.is_multifile or series.transform:
        return None
    dtype = series.dtype.newbyteorder(series.parent.byteorder)
    return raw_array(path.with_name(series.keyframe.parent.filename), series.shape, dtype, series.dataoffset)


def _images(parts: list[Any]) -> Iterator[np.ndarray]:
    if parts[0].kind == "generic":  # tifffile sorts these pages into series by how each is stored
        yield from map(_decoded, sorted((page for part in parts for page in part.pages), key=lambda page: page.index))
        return
    for part in parts:
        if len(part.pages) * part.keyframe.size == part.size and not part.transform:
            yield from map(_decoded, part.pages)
        else:
            yield part.asarray()


def _decoded(page: Any) -> np.ndarray:
    handle = page.parent.filehandle
    if not handle.closed:
        return page.asarray()
    handle.open()  # a linked file's
    try:
        with reading(Path(handle.path), "a TIFF"):
            return page.asarray()
    finally:
        handle.close()
