"""A folder of pictures as random, augmented batches that are made on the device."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from fpinv.errors import InputError
from fpinv.io.images import LUMA, image_files, read_photograph

VALIDATION_EVERY = 32


def read_tiles(paths: Sequence[Path], size: int, whole: bool, sheet: int | None, grey: bool) -> Tensor:
    """Square uint8 tiles (count, channel, side, side), in colour if any picture is and `grey` is not set.

    With `whole`, a tile is a picture's middle square, resized to `size`. Otherwise pictures are cut into tiles
    of `size` to `4 * size` pixels, for patches to be drawn from. `sheet` first cuts each file into such pictures.
    """
    pictures = [picture for path in paths for file in image_files(path) for picture in _pictures(file, sheet, grey)]
    if whole:
        tiles = [_middle_square(picture, size) for picture in pictures]
    else:
        sides = [side for picture in pictures if (side := min(picture.shape[1:])) >= size]
        if not sides:
            raise InputError(f"{paths[0]}: no image is {size} pixels across; lower --size")
        tiles = [tile for picture in pictures for tile in cut(picture, min(*sides, 4 * size))]
    if len(tiles) < 2:
        raise InputError(f"{paths[0]}: training needs two images or more, one of them for validation")
    channels = max(len(tile) for tile in tiles)
    return torch.stack([tile.expand(channels, -1, -1) for tile in tiles])


def split(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """Tiles (count, channel, side, side) for training, and the others for validation."""
    held_out = torch.arange(len(tiles)) % VALIDATION_EVERY == 0
    return tiles[~held_out], tiles[held_out]


def _pictures(file: Path, sheet: int | None, grey: bool) -> list[Tensor]:
    image = read_photograph(file)
    if image.dtype.kind == "c" or not np.isfinite(image).all():
        raise InputError(f"{file}: holds values that are complex or not finite; replace them, or leave it out")
    image = image @ LUMA if grey and image.ndim == 3 else image
    pixels = torch.from_numpy(np.atleast_3d(image * 255).round().clip(0, 255).astype(np.uint8)).permute(2, 0, 1)
    return list(cut(pixels, sheet)) if sheet else [pixels]


def cut(picture: Tensor, side: int) -> Iterator[Tensor]:
    for top in range(0, picture.shape[1] - side + 1, side):
        for left in range(0, picture.shape[2] - side + 1, side):
            yield picture[:, top : top + side, left : left + side]


def _middle_square(picture: Tensor, size: int) -> Tensor:
    side = min(picture.shape[1:])
    top, left = ((length - side) // 2 for length in picture.shape[1:])
    square = picture[None, :, top : top + side, left : left + side]
    return interpolate(square, (size, size), mode="bicubic", antialias=True)[0]


def uniform(images: Tensor, low: float = 0.0, high: float = 1.0, channels: int = 1) -> Tensor:
    """Random numbers (batch, channels, 1, 1), one set for each of images (batch, ...)."""
    return low + (high - low) * torch.rand(len(images), channels, 1, 1, device=images.device)


def sometimes(chance: float, changed: Tensor, images: Tensor) -> Tensor:
    """Each of images (batch, channel, rows, columns), or with that chance its changed version."""
    return torch.where(uniform(images) < chance, changed, images)


def crops(tiles: Tensor, which: Tensor, size: int) -> Tensor:
    """A random square (count, channel, size, size) of each of some tiles (tiles, channel, side, side), `which`
    (count,)."""
    top, left = torch.randint(tiles.shape[-1] - size + 1, (2, len(which), 1, 1), device=tiles.device)
    steps = torch.arange(size, device=tiles.device)
    return tiles[which[:, None, None], :, top + steps[:, None], left + steps].permute(0, 3, 1, 2).contiguous()


def draw_patches(tiles: Tensor, count: int, size: int) -> Tensor:
    """Random patches (count, channel, size, size) in [0, 1], from uint8 tiles (tiles, channel, side, side)."""
    return crops(tiles, torch.randint(len(tiles), (count,), device=tiles.device), size) / 255


def augment(images: Tensor, upright: bool) -> Tensor:
    """Vary the pose, sharpness, exposure, contrast and colour of images (batch, channel, size, size) in [0, 1]."""
    images = sometimes(0.5, images.flip(-1), images)
    if not upright:
        images = sometimes(0.25, images.flip(-2), images)
        images = sometimes(0.25, images.mT, images)
        images = sometimes(0.1, 1 - images, images)
    smooth = avg_pool2d(pad(images, (1, 1, 1, 1), mode="replicate"), 3, 1)
    images = sometimes(0.4, torch.lerp(images, smooth, uniform(images, -0.5, 0.7)).clamp(0, 1), images)
    images = sometimes(0.5, images ** uniform(images, -0.45, 0.3).exp(), images)
    if images.shape[1] == 3:
        images = _recolour(images, smooth)
    mean = images.mean((1, 2, 3), keepdim=True)
    exposed = (images - mean) * uniform(images, -0.4, 0.45).exp() + mean + uniform(images, -0.08, 0.15)
    return sometimes(0.6, exposed, images).clamp(0, 1)


def _recolour(images: Tensor, smooth: Tensor) -> Tensor:
    """Change the saturation and white balance. Grey pictures get colours that follow their edges."""
    luma = images.mean(1, keepdim=True)
    chroma = images - luma
    invented = 0.1 * torch.sin(uniform(images, 2, 9, 3) * smooth + uniform(images, 0, 6.3, 3)) + chroma.roll(1, 0) / 2
    is_grey = chroma.abs().amax((1, 2, 3), keepdim=True) < 0.004
    chroma = torch.where(
        is_grey, invented * uniform(images, -0.3, 1.3).clamp_min(0), chroma * uniform(images, 0.6, 1.2)
    )
    return sometimes(0.5, (luma + chroma) * uniform(images, 0.93, 1.07, 3), luma + chroma)
