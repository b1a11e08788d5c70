"""Where finished tiles wait to be stitched."""

import json
import zlib
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from fpinv.files import replacing
from fpinv.instruments.microscope.reconstruction import Plan
from fpinv.instruments.microscope.tiling.stitching import Layout
from fpinv.job import Job

Tile = dict[str, Tensor]


class TileStore:
    """Finished tiles: in memory or, given a folder, in files named by what they were made from."""

    def __init__(self, plan: Plan, job: Job, layout: Layout) -> None:
        self.folder = Path(job.options.work_folder) if job.options.work_folder else None
        self.held: dict[int, Tile] = {}
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            capture = plan.cleaner.capture
            recipe = zlib.crc32(json.dumps([capture.setup.tables(), job.fingerprint(), plan.upsample]).encode())
            recipe = zlib.crc32(b"" if capture.dark is None else capture.dark.tobytes(), recipe)
            for region in layout.regions():  # through the calibration, each tile depends on all the frames
                recipe = zlib.crc32(capture.stored(region).tobytes(), recipe)
            self.files = [self.folder / f"{index}-{recipe:08x}.safetensors" for index in range(len(layout.regions()))]

    def __contains__(self, index: int) -> bool:
        return index in self.held or bool(self.folder and self.files[index].exists())

    def __getitem__(self, index: int) -> Tile:
        return self.held[index] if index in self.held else load(self.files[index].read_bytes())

    def __setitem__(self, index: int, tile: Tile) -> None:
        if self.folder:
            with replacing(self.files[index]) as scratch:
                scratch.write_bytes(save({name: value.cpu().contiguous() for name, value in tile.items()}))
        else:
            self.held[index] = tile
