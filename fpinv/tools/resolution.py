"""The resolution of a microscope's result, by Fourier ring correlation of two halves of its data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fpinv.api import solve
from fpinv.calibration import Channel
from fpinv.capture import Capture
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.colour import without_crosstalk
from fpinv.instruments.microscope.geometry import Geometry
from fpinv.instruments.microscope.patches import find_specimen, patch_of
from fpinv.physics.leds import Edge
from fpinv.report.metrics import ring_correlation
from fpinv.result import Result

THRESHOLD = 1 / 7
SIDE_PX = 256


def measure_resolution(capture: Capture, result: Result) -> dict[str, Any]:
    """Split the pixels of a patch of the specimen at random, and solve each half with no prior.

    Returns `resolution_um`, the finest period at which the halves agree, and the curve as `frc`. A prior would
    make the halves agree on what it invents, so none is used. The halves share the calibration of `result`.
    """
    found = result.calibration.channels[len(result.fits) // 2].setup
    part = replace(without_crosstalk(capture), setup=found, truth=None)
    region = patch_of(capture.size, SIDE_PX, find_specimen(part))
    if found.microscope[1].wavefront_radius_mm:
        sines = FieldMap.of(Channel(found), part.size, torch.device("cpu")).at([region]).sines[0]
        found = found.with_sines(sines.tolist())
    frames = part.stored(region)[0].astype(np.float32)
    if (dark := part.dark_frame(region)) is not None:
        frames -= dark[0]
    if (seen := part.filter_mask(region)) is not None:
        frames[:, ~seen[0, 0]] = np.nan
    as_cut = dict.fromkeys(("crop_px", "bayer", "dark_file", "crosstalk")) | dict.fromkeys(
        ("transpose", "flip_rows", "flip_columns"), False
    )
    as_cut["periodic"] = result.fits[0].edge != Edge.SOFT and frames.shape[1:] == capture.size
    first = np.random.default_rng(0).random(frames.shape, np.float32) < 0.5
    halves = [
        Capture(
            np.where(half, frames, np.nan), found.changed(frames=as_cut, optics={"calibrated": False}), capture.name
        )
        for half in (first, ~first)
    ]
    solved = solve(halves, "none", calibrate=False, upsample=result.upsample, device=result.run.device)
    cycles, correlation = ring_correlation(solved[0].field, solved[1].field)
    per_um = cycles * result.upsample / found.microscope[0].sample_pixel_um
    limit = 1 / Geometry.of(found).resolution_um
    agreed = min([limit, *per_um[1:][correlation[1:] < THRESHOLD][:1]])
    return {
        "resolution_um": float(1 / agreed),
        "frc": {"cycles_per_um": per_um.round(5).tolist(), "correlation": correlation.round(4).tolist()},
    }
