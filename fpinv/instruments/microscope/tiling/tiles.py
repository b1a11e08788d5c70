"""A wide field, tile by tile: each with its own angles and pupil, in batches, resumable, over several processes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import torch

from fpinv.capture import Capture
from fpinv.devices import from_first_process, gathered, rank_and_world, threads_shared_by
from fpinv.errors import InputError
from fpinv.instruments.microscope.calibration.choice import even_light
from fpinv.instruments.microscope.calibration.search import fit_specimen
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT, PUPIL, hardly_shows_focus
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.solving import solve
from fpinv.instruments.microscope.tiling.joining import joined, tile_of
from fpinv.instruments.microscope.tiling.stitching import Layout
from fpinv.instruments.microscope.tiling.store import Tile, TileStore
from fpinv.options import Options
from fpinv.physics.leds import MicroscopeModel
from fpinv.result import Result, StopReason

WHOLE_UP_TO_PX = 500
TILE_PX, OVERLAP_PX = 320, 40
MARGIN_PX = (28, 48)  # the least and the most: a tile takes what the grid of GRID_PX leaves
GRID_PX = 320
BYTES_PER_PIXEL = 80  # of GPU memory, for each of a tile's pixels under each LED
MAX_WORKERS = 2  # tiles solved side by side on a CPU; each takes about 1 GB


def needs_tiles(capture: Capture, options: Options) -> bool:
    return max(capture.size) > (options.tile or WHOLE_UP_TO_PX)


def layout_for(size: tuple[int, int], side: int | None) -> Layout:
    return Layout.of(size, side or TILE_PX, min(OVERLAP_PX, (side or TILE_PX) // 3))


def tile_margin(tile: Sequence[int]) -> int:
    return min(MARGIN_PX[1], max(MARGIN_PX[0], GRID_PX - max(tile)))


def solve_tiled(plan: Plan) -> Result:
    """Under `torchrun`, each process takes the next free tile through the work folder, and each returns the whole."""
    options = plan.search.job.options
    shared = options.shared and rank_and_world()[1] > 1
    if options.init is not None:
        raise InputError("a tiled solve takes no initial image; leave out --init, or crop the frames")
    if shared and not options.work_folder:
        raise InputError("several processes need a work_folder that all of them can reach")
    layout = layout_for(plan.cleaner.capture.size, options.tile)
    store = TileStore(plan, len(layout.regions()))
    if shared:
        from_first_process(store.drop_claims)
    free = (
        index for index in range(len(layout.regions())) if index not in store and (not shared or store.claim(index))
    )
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(lambda: None)
        for index, tile in _solved_tiles(plan, layout, free):
            writing.result()  # a full disk stops the run now, not at its end
            writing = writer.submit(store.__setitem__, index, tile)
        writing.result()
    if shared:
        gathered(None)
    result = joined(plan, layout, store)
    if shared:
        from_first_process(store.drop_claims)  # all have come here, so the caller may now clear the work folder
    return result


def _batch_size(pixels: int, device: torch.device) -> int:
    """Of tiles whose windows have so many `pixels`: on a GPU, as many as there is room for."""
    return max(1, torch.cuda.mem_get_info(device)[0] // (BYTES_PER_PIXEL * pixels)) if device.type == "cuda" else 1


def _solved_tiles(plan: Plan, layout: Layout, free: Iterator[int]) -> Iterator[tuple[int, Tile]]:
    """A CPU's cores do better with a tile each than with one between them, unless a network is to be run.
    The next tiles are read while these are solved."""
    job, regions, leds = plan.search.job, layout.regions(), plan.field_map.microscope.sines.shape[1]
    count = _batch_size(leds * math.prod(length + tile_margin(layout.tile) for length in layout.tile), job.device)
    workers = min(MAX_WORKERS, torch.get_num_threads()) if job.device.type == "cpu" and job.method.needs.light else 1
    batches = iter(lambda: list(itertools.islice(free, count)), [])

    def solve_batch(batch: list[int], scene: Future[Scene]) -> list[Tile]:
        return _tiles_of(scene.result(), plan.field_map.at([regions[index] for index in batch]), plan)

    with threads_shared_by(workers), ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(workers) as others:

        def read_ahead() -> list[tuple[list[int], Future[Scene]]]:
            chosen = list(itertools.islice(batches, workers))
            return [
                (batch, reader.submit(plan.cleaner.scene, [regions[index] for index in batch], job.device))
                for batch in chosen
            ]

        ahead = read_ahead()
        while ahead and not job.monitor.interrupted:
            now, ahead = ahead, read_ahead()
            job.monitor.part = (now[0][0][0], len(regions))
            beside = [others.submit(solve_batch, *each) for each in now[1:]]
            solved = [solve_batch(*now[0]), *(each.result() for each in beside)]
            for (batch, _), tiles in zip(now, solved, strict=True):
                yield from zip(batch, tiles, strict=False)
    job.monitor.part = (0, 1)


@torch.no_grad()
def _tiles_of(scene: Scene, model: MicroscopeModel, plan: Plan) -> list[Tile]:
    """A batch's tiles; none if the solve was interrupted."""
    job, count, scene = plan.search.job, len(model.na), scene.black_where_unmeasured(plan.found.estimate.scene.in_use)
    if job.method.needs.calibrated:
        free = (*LIGHT, *PUPIL) if plan.found.changed and not hardly_shows_focus(model, scene) else LIGHT
        light = even_light(plan.found.estimate, count)
        estimate = fit_specimen(scene, model, free, plan.schedule, job.monitor, light, tile_margin(scene.size))
    else:
        estimate = Estimate.first(replace(scene, periodic=True), model, 0)
    solved = solve(estimate, None, job, plan.schedule, plan.upsample, torch.full_like(model.na, plan.cleaner.bright))
    if job.monitor.interrupted:
        return []
    if StopReason.DIVERGED in solved.reasons:
        raise InputError(f"{plan.cleaner.capture.name}: {job.name} diverged on a tile; check the prior")
    return [tile_of(solved, item, estimate.model.phase[item]) for item in range(count)]
