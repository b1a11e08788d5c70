"""The LED-array microscope."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpinv.calibration import Calibration, Channel
from fpinv.capture import MIN_SIDE, Capture
from fpinv.devices import CPU, alike
from fpinv.errors import InputError
from fpinv.instruments.inspection import Inspection
from fpinv.instruments.microscope.geometry import Geometry, faults
from fpinv.instruments.microscope.inspection import inspect
from fpinv.instruments.microscope.reconstruction import Plan, solve_whole
from fpinv.instruments.microscope.tiling.tiles import needs_tiles, predict_tiled, solve_tiled
from fpinv.instruments.radiometry import exposures
from fpinv.io.images import LUMA
from fpinv.job import Job
from fpinv.physics.leds import Grids, MicroscopeModel, Rim
from fpinv.physics.optics import Optics, Size
from fpinv.problem import channels_first
from fpinv.result import Fit, Result, StopReason
from fpinv.setup import Setup


class Microscope:
    complex_object = True

    def reconstruct(self, captures: Sequence[Capture], job: Job) -> list[Result]:
        """Each wavelength of each capture is calibrated alone; those that then have one shape are solved together."""
        plans, owners = [], []
        for index, capture in enumerate(captures):
            upsample = job.options.upsample or Geometry.of(capture.setup).upsample
            for setup in capture.setup.by_wavelength():
                part = replace(capture, setup=setup, truth=None)
                plans.append(Plan.of(part, job, upsample, needs_tiles(capture, job.options)))
                owners.append(index)
        parts = {index: solve_tiled(plan, job) for index, plan in enumerate(plans) if not plan.whole}
        for group in alike((plan.upsample, plan.whole.kind()) if plan.whole else None for plan in plans):
            if plans[group[0]].whole:
                parts.update(zip(group, solve_whole([plans[index] for index in group], job), strict=True))
        return [
            _in_colour([parts[part] for part, owner in enumerate(owners) if owner == index], capture.setup)
            for index, capture in enumerate(captures)
        ]

    def optics(self, setup: Setup, size: Size, upsample: int | None, device: torch.device) -> list[Optics]:
        upsample = upsample or Geometry.of(setup).upsample
        grids = Grids(size, size, (size[0] * upsample, size[1] * upsample))
        return [
            replace(MicroscopeModel.of(each, device), rim=Rim.SHARP).optics(grids) for each in setup.by_wavelength()
        ]

    def stage(
        self, image: np.ndarray, phase: np.ndarray | None, setup: Setup, upsample: int | None
    ) -> tuple[np.ndarray, Size]:
        """The field is cropped to a whole number of the frames' pixels."""
        colours, planes = len(setup.microscope[0].wavelengths_um), [image] if phase is None else [image, phase]
        if planes[0].shape[:2] != planes[-1].shape[:2]:
            raise InputError(f"the amplitude is {planes[0].shape[:2]} and the phase {planes[1].shape[:2]}; crop one")
        planes = [np.atleast_3d(plane @ LUMA if plane.ndim == 3 and colours == 1 else plane) for plane in planes]
        field = planes[0] * (np.exp(2j * np.pi * planes[1]) if planes[1:] else 1)
        if found := faults(setup, image.shape[:2]):
            raise InputError(found[0])
        upsample = upsample or Geometry.of(setup).upsample
        size = (image.shape[0] // upsample, image.shape[1] // upsample)
        if min(size) < MIN_SIDE:
            raise InputError(f"too small to be shrunk {upsample} times; give {MIN_SIDE * upsample} pixels a side")
        shape = (size[0] * upsample, size[1] * upsample)
        field = np.broadcast_to(field[: shape[0], : shape[1]], (*shape, colours)).astype(np.complex64)
        return field[..., 0] if colours == 1 else field, size

    def predict(self, result: Result) -> Tensor:
        parts = zip(result.calibration.channels, result.fits, channels_first(result.field)[0], strict=True)
        return torch.stack([_predict(*part, result.upsample) for part in parts])

    def inspect(self, capture: Capture) -> Inspection:
        return inspect(capture)


def _in_colour(parts: list[Result], stated: Setup) -> Result:
    calibration = Calibration(stated, tuple(part.calibration.channels[0] for part in parts))
    if len(parts) == 1:
        return replace(parts[0], calibration=calibration)
    return replace(
        parts[1],
        stored_field=np.stack([part.field for part in parts], 2),
        calibration=calibration,
        centre_frame=np.stack([part.centre_frame for part in parts], 2),
        stop_reason=StopReason.worst([part.stop_reason for part in parts]),
        residual=max(part.residual for part in parts),
        fits=tuple(part.fits[0] for part in parts),
    )


def _predict(channel: Channel, fit: Fit, field: Tensor, upsample: int) -> Tensor:
    """Intensities (frames, rows, columns) of a field (rows, columns)."""
    microscope = replace(MicroscopeModel.of(channel.setup, CPU), rim=Rim(fit.rim))
    if fit.surround is None:
        radius_mm = channel.setup.microscope[1].wavefront_radius_mm
        pupils = None if fit.tile_pupils is None else torch.from_numpy(fit.tile_pupils)
        signal = predict_tiled(field, microscope, 1e-3 / radius_mm if radius_mm else 0.0, upsample, pupils)
    else:
        frame, grid = ((shape[0] // upsample, shape[1] // upsample) for shape in (field.shape, fit.surround.shape))
        microscope = replace(microscope, sines=torch.from_numpy(fit.sines)[None])
        optics = microscope.optics(Grids(frame, grid, fit.surround.shape))
        optics = optics.aberrated(None if fit.aberration is None else channels_first(fit.aberration))
        signal = optics.intensities(channels_first(fit.surround))[0, 0]
    return signal * exposures(channel.setup)[:, None, None] + torch.from_numpy(fit.background)[:, None, None]
