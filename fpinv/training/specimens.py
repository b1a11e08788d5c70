"""Random specimens: cells, beads, fibres, stained sections, targets, and pairs of photographs."""

import math

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.physics.optics import blur
from fpinv.training.drawings import drawing

SHARES = {"cells": 0.22, "beads": 0.14, "target": 0.16, "marks": 0.04, "stain": 0.22, "pair": 0.22}
INVERTED = 0.12  # the share whose phase is negative, as that of bubbles and etchings is


def spread(random: np.random.Generator, low: float, high: float) -> float:
    """Even in its logarithm."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def random_specimen(random: np.random.Generator, side: int, period: float, pictures: Tensor) -> Tensor:
    """An amplitude and a phase in radians (2, side, side), for an objective that passes a `period` of so many pixels
    under light from its axis. `pictures` (2, 1, rows, columns) are two photographs in [0, 1]."""
    kind = random.choice(list(SHARES), p=list(SHARES.values()))
    if kind in ("stain", "pair"):
        first, second = (zoomed(random, each, side)[0] for each in pictures)
        planes = _section(random, first, second, kind == "stain")
    elif kind in ("cells", "beads"):
        planes = _clear(random, side, period, kind == "cells")
    else:
        cover = _bars(random, side, period) if kind == "target" else _marks(random, side)
        planes = _etched(random, blur(cover, random.uniform(0.3, 0.9)).clamp(0, 1))
    planes[1] *= -1 if random.random() < INVERTED else 1
    return planes


def zoomed(random: np.random.Generator, picture: Tensor, side: int, least: float = 0.22) -> Tensor:
    """A square of `picture` (channel, rows, columns) as (channel, side, side). It spans at `least` that share."""
    length = max(2, round(picture.shape[1] * spread(random, least, 1)))
    top, left = random.integers(picture.shape[1] - length + 1, size=2)
    square = picture[None, :, top : top + length, left : left + length]
    return interpolate(square, (side, side), mode="bicubic", antialias=True)[0]


def _grain(random: np.random.Generator, side: int, size: float) -> Tensor:
    noise = blur(torch.from_numpy(random.standard_normal((side, side), np.float32)), size)
    return (noise - noise.mean()) / (noise.std() + 1e-12)


def _section(random: np.random.Generator, first: Tensor, second: Tensor, stained: bool) -> Tensor:
    if not stained:
        darkest = random.uniform(0.1, 0.6) if random.random() < 0.85 else random.uniform(0.8, 1)
        return torch.stack([darkest + (1 - darkest) * first, spread(random, 0.3, 3) * second])
    dye = 1 - first
    delay = random.uniform(0, 2) * dye + spread(random, 0.04, 0.5) * second
    return torch.stack([torch.exp(-spread(random, 0.3, 2) * dye), delay])


def _clear(random: np.random.Generator, side: int, period: float, living: bool) -> Tensor:
    """Domes on bare glass. Living ones are lobed and grainy, and have a nucleus, granules and some fibres."""
    radius = min(side / 3, period * (spread(random, 1.5, 6) if living else spread(random, 0.5, 2.6)))
    places = torch.complex(*torch.meshgrid(2 * [torch.arange(float(side))], indexing="ij"))
    if living:
        lobes = torch.complex(*(_grain(random, side, radius * random.uniform(0.25, 0.6)) for _ in range(2)))
        places = places + radius * random.uniform(0.02, 0.18) * lobes

    def dome(centre: complex, size: float, power: float = 0.5) -> Tensor:
        gaps = (torch.view_as_real(places - centre) + side / 2) % side - side / 2
        return (1 - (gaps[..., 0] ** 2 + gaps[..., 1] ** 2) / size**2).clamp_min(0) ** power

    height, taken = torch.zeros(side, side), list[complex]()
    power, variety, apart = random.uniform(0.5, 1.3), random.choice([0, 0.4]), random.choice([1.4, 2, 2])
    for _ in range(min(40, 2 + round((side / radius) ** 2 * spread(random, 0.03, 0.3)))):
        centre, size = (
            complex(*random.uniform(0, side, 2)),
            radius * (1 - random.uniform(0, 0.4 if living else variety)),
        )
        if any(abs(centre - other) < apart * radius for other in taken):
            continue
        taken.append(centre)
        if not living:
            height += dome(centre, size) * size / radius
            continue
        nucleus = centre + size * complex(*random.normal(0, 0.1, 2))
        body = dome(centre, size, power) + random.uniform(0, 0.4) * dome(nucleus, size * random.uniform(0.25, 0.55))
        for _ in range(random.choice([0, 0, 4])):
            spot = centre + size * complex(*random.normal(0, 0.35, 2))
            body += random.uniform(-0.1, 0.15) * dome(spot, period * random.uniform(0.15, 0.5))
        height += random.uniform(0.5, 1) * body
    if living:
        for size in (spread(random, 0.06, 0.16), spread(random, 0.16, 0.5)):
            height *= 1 + spread(random, 0.015, 0.08) * _grain(random, side, size * period)
        if random.random() < 0.15:
            height += 0.1 * torch.exp(-((_grain(random, side, 2 * period) / 0.08) ** 2))
    steepest = (2.2 if living else 2.6) * radius / period
    phase = height * (min(steepest, spread(random, 0.7, 9 if living else 4.5)) / height.max().clamp_min(1e-6))
    absorption = random.uniform(0, 0.03) if random.random() < 0.8 else random.uniform(0, 1) / phase.max()
    return torch.stack([torch.exp(-absorption * phase), phase])


def _bars(random: np.random.Generator, side: int, period: float) -> Tensor:
    """The cover (side, side) of groups of bars and of squares, about as fine as can be resolved."""
    canvas, taken = Image.new("L", (2 * side, 2 * side)), list[tuple[complex, float]]()
    pen = ImageDraw.Draw(canvas)
    for _ in range(min(40, 3 + round((side / period) ** 2 * spread(random, 0.03, 0.3)))):
        pitch, count = 2 * period * spread(random, 0.28, 2), random.choice([1, 2, 3, 3, 3, 3, 5])
        length = pitch * (count - 0.5 if random.random() < 0.75 else random.uniform(1, 5))
        corner, reach = complex(*random.uniform(0, 2 * side, 2)), 0.75 * max(length, pitch * count)
        if any(abs(corner - other) < reach + its for other, its in taken):
            continue
        taken.append((corner, reach))
        way = random.choice([1, -1])
        for bar in range(count):
            start = np.array([corner.real, corner.imag]) + [(bar - count / 2) * pitch, -length / 2][::way]
            pen.rectangle([*start, *(start + np.maximum([pitch / 2 - 1, length - 1], 0)[::way])], 255)
    if random.random() < 0.35:
        canvas = canvas.rotate(random.uniform(-45, 45), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.asarray(canvas.reduce(2), np.float32) / 255)


def _marks(random: np.random.Generator, side: int) -> Tensor:
    return torch.from_numpy(drawing(random, side, 1)[..., 0] / np.float32(255))


def _etched(random: np.random.Generator, cover: Tensor) -> Tensor:
    """A `cover` (side, side) in [0, 1], as steps in glass or as a film of metal."""
    if random.random() < 0.5:
        return torch.stack([torch.ones_like(cover), spread(random, 0.25, 2) * cover])
    cover = 1 - cover if random.random() < 0.15 else cover
    return torch.stack([1 - random.uniform(0.6, 0.97) * cover, random.choice([0, 0, random.uniform(0, 1)]) * cover])
