"""`fpinv.solve_into`: solving into folders, on one process or on all that `torchrun` started."""

import json
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from fpinv.api import batches, check_truth, solve_batch
from fpinv.capture import Capture, bytes_of
from fpinv.devices import choose_device, from_first_process, gathered, process_group, rank_and_world
from fpinv.errors import InputError
from fpinv.files import check_access, check_writable, claimed, paths_among
from fpinv.instruments import instrument_of
from fpinv.instruments.microscope.tiling.tiles import needs_tiles
from fpinv.io.captures import load
from fpinv.io.setups import SetupLike
from fpinv.job import Job
from fpinv.options import Options
from fpinv.report.folder import file_names, holds_finished_result, recipe_in, refuse_result, save_result, summary_in
from fpinv.report.images import Outputs
from fpinv.result import Result, StopReason
from fpinv.solvers.driver import Callback, Monitor
from fpinv.tools.resolution import measure_resolution

WORK_FOLDER, INTERRUPTED_FOLDER = ".tiles", "interrupted"
# The captures that are open at once: each holds its frames, and a lock.
MAX_OPEN, MAX_OPEN_BYTES = 100, 2**31


@dataclass
class Tally:
    """What became of the captures."""

    saved: list[Path] = field(default_factory=list)
    already_solved: list[Path] = field(default_factory=list)  # by an earlier call like this one
    failures: list[tuple[str, Exception]] = field(default_factory=list)  # with each capture's name
    interrupted: bool = False

    @property
    def judged_failed(self) -> list[Path]:
        """The folders, saved or already solved, whose verdict is "failed"."""
        return [folder for folder in self.saved + self.already_solved if summary_in(folder).get("verdict") == "failed"]


def solve_into(
    captures: Sequence[Capture | str | Path],
    folders: Sequence[str | Path],
    *,
    setup: SetupLike | None = None,
    truth: Any = None,
    overwrite: bool = False,
    numbered: bool = False,
    unwrap: bool = False,
    refocus_um: Sequence[float] = (),
    optical_path: bool = False,
    zarr: bool = False,
    frc: bool = False,
    callback: Callback | None = None,
    on_saved: Callable[[Result, Path], object] | None = None,
    **options: Any,
) -> Tally:
    """Solve each capture, or each path with `setup` and `truth`, and save it in its folder. With `numbered`, a
    folder that is taken gives way to the first free one of `name-2`, `name-3`, ...

    The same call resumes an interrupted one. A capture that fails stops no other; only what fails them all alike is
    raised. Under `torchrun`, the processes share the captures or, if there is one, its tiles. `options` are those
    of `solve`.
    """
    run = _Run(
        replace(Options(**options), shared=len(captures) == 1),
        Monitor(callback),
        several=len(captures) > 1,
        overwrite=overwrite,
        numbered=numbered,
        outputs=Outputs(unwrap, [float(distance) for distance in refocus_um], optical_path, zarr),
        frc=frc,
        on_saved=on_saved,
    )
    pairs = list(zip(captures, map(Path, folders), strict=True))
    with process_group(choose_device(run.options.device)):
        rank, world = rank_and_world()
        waiting = iter(pairs[rank::world] if run.several else pairs)
        while not run.monitor.interrupted and run.solve_some(waiting, partial(load, setup=setup, truth=truth)):
            pass
        # torchrun kills every process when one fails, so none may leave while others have captures to solve.
        shares = gathered(run.tally.failures) if run.several else [run.tally.failures]
    errors = [error for share in shares for _, error in share]
    if len(errors) == len(pairs) and len(set(map(str, errors))) == 1:
        raise errors[0]
    return replace(run.tally, interrupted=run.monitor.interrupted)


@dataclass(frozen=True)
class _Place:
    folder: Path
    work_folder: Path  # of this capture and these options alone
    recipe: str
    overwrite: bool


@dataclass(frozen=True)
class _Task:
    capture: Capture
    job: Job
    place: _Place


@dataclass
class _Run:
    options: Options
    monitor: Monitor
    several: bool
    overwrite: bool
    numbered: bool
    outputs: Outputs
    frc: bool
    on_saved: Callable[[Result, Path], object] | None
    tally: Tally = field(default_factory=Tally)
    jobs: dict[bool, Job] = field(default_factory=dict)  # by whether the object is complex

    def solve_some(self, waiting: Iterator[tuple[Capture | str | Path, Path]], load: Callable[[Any], Capture]) -> bool:
        """Open as many as there is room for, and solve them. Returns whether more may be waiting."""
        with ExitStack() as claims:
            tasks: list[_Task] = []
            full = False
            for data, folder in waiting:
                with self._noting_failure(data.name if isinstance(data, Capture) else str(data)):
                    tasks += self._open(data if isinstance(data, Capture) else load(data), folder, claims)
                held = sum(bytes_of(task.capture.frames) for task in tasks)
                if full := len(tasks) == MAX_OPEN or held > MAX_OPEN_BYTES:
                    break
            with self.monitor.catching_interrupts():
                for batch in self._batches(tasks):
                    self._solve(batch)
        return full

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (InputError, PermissionError) as error:
            self._note_failure(name, error)

    def _note_failure(self, name: str, error: Exception) -> None:
        # A traceback would keep each failed capture's frames in memory.
        self.tally.failures.append((name, InputError(str(error)) if self.several else error))

    def _open(self, capture: Capture, folder: Path, claims: ExitStack) -> list[_Task]:
        """Its task, unless it is solved already."""
        kind = instrument_of(capture.setup).complex_object
        if (self.outputs.extras or self.frc) and not kind:
            raise InputError(
                "--unwrap, --refocus, --optical-path and --frc need a microscope's capture; leave them out"
            )
        check_truth(capture, kind)
        if kind not in self.jobs:
            self.jobs[kind] = Job.of(self.options, kind, self.monitor)
        find = partial(self._find_place, capture, self.jobs[kind].fingerprint(), folder, claims)
        place = find() if self.several else from_first_process(find)
        return [_Task(capture, self.jobs[kind], place)] if place else []

    def _find_place(self, capture: Capture, job_name: str, folder: Path, claims: ExitStack) -> _Place | None:
        work = _digest(capture.checksum(), job_name)
        truth = None if capture.truth is None else zlib.crc32(capture.truth.tobytes())
        recipe = work + _digest(astuple(self.outputs), self.frc, truth)
        if not self.numbered:
            return self._claim(capture, folder, work, recipe, claims)
        check_access(folder.parent)
        candidate, numbers = folder, count(2)
        while True:
            tiles = candidate / WORK_FOLDER
            if self.overwrite or (tiles / work).exists() or not tiles.exists():
                with suppress(InputError):
                    return self._claim(capture, candidate, work, recipe, claims)
            candidate = folder.with_name(f"{folder.name}-{next(numbers)}")

    def _claim(self, capture: Capture, folder: Path, work: str, recipe: str, claims: ExitStack) -> _Place | None:
        with ExitStack() as claim:
            claim.enter_context(claimed(folder))
            same = not self.overwrite and recipe_in(folder) == recipe
            if same and self.several and holds_finished_result(folder):
                self.tally.already_solved.append(folder)
                return None
            overwrite = self.overwrite or (same and not holds_finished_result(folder))
            if not overwrite:
                refuse_result(folder)
            check_writable(folder, file_names(capture.setup, self.outputs), self._inputs(capture))
            claims.push(claim.pop_all())
        return _Place(folder, folder / WORK_FOLDER / work, recipe, overwrite)

    def _inputs(self, capture: Capture) -> list[Path]:
        return [*capture.inputs, *paths_among(self.options.init)]

    def _batches(self, tasks: list[_Task]) -> Iterator[list[_Task]]:
        """A batch has one work folder, so a capture that needs it comes alone."""
        whole = [task for task in tasks if not needs_tiles(task.capture, self.options)]
        for indices in batches([task.capture for task in whole], [task.job for task in whole]):
            yield [whole[index] for index in indices]
        yield from ([task] for task in tasks if needs_tiles(task.capture, self.options))

    def _solve(self, batch: list[_Task]) -> None:
        if self.monitor.interrupted:
            return
        job = replace(batch[0].job, options=replace(self.options, work_folder=batch[0].place.work_folder))
        try:
            results = solve_batch([task.capture for task in batch], job)
        except InputError as error:
            if len(batch) == 1:
                self._note_failure(batch[0].capture.name, error)
                _remove_if_empty(batch[0].place.work_folder)
            else:  # which of them failed shows only when each comes alone
                for task in batch:
                    self._solve([task])
            return
        if self.several or rank_and_world()[0] == 0:
            for task, result in zip(batch, results, strict=True):
                with self._noting_failure(task.capture.name):
                    self._save(task, result)

    def _save(self, task: _Task, result: Result) -> None:
        place, finished = task.place, result.stop_reason != StopReason.INTERRUPTED
        if self.frc and finished:
            result = replace(result, findings={**result.findings, **measure_resolution(task.capture, result)})
        spared = not finished and holds_finished_result(place.folder)
        folder = place.folder / INTERRUPTED_FOLDER if spared else place.folder
        inputs = self._inputs(task.capture)
        save_result(result, folder, place.overwrite, self.outputs, inputs, place.recipe)
        if finished or not task.job.identity:  # without one, no later run can take up its tiles
            shutil.rmtree(place.work_folder, ignore_errors=True)
        _remove_if_empty(place.work_folder)
        self.tally.saved.append(folder)
        if self.on_saved:
            self.on_saved(result, folder)


def _digest(*values: object) -> str:
    return f"{zlib.crc32(json.dumps(values).encode()):08x}"


def _remove_if_empty(work_folder: Path) -> None:
    for folder in (work_folder, work_folder.parent):
        with suppress(OSError):
            folder.rmdir()
