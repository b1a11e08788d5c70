"""Single pages of TIFF files, read by where they lie, so that a long series is never walked twice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fpinv.errors import reading
from fpinv.io.arranging import runs_of
from fpinv.io.limits import check_size

SUFFIXES = {".tif", ".tiff", ".btf", ".tf8", ".tf2"}


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """tifffile follows no link from it, as it would keep every linked file's metadata in memory."""
    with reading(path, "a TIFF"), tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False) as tiff:
        yield tiff


def page_offsets(path: Path) -> list[int]:
    with opened(path) as tiff:
        tiff.pages.useframes = True
        return [page.offset for page in tiff.pages]


@dataclass(frozen=True)
class Pages:
    files: Sequence[Path]
    owners: np.ndarray  # (pages,): the file that holds each
    offsets: np.ndarray  # (pages,): of each one's header; zero if it is not there

    def headers(self, numbers: np.ndarray) -> Iterator[Any]:
        for owner, offsets in runs_of(self.owners[numbers], self.offsets[numbers]):
            with opened(self.files[owner]) as tiff:
                for offset in offsets.tolist():
                    tiff.filehandle.seek(offset)
                    yield tifffile.TiffPage(tiff, 0)

    def images(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Each (rows, columns[, samples])."""
        for owner, page in zip(self.owners[numbers], self.headers(numbers), strict=True):
            with reading(self.files[owner], "a TIFF"):
                check_size(self.files[owner], page.shape, page.dtype)
                if 0 in page.databytecounts:
                    raise EOFError("an image was never written")
                image = page.asarray()
            yield np.moveaxis(image, 0, 2) if page.axes == "SYX" else image

    def image_shape(self) -> tuple[int, ...]:
        return next(self.images(np.flatnonzero(self.offsets)[:1])).shape
