"""A wide field, tile by tile: each with its own angles and pupil, in batches, resumable, over several processes."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import interpolate

from fpinv.capture import Capture
from fpinv.devices import rank_and_world
from fpinv.errors import InputError
from fpinv.io.stacks import gather_rows
from fpinv.methods import Solver
from fpinv.microscope.field_map import FieldMap
from fpinv.microscope.levelling import Wavefront, find_wavefront, thumbnail
from fpinv.microscope.reconstruction import Plan, Solved
from fpinv.microscope.scene import Scene
from fpinv.microscope.stitching import Layout, blended, match_phases
from fpinv.microscope.tile_store import TileStore
from fpinv.options import Options
from fpinv.physics.leds import Grids, Microscope
from fpinv.physics.optics import surrounded
from fpinv.result import Result
from fpinv.solvers.driver import Monitor, StopReason

WHOLE_UP_TO_PX = 500
TILE_PX, OVERLAP_PX = 256, 32
MARGIN_PX = 32
BYTES_PER_PIXEL = 80  # of GPU memory, for each of a tile's measured pixels
THUMBNAIL_PX = 32  # of each tile


def needs_tiles(capture: Capture, options: Options) -> bool:
    return max(capture.size) > (options.tile or WHOLE_UP_TO_PX)


def layout_for(size: tuple[int, int], side: int | None) -> Layout:
    return Layout.of(size, side or TILE_PX, min(OVERLAP_PX, (side or TILE_PX) // 3))


def solve_tiled(plan: Plan, solver: Solver, monitor: Monitor) -> Result:
    """Under `torchrun`, the processes share the tiles through the work folder, and each returns the whole."""
    options, (rank, world) = solver.options, rank_and_world() if solver.options.shared else (0, 1)
    if options.init is not None:
        raise InputError("a tiled solve takes no initial image; leave out --init, or crop the frames")
    if world > 1 and not options.work_folder:
        raise InputError("several processes need a work_folder that all of them can reach")
    layout = layout_for(plan.cleaner.capture.size, options.tile)
    store = TileStore(plan, solver, layout)
    mine = [index for index in range(rank, len(layout.regions()), world) if index not in store]
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(lambda: None)
        for index, tile in _solved_tiles(plan, layout, mine, solver, monitor):
            writing.result()  # a full disk stops the run now, not at its end
            writing = writer.submit(store.__setitem__, index, tile)
        writing.result()
    if world > 1:
        dist.barrier()
    result = _stitched(plan, layout, store)
    if world > 1:
        dist.barrier()  # only now may the caller clear the work folder
    return result


def _solved_tiles(
    plan: Plan, layout: Layout, indices: list[int], solver: Solver, monitor: Monitor
) -> Iterator[tuple[int, dict[str, Tensor]]]:
    """The next batch is read while this one is solved."""
    device, regions, microscope = plan.stated.sines.device, layout.regions(), plan.stated
    count = 1
    if device.type == "cuda":
        pixels = len(microscope.lit) * math.prod(length + MARGIN_PX for length in layout.tile)
        count = max(1, torch.cuda.mem_get_info(device)[0] // (BYTES_PER_PIXEL * pixels))
    batches = [part.tolist() for part in np.array_split(indices, math.ceil(len(indices) / count))] if indices else []

    def read(batch: list[int]) -> Scene:
        chosen = [regions[index] for index in batch]
        scene = plan.cleaner.scene(chosen, plan.field_map.at(chosen))
        scene = replace(
            scene,
            background=plan.calibration.background.expand_as(scene.background),
            curvature=plan.field_map.curvature,
        )
        return scene.under(scene.microscope, MARGIN_PX)

    with ThreadPoolExecutor(1) as reader:
        ahead = [reader.submit(read, batch) for batch in batches[:1]]
        for number, batch in enumerate(batches):
            scene = ahead.pop().result()
            ahead += [reader.submit(read, batch) for batch in batches[number + 1 : number + 2]]
            monitor.part = (number, len(batches))
            solved = plan.solve(scene, solver, monitor, scene.weights.new_full((len(batch),), plan.cleaner.bright))
            if monitor.interrupted:
                break
            rows, columns = layout.scaled(plan.upsample).tile
            pixel_um = microscope.pixel_um / plan.upsample
            fields = Wavefront(curvature=scene.curvature).removed_from(
                solved.fields[:, :rows, :columns], pixel_um, microscope.wavelength_um
            )
            for item, index in enumerate(batch):
                if solved.reasons[item] == StopReason.DIVERGED:
                    raise InputError(
                        f"{plan.cleaner.capture.name}: {solver.name} diverged on tile {index}; check the prior"
                    )
                plane = find_wavefront(fields[item], pixel_um, microscope.wavelength_um)
                field = plane.removed_from(fields[item], pixel_um, microscope.wavelength_um)
                record = {name: getattr(solved, name)[item] for name in ("variances", "noise", "trust", "losses")}
                yield index, record | {"field": torch.view_as_real(field * math.sqrt(plan.cleaner.bright))}
    monitor.part = (0, 1)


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
    return replace(result, summary=result.summary | {"tiles": len(regions), "tiles_finished": len(done)})


def predict_tiled(field: Tensor, microscope: Microscope, curvature: float, upsample: int) -> Tensor:
    """The intensities (frames, rows, columns) of a levelled field (rows, columns), lit with that curvature."""
    size = (field.shape[0] // upsample, field.shape[1] // upsample)
    layout, field_map = layout_for(size, None), FieldMap(microscope, size, curvature)
    grid = (layout.tile[0] + MARGIN_PX, layout.tile[1] + MARGIN_PX)
    grids = Grids(layout.tile, grid, (grid[0] * upsample, grid[1] * upsample))

    def lit(part: Tensor) -> Tensor:
        return Wavefront(curvature=-curvature).removed_from(
            part, microscope.pixel_um / upsample, microscope.wavelength_um
        )

    def frames(index: int) -> Tensor:
        part = surrounded(field[layout.scaled(upsample).regions()[index]][None, None], grids.shape, lit)
        return field_map.at([layout.regions()[index]]).intensities(part, grids)[0, 0]

    return torch.cat(list(blended(layout, frames)), 1)
