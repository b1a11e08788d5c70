"""A lab's own results, as tiles of amplitude and phase to train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.errors import InputError
from fpinv.instruments.microscope.geometry import Geometry
from fpinv.io.results import RESULT_FILE, load_result
from fpinv.result import Verdict
from fpinv.training.images import cut

LARGEST, SMALLEST = 128, 32  # sides of a tile
PIXELS_A_PERIOD = 2.5  # of the finest that the result holds
MOST_TILES = 256  # of each result and colour
READ_PX = 4096  # of a result's middle


def result_files(paths: Sequence[Path]) -> list[Path]:
    """Those that `paths` name or hold."""
    found = (sorted(path.rglob(RESULT_FILE)) if path.is_dir() else [path] * (path.suffix == ".h5") for path in paths)
    return [file for files in found for file in files]


def read_specimens(files: Sequence[Path]) -> Tensor:
    """Tiles (count, 2, side, side): 255 times the amplitude, with a bright part at 1, and the phase in radians."""
    specimens = [planes for file in files for planes in _planes(file)]
    side = min(LARGEST, *(min(planes.shape[1:]) // 2 for planes in specimens))
    if side < SMALLEST:
        raise InputError(f"a result spans under {round(2 * SMALLEST / PIXELS_A_PERIOD)} periods; give larger ones")
    tiles = [list(cut(planes, side)) for planes in specimens]
    return 255 * torch.stack([tile for each in tiles for tile in each[:: 1 + (len(each) - 1) // MOST_TILES]])


def _planes(file: Path) -> Tensor:
    """(colours, 2, rows, columns), with no more pixels than its detail needs."""
    result = load_result(file)
    if result.pixel_um is None:
        raise InputError(f"{file}: is a camera array's result; give a microscope's")
    if result.verdict == Verdict.FAILED:
        raise InputError(f"{file}: its verdict is failed, so it would teach its errors; leave it out")
    middle = tuple(slice(max(0, (side - READ_PX) // 2), (side + READ_PX) // 2) for side in result.field.shape[:2])
    amplitude, phase = (np.atleast_3d(each[middle]) for each in (result.amplitude, result.unwrapped_phase()))
    planes = np.stack([amplitude / (np.quantile(amplitude, 0.9, (0, 1)) + 1e-30), phase]).astype(np.float32)
    scale = min(1.0, PIXELS_A_PERIOD * result.pixel_um / Geometry.of(result.setup).resolution_um)
    images = torch.from_numpy(planes).nan_to_num(0).permute(3, 0, 1, 2)
    return interpolate(images, scale_factor=scale, mode="bicubic", antialias=True)
