"""Where a run saves what it solves, where its unfinished work waits, and what became of each folder."""

import json
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field
from itertools import count
from pathlib import Path
from typing import TypeVar

from fpinv.errors import InputError
from fpinv.files import check_access
from fpinv.report.folder import holds_finished_result, summary_in
from fpinv.report.images import Outputs
from fpinv.result import Result

WORK_FOLDER, INTERRUPTED_FOLDER = ".tiles", "interrupted"

Claim = TypeVar("Claim")


@dataclass
class Tally:
    """What became of the captures. A series has a folder for each of its positions."""

    saved: list[Path] = field(default_factory=list)
    already_solved: list[Path] = field(default_factory=list)  # by an earlier call like this one
    failures: list[tuple[str, Exception]] = field(default_factory=list)  # with each capture's name
    overviews: list[Path] = field(default_factory=list)  # the contact sheets of series of positions
    interrupted: bool = False

    @property
    def judged_failed(self) -> list[Path]:
        """The folders, saved or already solved, whose verdict is "failed"."""
        return [folder for folder in self.saved + self.already_solved if summary_in(folder).get("verdict") == "failed"]


@dataclass(frozen=True)
class Saving:
    """What a run was told about its folders, and its account of them."""

    several: bool  # whether it has more than one capture or series
    overwrite: bool
    numbered: bool
    outputs: Outputs
    frc: bool
    inputs: Sequence[Path]  # beside each capture's own
    on_saved: Callable[[Result, Path], object] | None
    tally: Tally = field(default_factory=Tally)

    def recipe(self, work: str, *more: object) -> str:
        return work + digest(astuple(self.outputs), self.frc, *more)

    def claim(self, folder: Path, work: str, attempt: Callable[[Path], Claim]) -> Claim:
        """`attempt` on `folder` or, if folders are numbered, on the first of its name that does not refuse it."""
        if not self.numbered:
            return attempt(folder)
        check_access(folder.parent)
        candidate, numbers = folder, count(2)
        while True:
            waiting = candidate / WORK_FOLDER
            if self.overwrite or (waiting / work).exists() or not waiting.exists():
                with suppress(InputError):
                    return attempt(candidate)
            candidate = folder.with_name(f"{folder.name}-{next(numbers)}")

    def note_saved(self, result: Result, folder: Path) -> None:
        self.tally.saved.append(folder)
        if self.on_saved:
            self.on_saved(result, folder)

    def note_failure(self, name: str, error: Exception) -> None:
        # A traceback would keep each failed capture's frames in memory.
        self.tally.failures.append((name, InputError(str(error)) if self.several else error))

    @contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (InputError, PermissionError) as error:
            self.note_failure(name, error)


def folder_for(folder: Path, finished: bool) -> Path:
    """What is unfinished never takes the place of what is finished."""
    return folder / INTERRUPTED_FOLDER if not finished and holds_finished_result(folder) else folder


def tidy(work_folder: Path, keep: bool) -> None:
    """Remove it, unless it holds work to `keep`, and the folders round it that are then empty."""
    if not keep:
        shutil.rmtree(work_folder, ignore_errors=True)
    for folder in (work_folder, *work_folder.parents):
        with suppress(OSError):
            folder.rmdir()
        if folder.name == WORK_FOLDER:
            break


def digest(*values: object) -> str:
    return f"{zlib.crc32(json.dumps(values).encode()):08x}"
