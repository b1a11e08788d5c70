"""OME-TIFF in several files, whose XML lies in each, in one of them, or in a companion file."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpinv.errors import InputError, reading
from fpinv.io.arranging import Coordinate, arranged, commonest, listed, stacked
from fpinv.io.ome_xml import OmeImage, metadata_file, read_images
from fpinv.io.pages import Pages, opened, page_offsets
from fpinv.io.source import MISSING, Source

COMPANION_SUFFIX = ".ome"
REMEDY = "put all the linked files in one folder, under the names that they had"


def open_linked(path: Path) -> Source:
    """From any one of its files. Several images of one size are positions."""
    with reading(path, "OME-TIFF"):
        holder, xml = path, _xml_in(path)
        if name := metadata_file(xml):
            if not (holder := path.parent / name).is_file():
                raise InputError(f"{path}: its metadata lies in {name}, which is missing; {REMEDY}")
            xml = _xml_in(holder)
        stored = [image for image in read_images(xml, str(holder)) if image.runs]
        images = commonest(stored, lambda image: image.size, lambda image: image.plane_count)
        files = dict.fromkeys(_file(holder, run.file) for image in images for run in image.runs)
        offsets = {file: np.array(page_offsets(file) if file.is_file() else [], int) for file in files}
        parts = [_source(path, holder, image, offsets) for image in images]
    source = stacked(str(path), parts, [Coordinate("R", np.arange(len(parts)), [image.name for image in images])])
    return replace(source, files=tuple(dict.fromkeys([path, holder, *files])))


def _xml_in(path: Path) -> str:
    if path.suffix.lower() not in (COMPANION_SUFFIX, ".xml"):
        with opened(path) as tiff:
            return tiff.ome_metadata
    return path.read_text("utf-8-sig")


def _file(holder: Path, name: str | None) -> Path:
    return holder if name is None else holder.parent / name


def _source(path: Path, holder: Path, image: OmeImage, offsets: dict[Path, np.ndarray]) -> Source:
    """A plane that the XML puts nowhere was never captured. One that is not where it is put has been lost."""
    count, lost = image.plane_count, Counter[Path]()
    files = {file: number for number, file in enumerate(offsets)}
    owners, places = np.full(count, MISSING), np.zeros(count, int)
    for run in image.runs:
        file = _file(holder, run.file)
        expected = min(run.count or len(offsets[file]) or 1, count - run.first)
        found = offsets[file][run.page : run.page + expected]
        if len(found) < expected:
            lost[file] += expected - len(found)
        owners[run.first : run.first + len(found)], places[run.first : run.first + len(found)] = files[file], found
    if lost:
        raise InputError(
            f"{path}: {lost.total()} of its {count} images are missing, as {next(iter(lost)).name} is absent or "
            f"cut off; {REMEDY}"
        )
    pages = Pages(list(files), owners, places)
    shape = pages.image_shape()
    planes = listed(str(path), [], count, shape, pages.images, metadata=image.metadata)
    numbers = np.where(owners == MISSING, MISSING, np.arange(count)).reshape(*image.lengths.values())
    return arranged(planes, numbers, "".join(image.lengths))
