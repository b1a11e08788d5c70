"""`fpinv.solve_into`: solving into folders, on one process or on all that `torchrun` started."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fpinv.api import batches, check_truth, solve_batch
from fpinv.capture import Capture, bytes_of
from fpinv.devices import choose_device, from_first_process, gathered, process_group, rank_and_world
from fpinv.errors import InputError
from fpinv.files import check_writable, claimed, paths_among
from fpinv.instruments import instrument_of
from fpinv.instruments.microscope.tiling.tiles import needs_tiles
from fpinv.io.captures import load_series
from fpinv.io.setups import SetupLike
from fpinv.job import Job
from fpinv.options import Options
from fpinv.report.folder import file_names, holds_finished_result, recipe_in, refuse_result, save_result
from fpinv.report.images import Outputs
from fpinv.result import Result, StopReason
from fpinv.series import Series
from fpinv.setup import Setup
from fpinv.solvers.driver import Callback, Monitor
from fpinv.tools.places import WORK_FOLDER, Saving, Tally, digest, folder_for, tidy
from fpinv.tools.resolution import measure_resolution
from fpinv.tools.series_folders import SeriesProgress, solve_series_into

# The captures that are open at once: each holds its frames, and a lock.
MAX_OPEN, MAX_OPEN_BYTES = 100, 2**31


def solve_into(
    captures: Sequence[Any],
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
    on_time: Callable[[SeriesProgress], object] | None = None,
    **options: Any,
) -> Tally:
    """Solve each `Capture` or `Series`, or anything that `load_series` takes with `setup` and `truth`, and save it in
    its folder. With `numbered`, a folder that is taken gives way to the first free one of `name-2`, `name-3`, ...

    The same call resumes an interrupted one. A capture that fails stops no other; only what fails them all alike is
    raised. Under `torchrun`, the processes share the captures or, if there is one, its tiles, or a series' positions
    or times. `on_saved` gets each result with its folder; of a series, the first time's.
    `options` are those of `solve`.
    """
    solving = replace(Options(**options), shared=len(captures) == 1)
    outputs = Outputs(unwrap, [float(distance) for distance in refocus_um], optical_path, zarr)
    saving = Saving(len(captures) > 1, overwrite, numbered, outputs, frc, paths_among(solving.init), on_saved)
    run, tally = _Run(solving, Monitor(callback), saving, on_time), saving.tally
    pairs = list(zip(captures, map(Path, folders), strict=True))
    with process_group(choose_device(solving.device)):
        rank, world = rank_and_world()
        waiting = iter(pairs[rank::world] if saving.several else pairs)
        while not run.monitor.interrupted and run.solve_some(waiting, partial(load_series, setup=setup, truth=truth)):
            pass
        # torchrun kills every process when one fails, so none may leave while others have captures to solve.
        shares = gathered(tally.failures) if saving.several else [tally.failures]
    errors = [error for share in shares for _, error in share]
    if len(errors) == len(pairs) and len(set(map(str, errors))) == 1 and not (tally.saved or tally.already_solved):
        raise errors[0]
    return replace(tally, interrupted=run.monitor.interrupted)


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
    saving: Saving
    on_time: Callable[[SeriesProgress], object] | None
    jobs: dict[bool, Job] = field(default_factory=dict)  # by whether the object is complex

    def solve_some(self, waiting: Iterator[tuple[Any, Path]], load: Callable[[Any], Series]) -> bool:
        """Open as many as there is room for, and solve them. Returns whether more may be waiting."""
        with ExitStack() as claims:
            tasks: list[_Task] = []
            full = False
            for data, folder in waiting:
                loaded = isinstance(data, Capture | Series)
                with self.saving.noting_failure(data.name if loaded else str(next(iter(paths_among(data)), "frames"))):
                    tasks += self._open(data if loaded else load(data), folder, claims)
                held = sum(bytes_of(task.capture.frames) for task in tasks)
                if full := len(tasks) == MAX_OPEN or held > MAX_OPEN_BYTES or self.monitor.interrupted:
                    break
            with self.monitor.catching_interrupts():
                for batch in self._batches(tasks):
                    self._solve(batch)
        return full

    def _open(self, data: Capture | Series, folder: Path, claims: ExitStack) -> list[_Task]:
        """A capture's task, unless it is solved already. A series is solved at once."""
        job = self._job(data.setup)
        if isinstance(data, Series) and len(data) > 1:
            with self.monitor.catching_interrupts():
                solve_series_into(data, folder, job, self.saving, self.on_time)
            return []
        capture = data.capture() if isinstance(data, Series) else data
        check_truth(capture, instrument_of(capture.setup).complex_object)
        find = partial(self._find_place, capture, job.fingerprint(), folder, claims)
        place = find() if self.saving.several else from_first_process(find)
        return [_Task(capture, job, place)] if place else []

    def _job(self, setup: Setup) -> Job:
        kind = instrument_of(setup).complex_object
        if (self.saving.outputs.extras or self.saving.frc) and not kind:
            raise InputError(
                "--unwrap, --refocus, --optical-path and --frc need a microscope's capture; leave them out"
            )
        if kind not in self.jobs:
            self.jobs[kind] = Job.of(self.options, kind, self.monitor)
        return self.jobs[kind]

    def _find_place(self, capture: Capture, job_name: str, folder: Path, claims: ExitStack) -> _Place | None:
        work = digest(capture.checksum(), job_name)
        recipe = self.saving.recipe(work, None if capture.truth is None else zlib.crc32(capture.truth.tobytes()))
        return self.saving.claim(folder, work, partial(self._claim, capture, work, recipe, claims))

    def _claim(self, capture: Capture, work: str, recipe: str, claims: ExitStack, folder: Path) -> _Place | None:
        with ExitStack() as claim:
            claim.enter_context(claimed(folder))
            same = not self.saving.overwrite and recipe_in(folder) == recipe
            if same and self.saving.several and holds_finished_result(folder):
                self.saving.tally.already_solved.append(folder)
                return None
            overwrite = self.saving.overwrite or (same and not holds_finished_result(folder))
            if not overwrite:
                refuse_result(folder)
            check_writable(folder, file_names(capture.setup, self.saving.outputs), self._inputs(capture))
            claims.push(claim.pop_all())
        return _Place(folder, folder / WORK_FOLDER / work, recipe, overwrite)

    def _inputs(self, capture: Capture) -> list[Path]:
        return [*capture.inputs, *self.saving.inputs]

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
                self.saving.note_failure(batch[0].capture.name, error)
                tidy(batch[0].place.work_folder, keep=True)
            else:  # which of them failed shows only when each comes alone
                for task in batch:
                    self._solve([task])
            return
        if self.saving.several or rank_and_world()[0] == 0:
            for task, result in zip(batch, results, strict=True):
                with self.saving.noting_failure(task.capture.name):
                    self._save(task, result)

    def _save(self, task: _Task, result: Result) -> None:
        place, finished = task.place, result.stop_reason != StopReason.INTERRUPTED
        if self.saving.frc and finished:
            result = replace(result, findings={**result.findings, **measure_resolution(task.capture, result)})
        folder = folder_for(place.folder, finished)
        save_result(result, folder, place.overwrite, self.saving.outputs, self._inputs(task.capture), place.recipe)
        tidy(place.work_folder, keep=not finished and bool(task.job.identity))  # no later run knows a job without one
        self.saving.note_saved(result, folder)
