"""Where finished tiles wait to be stitched, and how processes share them out."""

import contextlib
import json
import os
import zlib
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from fpinv.files import replacing
from fpinv.instruments.microscope.plan import Plan

Tile = dict[str, Tensor]


class TileStore:
    """Finished tiles: in memory or, given a folder, in files named by what they were made from."""

    def __init__(self, plan: Plan, count: int) -> None:
        job = plan.search.job
        self.folder = Path(job.options.work_folder) if job.options.work_folder else None
        self.held: dict[int, Tile] = {}
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            # Through the calibration, each tile depends on all the frames.
            recipe = zlib.crc32(
                json.dumps([job.fingerprint(), plan.upsample]).encode(), plan.cleaner.capture.checksum()
            )
            self.files = [self.folder / f"{index}-{recipe:08x}.safetensors" for index in range(count)]

    def __contains__(self, index: int) -> bool:
        """A file that is cut short or damaged does not count."""
        if self.folder:
            with contextlib.suppress(OSError, SafetensorError), safe_open(self.files[index], "pt"):
                return True
        return index in self.held

    def __getitem__(self, index: int) -> Tile:
        return self.held[index] if index in self.held else load(self.files[index].read_bytes())

    def __setitem__(self, index: int, tile: Tile) -> None:
        if self.folder:
            with replacing(self.files[index]) as scratch:
                scratch.write_bytes(save({name: value.cpu().clone().contiguous() for name, value in tile.items()}))
        else:
            self.held[index] = tile

    def claim(self, index: int) -> bool:
        """Whether this process is the first to ask for the tile, since the claims were last dropped."""
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.files[index].with_suffix(".claim"), os.O_CREAT | os.O_EXCL))
            return True
        return False

    def drop_claims(self) -> None:
        for file in self.files:
            file.with_suffix(".claim").unlink(missing_ok=True)
