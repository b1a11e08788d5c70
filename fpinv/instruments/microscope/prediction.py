"""The frames that a result implies."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.calibration import Channel
from fpinv.devices import CPU
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.estimator.estimate import FINE
from fpinv.instruments.microscope.tiling.stitching import blended
from fpinv.instruments.microscope.tiling.tiles import layout_for, tile_margin
from fpinv.instruments.radiometry import exposures
from fpinv.physics.leds import Edge, Grids, MicroscopeModel
from fpinv.physics.misfit import cosines
from fpinv.physics.optics import extend_into_margin
from fpinv.problem import channels_first
from fpinv.result import Fit


def predict(channel: Channel, fit: Fit, field: Tensor, upsample: int) -> Tensor:
    """Stored intensities (frames, rows, columns) of a field (rows, columns)."""
    size = (field.shape[0] // upsample, field.shape[1] // upsample)
    model = replace(MicroscopeModel.of(channel.setup, CPU), edge=Edge(fit.edge))
    if fit.surround is None:
        signal = _tiled(field, FieldMap(model, size), upsample, fit)
    else:
        grid = (fit.surround.shape[0] // upsample, fit.surround.shape[1] // upsample)
        model = replace(model, sines=torch.from_numpy(fit.sines)[None])
        signal = _intensities(model, Grids(size, grid, fit.surround.shape), channels_first(fit.surround), fit)
    times = exposures(channel.setup) if fit.exposures is None else torch.from_numpy(fit.exposures)
    light = torch.from_numpy(fit.background).view(len(signal), -1)
    if light.shape[1] > 1:
        light = light @ torch.kron(*(cosines(length, round(light.shape[1] ** 0.5), CPU) for length in size))
    return signal.flatten(1).mul_(times[:, None]).add_(light).view_as(signal)


def _intensities(model: MicroscopeModel, grids: Grids, field: Tensor, fit: Fit) -> Tensor:
    """(frames, rows, columns), of a field (1, 1, *grids.shape) as it is lit."""
    optics = model.optics(model.grids(grids.frame, grids.grid, grids.shape, FINE), model.windows(grid=grids.grid))
    return optics.aberrated(None if fit.aberration is None else channels_first(fit.aberration)).intensities(field)[0, 0]


def _tiled(field: Tensor, field_map: FieldMap, upsample: int, fit: Fit) -> Tensor:
    layout, phases = layout_for(field_map.size, None), None
    rows, columns = (length + tile_margin(layout.tile) for length in layout.tile)
    grids = Grids(layout.tile, (rows, columns), (rows * upsample, columns * upsample))
    if fit.tile_pupils is not None:
        pupils = torch.from_numpy(fit.tile_pupils).movedim(2, 0)[None]
        phases = interpolate(pupils, [len(starts) for starts in layout.starts], mode="area")[0].flatten(1).T

    def frames(index: int) -> Tensor:
        local = field_map.at([layout.regions()[index]])
        if phases is not None:
            local = replace(local, phase=phases[index].where(~phases[index].isnan(), local.phase))
        part = extend_into_margin(field[layout.scaled(upsample).regions()[index]][None, None], grids.shape)
        return _intensities(local, grids, part * torch.exp(1j * local.wavefront(grids)), fit)

    return torch.cat(list(blended(layout, frames)), 1)
