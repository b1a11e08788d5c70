"""Joining tiles without seams: match every tile's phase offset and ramp over the whole field, then blend."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Region

BLOCK = 4  # the overlaps are compared in blocks of this many pixels
EDGE = 0.1  # this share of an overlap, at each tile's own edge, is not used
RAMP_PRIOR = 1e-3  # a faint preference for the ramp that a tile was solved with


@dataclass(frozen=True)
class Layout:
    """Equal tiles that cover `size`, spread evenly."""

    size: tuple[int, int]
    tile: tuple[int, int]
    starts: tuple[list[int], list[int]]

    @classmethod
    def of(cls, size: tuple[int, int], side: int, overlap: int) -> "Layout":
        """Tiles of at most `side`, that overlap by at least `overlap`."""
        tile, starts = [], []
        for length in size:
            count = max(1, math.ceil((length - overlap) / (side - overlap)))
            tile.append(min(length, side, 4 * math.ceil((length + (count - 1) * overlap) / count / 4)))
            starts.append(np.linspace(0, length - tile[-1], count).round().astype(int).tolist())
        return cls(size, (tile[0], tile[1]), (starts[0], starts[1]))

    def scaled(self, factor: int) -> "Layout":
        rows, columns = ([start * factor for start in starts] for starts in self.starts)
        return Layout(
            (self.size[0] * factor, self.size[1] * factor),
            (self.tile[0] * factor, self.tile[1] * factor),
            (rows, columns),
        )

    def regions(self) -> list[Region]:
        """Row by row."""
        return [
            (slice(top, top + self.tile[0]), slice(left, left + self.tile[1]))
            for top, left in itertools.product(*self.starts)
        ]

    def feathers(self, axis: int) -> Tensor:
        """Each tile's weights along `axis`: (tiles, length). Over the field, they add up to 1."""
        starts, length = self.starts[axis], self.tile[axis]
        steps, weights = torch.arange(length) + 0.5, torch.ones(len(starts), length)
        for index, (first, second) in enumerate(itertools.pairwise(starts)):
            overlap = first + length - second
            rise = torch.sin(((steps / overlap - EDGE) / (1 - 2 * EDGE)).clamp(0, 1) * math.pi / 2) ** 2 + 1e-9
            weights[index] *= rise.flip(0)
            weights[index + 1] *= rise
        places = torch.tensor(starts)[:, None] + torch.arange(length)
        return weights / torch.zeros(self.size[axis]).index_add_(0, places.flatten(), weights.flatten())[places]

    def across(self, axis: int) -> Tensor:
        """A tile's coordinate along `axis`: (length,), from -0.5 to 0.5."""
        return (torch.arange(self.tile[axis]) + 0.5) / self.tile[axis] - 0.5


def match_phases(layout: Layout, tile: Callable[[int], Tensor]) -> Tensor:
    """For each tile's amplitude and unwrapped phase (2, rows, columns), the phase (tiles, 3) to add: an offset, and a
    rise down and across it.

    Neighbours are made to agree along the middle of their overlap. That leaves free one ramp for each row and each
    column of tiles, which the tiles' own solves know better than the slope across so narrow a strip would tell.
    """
    from scipy import sparse  # slow to import, and most solves have no tiles
    from scipy.sparse.linalg import spsolve

    count, width = len(layout.regions()), len(layout.starts[1])
    if count == 1:
        return torch.zeros(1, 3)
    rows = []
    for second in range(1, count):
        for first, axis in ((second - 1, 1), (second - width, 0)):
            if second % width if axis else first >= 0:
                gaps, weights, in_first, in_second = _compare(layout, tile(first), tile(second), first, second, axis)
                columns = np.r_[3 * first + np.arange(3), 3 * second + np.arange(3)]
                terms = np.c_[-in_first, in_second] * weights[:, None]
                rows.append((columns, terms.T @ terms, terms.T @ (gaps * weights)))
    indices = np.array([columns for columns, _, _ in rows])
    normal = sparse.coo_array(
        (np.ravel([block for _, block, _ in rows]), (indices.repeat(6, 1).ravel(), np.tile(indices, 6).ravel()))
    )
    right = np.bincount(indices.ravel(), np.ravel([values for _, _, values in rows]), 3 * count)
    phases = spsolve(
        (normal + sparse.diags_array(np.tile([1e-9, RAMP_PRIOR / 12, RAMP_PRIOR / 12], count))).tocsc(), right
    ).reshape(-1, 3)
    return torch.from_numpy(phases).float()


def _compare(
    layout: Layout, a: Tensor, b: Tensor, first: int, second: int, axis: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A line of blocks along the overlap of two tiles (2, rows, columns) that follow each other on `axis`: the
    radians (blocks,) by which the first is ahead, their weights, and the terms (blocks, 3) of a plane at each block,
    in either tile."""
    regions, length = layout.regions(), layout.tile[axis]
    step = regions[second][axis].start - regions[first][axis].start
    edge = int(EDGE * (length - step))
    width, blocks = length - step - 2 * edge, layout.tile[1 - axis] // BLOCK
    a, b = a.narrow(1 + axis, step + edge, width), b.narrow(1 + axis, edge, width)
    light, gaps = (a[0] * b[0]).abs() + 1e-12, a[1] - b[1]
    light, gaps = (
        each.sum(axis)[: blocks * BLOCK].view(blocks, BLOCK).sum(1).double() for each in (light, light * gaps)
    )
    over = np.full(blocks, (edge + width / 2) / length - 0.5)
    along = (np.arange(blocks) + 0.5) * BLOCK / layout.tile[1 - axis] - 0.5
    in_first, in_second = (
        np.c_[np.ones_like(along), np.c_[over + shift, along][:, [axis, 1 - axis]]] for shift in (step / length, 0)
    )
    return (gaps / light).numpy(), (light / light.sum()).sqrt().numpy(), in_first, in_second


def blended(layout: Layout, tile: Callable[[int], Tensor], phases: Tensor | None = None) -> Iterator[Tensor]:
    """Strips (..., rows, columns) of the whole field, from the top, given its tiles (..., rows, columns) and the
    `phases` (tiles, 3) of `match_phases`, which are added to each one's second image. Only one row of tiles is held at
    a time."""
    (tops, lefts), carried = layout.starts, None
    down, across = layout.feathers(0), layout.feathers(1)
    for row, top in enumerate(tops):
        strip = None
        for column, left in enumerate(lefts):
            index = row * len(lefts) + column
            part = tile(index)
            if phases is not None:
                offset, rise_down, rise_across = phases[index].tolist()
                part = part.clone()
                part[1] += offset + rise_down * layout.across(0)[:, None] + rise_across * layout.across(1)
            strip = part.new_zeros(*part.shape[:-1], layout.size[1]) if strip is None else strip
            strip[..., left : left + layout.tile[1]] += part * (down[row][:, None] * across[column])
        assert strip is not None
        if carried is not None:
            strip[..., : carried.shape[-2], :] += carried
        finished = [*tops, layout.size[0]][row + 1] - top
        carried = strip[..., finished:, :]
        yield strip[..., :finished, :]
