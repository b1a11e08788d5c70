"""Writing that loses nothing: all files or none, one writer at a time, and never over an input or a user's file."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fpinv.errors import InputError
from fpinv.files.record import FILE_NAME as RECORD_FILE
from fpinv.files.record import Origin, Record

SCRATCH_PREFIX = ".writing-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` once the block has finished.
    For files that no user would name, such as a cache's."""
    scratch = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def written_together(
    folder: Path, replaces: Collection[str] = (), inputs: Collection[Path] = (), origin: Origin | None = None
) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` once the block has finished, unless one of them would
    replace a user's file or one of `inputs`. fpinv's own files in `replaces` that were not written anew are removed.
    """
    with _locked(folder / ".fpinv-writing.lock", wait=True):
        for abandoned in folder.glob(f"{SCRATCH_PREFIX}*"):  # by a process that was killed
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as name:
            scratch = Path(name)
            yield scratch
            record, written = Record(folder), sorted(scratch.iterdir())
            names = {file.name for file in written}
            _refuse_obstacles(record, names, inputs)
            stale = [name for name in set(replaces) - names if not record.obstacle(name, inputs)]
            (scratch / RECORD_FILE).write_text(record.text_with(written, origin), "utf-8")
            (old := scratch / ".replaced").mkdir()
            for file in (scratch / RECORD_FILE, *written):
                if file.is_dir():  # no folder can take another's place in one move
                    _move_away(folder / file.name, old)
                file.replace(folder / file.name)
            for name in stale:
                _move_away(folder / name, old)


def _move_away(path: Path, folder: Path) -> None:
    with suppress(FileNotFoundError):
        path.rename(folder / path.name)


def printable(name: str | Path) -> str:
    """A file's name may hold bytes that are not UTF-8, which no figure or text file can take."""
    return os.fsencode(name).decode(errors="replace")


def paths_among(*arguments: object) -> tuple[Path, ...]:
    """The `inputs` among arguments that may each be a file, an array or None."""
    return tuple(Path(each) for each in arguments if isinstance(each, str | Path))


def check_writable(folder: Path, names: Iterable[str], inputs: Collection[Path] = ()) -> None:
    """Refuse before any work what `written_together` would refuse after it."""
    check_access(folder)
    _refuse_obstacles(Record(folder), names, inputs)


def check_access(folder: Path) -> None:
    existing = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{folder}: cannot be written, as {existing} is a file or is read-only; choose another folder")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs from working towards `folder`. The claim ends with the process, however that ends."""
    with _locked(folder / ".fpinv-running.lock", wait=False):
        yield


def _refuse_obstacles(record: Record, names: Iterable[str], inputs: Collection[Path]) -> None:
    for name in sorted(names):
        if reason := record.obstacle(name, inputs):
            raise InputError(f"{record.folder / name}: {reason}, so it is kept; move it, or choose another folder")


@contextmanager
def _locked(file: Path, wait: bool) -> Iterator[None]:
    """Neither the lock's file stays behind, nor a folder that was made only for it."""
    from filelock import FileLock, Timeout  # slow to import

    check_access(file.parent)
    made = [place for place in file.parents if not place.exists()]
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(file).acquire(blocking=wait)
    except Timeout as error:
        raise InputError(f"{file.parent}: another run is using it; wait, or choose another folder") from error
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows removes it on release
                    file.unlink()
    finally:
        for place in made:
            with suppress(OSError):
                place.rmdir()
