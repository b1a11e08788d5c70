"""From finished tiles to one result."""

from dataclasses import astuple, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from fpinv.instruments.microscope.levelling import thumbnail
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.instruments.microscope.results import Finish, Record, result_of
from fpinv.instruments.microscope.solving import Solved
from fpinv.instruments.microscope.tiling.stitching import Layout, blended, match_phases
from fpinv.instruments.microscope.tiling.store import Tile, TileStore
from fpinv.io.stacks import Rows
from fpinv.result import Result, StopReason, worst

MAP = "map "


def tile_of(solved: Solved, item: int, pupil_phase: Tensor) -> Tile:
    """Of one item, whose pupil's phase (modes,) is as given."""
    record, seen = Record.of(solved, item), solved.grids.seen
    return {
        "planes": seen(solved.planes[item]),
        "pupil_phase": pupil_phase,
        "residuals": torch.stack(astuple(record.residuals)),
        "reason": torch.tensor(list(StopReason).index(record.reason)),
        **{name: getattr(record, name) for name in ("noise", "guessed", "trust", "losses")},
        **{MAP + name: seen(image[item]) for name, image in solved.maps.items()},
    }


def joined(plan: Plan, layout: Layout, store: TileStore) -> Result:
    """A tile that is not finished shows the centre frame."""
    regions, fine, model = layout.regions(), layout.scaled(plan.upsample), plan.field_map.microscope
    done, centre = (
        [index for index in range(len(regions)) if index in store],
        torch.from_numpy(plan.cleaner.centre_frame()),
    )
    names, records = [name for name in (store[done[0]] if done else ()) if name.startswith(MAP)], {}

    def images(index: int) -> Tensor:
        """(amplitude, phase and maps, rows, columns)."""
        if index not in done:
            amplitude = interpolate(
                centre[regions[index]][None, None] / plan.cleaner.bright**0.5, fine.tile, mode="bilinear"
            )[0]
            return torch.cat([amplitude, *[torch.zeros_like(amplitude)] * (1 + len(names))])
        tile = {name: value.cpu() for name, value in store[index].items()}
        records[index] = {name: value.clone() for name, value in tile.items() if name not in ("planes", *names)}
        return torch.cat([tile[name] for name in ("planes", *names)])

    # Each tile is read once here, and kept at a resolution that is ample for planes and smooth surfaces.
    small = [avg_pool2d(images(index)[:2], plan.upsample) for index in range(len(regions))]
    phases = match_phases(layout, small.__getitem__)
    finish = Finish.of(plan, model, thumbnail(torch.cat(list(blended(layout, small.__getitem__, phases)), 1)))
    del small
    outputs: dict[str, Rows] = {}
    top = 0
    for strip in blended(fine, images, phases):
        maps = {name.removeprefix(MAP): image for name, image in zip(names, strip[2:], strict=True)}
        for name, part in finish(strip[:2], maps, top).items():
            outputs.setdefault(name, Rows(store.folder)).append(part)
        top += strip.shape[1]
    record = _together(list(records.values()), len(done) == len(regions), len(model.patterns.lit))
    result = result_of(plan, model, finish.surface, {name: rows.stack() for name, rows in outputs.items()}, record)
    blank = torch.full_like(model.phase[0], torch.nan).cpu()
    pupils = torch.stack(
        [records[index]["pupil_phase"] if index in records else blank for index in range(len(regions))]
    )
    fit = replace(result.fits[0], tile_pupils=pupils.view(*map(len, layout.starts), -1).numpy())
    return replace(result, tiles=(len(done), len(regions)), fits=(fit,))


def _together(tiles: list[Tile], finished: bool, frames: int) -> Record:
    if not tiles:
        blank, zero = torch.full((1, frames), torch.nan), torch.zeros(())
        return Record(
            Residuals(*[blank] * len(fields(Residuals))), zero, zero, blank[0], torch.zeros(0), StopReason.INTERRUPTED
        )
    residuals, noise, guessed, trust = (
        torch.stack([tile[name] for tile in tiles]) for name in ("residuals", "noise", "guessed", "trust")
    )
    reasons = [list(StopReason)[int(tile["reason"])] for tile in tiles]
    return Record(
        replace(Residuals(*residuals.nanmean(0)), pairs=residuals[:, 3].nansum(0)),
        noise.nanmean(),
        guessed.nanquantile(0.25),  # a tile of bare glass has no detail but what is guessed
        trust.nanmean(0),
        max((tile["losses"] for tile in tiles), key=len),
        worst(reasons) if finished else StopReason.INTERRUPTED,
    )
