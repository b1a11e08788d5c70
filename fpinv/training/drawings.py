"""Random text, bars and shapes, so that a prior trained on photographs also knows documents and test charts."""

import string
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

OVERSAMPLING = 3
FONTS = ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "STIXGeneralBol", "cmss10"]
CHARACTERS = list(string.ascii_letters + 3 * string.digits + "      .,-")


def drawings(count: int, side: int, channels: int) -> Tensor:
    """uint8 (count, channels, side, side); the same on every call."""
    random = np.random.default_rng(0)
    return torch.from_numpy(np.stack([drawing(random, side, channels) for _ in range(count)])).permute(0, 3, 1, 2)


def drawing(random: np.random.Generator, side: int, channels: int) -> np.ndarray:
    span = side * OVERSAMPLING
    two_tone = random.random() < 0.65
    canvas = Image.new("L", (span, span), 0 if two_tone else int(random.integers(256)))
    pen = ImageDraw.Draw(canvas)
    marks = [_text, _bars, _shape]
    mix = random.dirichlet([0.7, 0.7, 0.4])
    for _ in range(2 + int(random.uniform(6, 40) * (side / 256) ** 1.5)):
        ink = 255 if two_tone else int(random.integers(256))
        scale = OVERSAMPLING * np.exp(random.uniform(np.log(0.7), np.log(10)))
        mark = marks[random.choice(3, p=mix)]
        x, y = random.uniform(-0.1, 0.95, 2) * span
        mark(pen, random, x, y, scale, ink)
    if random.random() < 0.25:
        canvas = canvas.rotate(random.uniform(-45, 45), Image.Resampling.BILINEAR)
    filters = [Image.Resampling.NEAREST, Image.Resampling.BOX, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]
    ink_cover = np.asarray(canvas.resize((side, side), filters[random.integers(4)]))[..., None] / 255
    ends = np.array([[0.0], [1.0]]) if random.random() < 0.5 else random.random((2, channels)) / 2.5 + [[0], [0.6]]
    paper, ink_colour = random.permutation(np.broadcast_to(ends, (2, channels)))
    return (255 * (paper + ink_cover * (ink_colour - paper))).round().astype(np.uint8)


def _text(pen: ImageDraw.ImageDraw, random: np.random.Generator, x: float, y: float, scale: float, ink: int) -> None:
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{random.choice(FONTS)}.ttf")
    font = ImageFont.truetype(file, round(4 * OVERSAMPLING + 3.5 * scale))
    length = random.choice([1, 2, 6, 20])
    text = "\n".join("".join(random.choice(CHARACTERS, length)) for _ in range(random.integers(1, 6)))
    pen.rectangle(pen.textbbox((x, y), text, font), 255 - ink)
    pen.text((x, y), text, ink, font)


def _bars(pen: ImageDraw.ImageDraw, random: np.random.Generator, x: float, y: float, scale: float, ink: int) -> None:
    count, length = random.integers(2, 7), scale * random.uniform(3, 12)
    for _ in range(random.integers(1, 6)):
        upright = random.random() < 0.5
        width, height = ((2 * count - 1) * scale, length)[:: 1 if upright else -1]
        pen.rectangle((x - scale, y - scale, x + width + scale, y + height + scale), 255 - ink)
        for offset in 2 * scale * np.arange(count):
            left, top = (x + offset, y) if upright else (x, y + offset)
            pen.rectangle((left, top, left + (scale if upright else width), top + (height if upright else scale)), ink)
        y += height + 2 * scale
        scale, length = 0.9 * scale, 0.9 * length


def _shape(pen: ImageDraw.ImageDraw, random: np.random.Generator, x: float, y: float, scale: float, ink: int) -> None:
    box = (x, y, x + scale * random.uniform(2, 12), y + scale * random.uniform(2, 12))
    corners = [(x + dx, y + dy) for dx, dy in random.normal(0, 8 * scale, (4, 2))]
    stroke = int(random.integers(2, 10))
    match random.integers(5):
        case 0:
            pen.rectangle(box, ink)
        case 1:
            pen.ellipse(box, ink)
        case 2:
            pen.ellipse(box, outline=ink, width=stroke)
        case 3:
            pen.polygon(corners, ink)
        case _:
            pen.line(corners, ink, stroke)
