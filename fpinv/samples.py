"""Public-domain pictures that ship with scikit-image, for trying fpinv with no data."""

from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from fpinv.capture import Capture
from fpinv.io.images import unit_range
from fpinv.io.setups import SetupLike, read_setup
from fpinv.simulation import simulate

RATIO = 0.03
FOR_MICROSCOPES = ("gs", "epry", "supervised")
FOR_PHOTOGRAPHS = ("dip", "decoder")


def _resized(pixels: np.ndarray, side: int, mode: str) -> np.ndarray:
    return unit_range(np.asarray(Image.fromarray(pixels).convert(mode).resize((side, side), Image.Resampling.BICUBIC)))


def face() -> np.ndarray:
    """(64, 64, 3): Eileen Collins (NASA)."""
    return _resized(data.astronaut()[45:195, 150:300], 64, "RGB")


def photographs(side: int) -> dict[str, np.ndarray]:
    """Grey (side, side)."""
    pictures = {"astronaut": data.astronaut(), "cat": data.chelsea()[:, 80:380], "coffee": data.coffee()[:, 100:500]}
    return {name: _resized(pixels, side, "L") for name, pixels in pictures.items()}


def sample_capture(solver: Any, setup: SetupLike | None, seed: int) -> Capture:
    """A simulation that suits a prior or a method, or the setup if one is given."""
    preset = "microscope" if solver in FOR_MICROSCOPES else "standard" if solver in FOR_PHOTOGRAPHS else "faces"
    setup, pictures = read_setup(setup or preset), photographs(256)
    if not setup.cameras:
        return simulate(0.3 + 0.7 * pictures["astronaut"], setup, pictures["cat"] / 4, seed=seed)
    return simulate(face() if setup.cameras.aperture_px < 32 else pictures["astronaut"], setup, ratio=RATIO, seed=seed)
