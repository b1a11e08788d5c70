"""Continuous light, as a set of points that all the frames share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from fpinv.errors import InputError

RINGS = 5  # of points, across a whole disc: the frames then differ from a continuous source's by under 1%
SUBSAMPLES = (np.arange(6) + 0.5) / 6


class Shape(Protocol):
    @property
    def inner_sine(self) -> float: ...
    @property
    def outer_sine(self) -> float: ...
    def brightness(self, sines: np.ndarray) -> np.ndarray: ...


class Points(NamedTuple):
    sines: np.ndarray  # (points, 2), as (x, y)
    levels: np.ndarray  # (frames, points): each frame's light in each point's cell; a typical cell's is at most 1
    width: float  # of a cell along the radius, as a sine


def sample_sources(shapes: Sequence[Shape]) -> Points:
    """The cells lie in rings that keep to the shapes' own radii, as it matters most which side of the pupil's edge
    the light is on."""
    edges = np.unique([[shape.inner_sine, shape.outer_sine] for shape in shapes])
    spacing, cells = min(shape.outer_sine for shape in shapes) / RINGS, []
    spacing = max(spacing, edges[-1] / (3 * RINGS))
    for inner, outer in pairwise(edges):
        count = int(np.ceil((outer - inner) / spacing - 1e-6))
        for ring in range(count):
            radii = inner + (outer - inner) * (ring + SUBSAMPLES[:, None]) / count
            around = 4 * max(1, round(np.pi * radii.mean() / spacing / 2))
            turns = 2 * np.pi * (np.arange(around)[:, None, None] + SUBSAMPLES) / around
            places, width = radii * np.exp(1j * turns), (outer - inner) / count
            light = np.array([(shape.brightness(places) * radii).mean((1, 2)) for shape in shapes]) * width / around
            cells += [
                (radii.mean() * np.exp(1j * turn.mean()), each, width)
                for turn, each in zip(turns, light.T, strict=True)
                if each.any()
            ]
    if not cells:
        raise InputError("the sources hold no light; check their masks and radii")
    points, levels, widths = map(np.array, zip(*cells, strict=True))
    return Points(np.c_[points.real, points.imag], levels.T / np.median(levels.max(1)), float(widths.min()))
