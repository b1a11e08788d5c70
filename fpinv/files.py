"""Writing that leaves nothing half-written."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` once the block has finished."""
    scratch = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def written_together(folder: Path, replaces: Collection[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` once the block has finished. Files named in
    `replaces` that were not written anew are then removed."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
        yield Path(scratch)
        written = {file.replace(folder / file.name).name for file in list(Path(scratch).iterdir())}
    for name in set(replaces) - written:
        (folder / name).unlink(missing_ok=True)
