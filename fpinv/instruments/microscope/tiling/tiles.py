"""A wide field, tile by tile: each with its own angles and pupil, in batches, resumable, over several processes."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.capture import Capture
from fpinv.devices import rank_and_world, threads_shared_by
from fpinv.errors import InputError
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.search import with_own_pupils
from fpinv.instruments.microscope.levelling import Wavefront, find_wavefront, thumbnail
from fpinv.instruments.microscope.reconstruction import Plan, Solved
from fpinv.instruments.microscope.scene import INNER, Scene
from fpinv.instruments.microscope.tiling.stitching import Layout, blended, match_phases
from fpinv.instruments.microscope.tiling.store import Tile, TileStore
from fpinv.io.stacks import gather_rows
from fpinv.job import Job
from fpinv.options import Options
from fpinv.physics.leds import Grids, MicroscopeModel
from fpinv.physics.optics import extend_into_margin
from fpinv.result import Result, StopReason

WHOLE_UP_TO_PX = 500
TILE_PX, OVERLAP_PX = 320, 56
MARGIN_PX = (28, 48)  # the least and the most: a tile takes what the grid of GRID_PX leaves
GRID_PX = 336
BYTES_PER_PIXEL = 80  # of GPU memory, for each of a tile's measured pixels
MAX_WORKERS = 2  # tiles solved side by side on a CPU; each takes about 1 GB
THUMBNAIL_PX = 32  # of each tile


def needs_tiles(capture: Capture, options: Options) -> bool:
    return max(capture.size) > (options.tile or WHOLE_UP_TO_PX)


def layout_for(size: tuple[int, int], side: int | None) -> Layout:
    return Layout.of(size, side or TILE_PX, min(OVERLAP_PX, (side or TILE_PX) // 3))


def _margin(tile: Sequence[int]) -> int:
    return min(MARGIN_PX[1], max(MARGIN_PX[0], GRID_PX - max(tile)))


def solve_tiled(plan: Plan, job: Job) -> Result:
    """Under `torchrun`, the processes share the tiles through the work folder, and each returns the whole."""
    options, (rank, world) = job.options, rank_and_world() if job.options.shared else (0, 1)
    if options.init is not None:
        raise InputError("a tiled solve takes no initial image; leave out --init, or crop the frames")
    if world > 1 and not options.work_folder:
        raise InputError("several processes need a work_folder that all of them can reach")
    layout = layout_for(plan.cleaner.capture.size, options.tile)
    store = TileStore(plan, job, layout)
    mine = [index for index in range(rank, len(layout.regions()), world) if index not in store]
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(lambda: None)
        for index, tile in _solved_tiles(plan, layout, mine, job):
            writing.result()  # a full disk stops the run now, not at its end
            writing = writer.submit(store.__setitem__, index, tile)
        writing.result()
    if world > 1:
        dist.barrier()
    result = _stitched(plan, layout, store)
    if world > 1:
        dist.barrier()  # only now may the caller clear the work folder
    return result


def _batch_size(pixels: int, device: torch.device) -> int:
    """Of tiles whose frames have so many `pixels`: on a GPU, as many as there is room for."""
    return max(1, torch.cuda.mem_get_info(device)[0] // (BYTES_PER_PIXEL * pixels)) if device.type == "cuda" else 1


def _solved_tiles(plan: Plan, layout: Layout, indices: list[int], job: Job) -> Iterator[tuple[int, Tile]]:
    """A CPU's cores do better with a tile each than with one between them, unless a network is to be run.
    The next tiles are read while these are solved."""
    device, regions = plan.stated.sines.device, layout.regions()
    count = _batch_size(
        len(plan.stated.lit) * math.prod(length + _margin(layout.tile) for length in layout.tile), device
    )
    workers = min(MAX_WORKERS, torch.get_num_threads()) if device.type == "cpu" and job.method.needs.light else 1
    batches = [part.tolist() for part in np.array_split(indices, math.ceil(len(indices) / count))] if indices else []

    def read(batch: list[int]) -> Scene:
        chosen = [regions[index] for index in batch]
        scene = plan.cleaner.scene(chosen, plan.field_map.at(chosen))
        background = plan.calibration.background.expand_as(scene.background)
        for item in scene.amplitudes[:, scene.frames(INNER)].isnan().flatten(1).all(1).nonzero()[:, 0]:
            scene.amplitudes[item] = background[item, :, None, None].sqrt()  # an unmeasured tile comes out black
        return replace(scene, background=background, curvature=plan.field_map.curvature)

    def solve(scene: Future[Scene]) -> list[Tile]:
        return _tiles_of(scene.result(), plan, job)

    with threads_shared_by(workers), ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(workers) as others:
        ahead = [reader.submit(read, batch) for batch in batches[:workers]]
        for first in range(0, len(batches), workers):
            scenes, ahead = ahead, [reader.submit(read, batch) for batch in batches[first + workers :][:workers]]
            job.monitor.part = (first, len(batches))
            beside = [others.submit(solve, scene) for scene in scenes[1:]]
            solved = [solve(scenes[0]), *(each.result() for each in beside)]
            for batch, tiles in zip(batches[first:], solved, strict=False):
                yield from zip(batch, tiles, strict=False)
            if job.monitor.interrupted:
                break
    job.monitor.part = (0, 1)


@torch.no_grad()
def _tiles_of(scene: Scene, plan: Plan, job: Job) -> list[Tile]:
    """A batch's tiles, without the light's curvature; none if the solve was interrupted."""
    microscope = with_own_pupils(scene, job.monitor) if plan.calibration.changed else scene.microscope
    scene = scene.under(microscope, _margin(scene.amplitudes.shape[2:]))
    solved = plan.solve(scene, job, torch.full_like(microscope.na, plan.cleaner.bright))
    if job.monitor.interrupted:
        return []
    if StopReason.DIVERGED in solved.reasons:
        raise InputError(f"{plan.cleaner.capture.name}: {job.name} diverged on a tile; check the prior")
    scale = (microscope.pixel_um / plan.upsample, microscope.wavelength_um)
    fields = scene.grids(scene.frames(), plan.upsample).seen(solved.fields) * math.sqrt(plan.cleaner.bright)
    return [
        {name: getattr(solved, name)[item] for name in ("variances", "noise", "trust", "losses")}
        | {"field": torch.view_as_real(field), "pupil_phase": microscope.phase[item]}
        for item, field in enumerate(Wavefront(curvature=scene.curvature).removed_from(fields, *scale))
    ]


def _stitched(plan: Plan, layout: Layout, store: TileStore) -> Result:
    regions, fine, microscope = layout.regions(), layout.scaled(plan.upsample), plan.stated
    device = torch.device("cpu") if store.folder else microscope.sines.device
    done = [index for index in range(len(regions)) if index in store]
    centre = torch.from_numpy(plan.cleaner.centre_frame())

    @lru_cache(len(layout.starts[1]) + 2)
    def tile(index: int) -> Tensor:
        if index in done:
            return torch.view_as_complex(store[index]["field"])
        return interpolate(centre[regions[index]][None, None], fine.tile, mode="bilinear")[0, 0].to(
            device, torch.complex64
        )

    phases, pixel_um = match_phases(fine, tile), microscope.pixel_um / plan.upsample
    # Over a whole sensor, the light's curvature cannot be known well enough to leave a bowl to the specimen.
    shrink = max(1, min(fine.tile) // THUMBNAIL_PX)
    small = torch.cat(
        [
            thumbnail(strip, (max(1, len(strip) // shrink), fine.size[1] // shrink))
            for strip in blended(fine, tile, phases)
        ]
    )
    small = thumbnail(small, (fine.size[0] // shrink, fine.size[1] // shrink))
    wavefront = find_wavefront(small, pixel_um * shrink, microscope.wavelength_um, curved=True, side=max(small.shape))
    turn = wavefront.removed_from(small, pixel_um * shrink, microscope.wavelength_um).mean().sgn().conj()

    def strips() -> Iterator[np.ndarray]:
        top = 0
        for strip in blended(fine, tile, phases):
            shift = top + (len(strip) - fine.size[0]) / 2
            yield (wavefront.removed_from(strip, pixel_um, microscope.wavelength_um, shift) * turn).cpu().numpy()
            top += len(strip)

    field = gather_rows(fine.size, strips(), store.folder)
    records = [{name: value.cpu() for name, value in store[index].items() if name != "field"} for index in done]
    blank = torch.full((len(microscope.lit),), torch.nan)
    records = records or [{"variances": blank, "noise": torch.zeros(()), "trust": blank, "losses": torch.zeros(0)}]
    variances, noise, trust = (
        torch.stack([record[name] for record in records]).nanmean(0)[None] for name in ("variances", "noise", "trust")
    )
    losses = max((record["losses"] for record in records), key=len)
    reason = StopReason.MAX_STEPS if len(done) == len(regions) else StopReason.INTERRUPTED
    result = plan.result(
        field,
        None,
        Wavefront(curvature=plan.field_map.curvature),
        Solved(torch.empty(0), variances, noise, trust, [losses], [reason]),
        0,
    )
    pupils = torch.full((len(regions), microscope.phase.shape[1]), torch.nan)
    for index, record in zip(done, records, strict=False):
        pupils[index] = record["pupil_phase"]
    fit = replace(result.fits[0], tile_pupils=pupils.view(*map(len, layout.starts), -1).numpy())
    return replace(result, tiles=(len(done), len(regions)), fits=(fit,))


def predict_tiled(
    field: Tensor, microscope: MicroscopeModel, curvature: float, upsample: int, pupils: Tensor | None
) -> Tensor:
    """The intensities (frames, rows, columns) of a levelled field (rows, columns), lit with that curvature.
    `pupils` (down, across, modes) holds the phases of pupils that are spread evenly over the field."""
    size = (field.shape[0] // upsample, field.shape[1] // upsample)
    layout, field_map = layout_for(size, None), FieldMap(microscope, size, curvature)
    grid = (layout.tile[0] + _margin(layout.tile), layout.tile[1] + _margin(layout.tile))
    grids = Grids(layout.tile, grid, (grid[0] * upsample, grid[1] * upsample))

    counts = [len(starts) for starts in layout.starts]
    phases = None if pupils is None else interpolate(pupils.movedim(2, 0)[None], counts, mode="area")[0].flatten(1).T

    def lit(part: Tensor) -> Tensor:
        return Wavefront(curvature=-curvature).removed_from(
            part, microscope.pixel_um / upsample, microscope.wavelength_um
        )

    def frames(index: int) -> Tensor:
        part = extend_into_margin(field[layout.scaled(upsample).regions()[index]][None, None], grids.shape, lit)
        local = field_map.at([layout.regions()[index]])
        if phases is not None:
            local = replace(local, phase=phases[index].where(~phases[index].isnan(), local.phase))
        return local.intensities(part, grids)[0, 0]

    return torch.cat(list(blended(layout, frames)), 1)
