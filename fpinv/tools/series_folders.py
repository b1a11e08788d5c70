"""Solving a series into folders: a time at a time, resumably, on one process or on all that `torchrun` started."""

import shutil
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice, takewhile
from pathlib import Path
from time import perf_counter

from fpinv.calibration import Calibration
from fpinv.devices import Value, from_first_process, gathered, rank_and_world
from fpinv.errors import InputError, first_line
from fpinv.files import check_writable, claimed, replacing
from fpinv.io.results import load_result, write_result
from fpinv.job import Job
from fpinv.report.folder import file_names, holds_finished_result, recipe_in, refuse_result
from fpinv.report.images import Lapse
from fpinv.report.series import SHEET_FILE, Brief, brief_of, save_overview, save_times, unsolved
from fpinv.result import Result, StopReason
from fpinv.series import Series
from fpinv.tools.places import WORK_FOLDER, Saving, digest, folder_for, tidy
from fpinv.tools.resolution import measure_resolution
from fpinv.tools.series import is_sound, solve_time

MOST_FALSE_STARTS = 10  # captures that are tried for a calibration; if none can even be solved, nor will the rest
RECENT = 20  # solves whose mean gives the time left

Key = tuple[int, int]  # a position and a time


@dataclass(frozen=True)
class SeriesProgress:
    """What `on_time` is given after each capture of a series is solved. Under `torchrun`, of this process's share."""

    name: str  # the capture's
    summary: Brief
    done: int
    total: int
    seconds_left: float


@dataclass(frozen=True)
class _Time:
    checksum: int | None  # of its capture, if that could be read
    file: Path | None  # where its result waits, if it could be solved
    brief: Brief


def solve_series_into(
    series: Series, folder: Path, job: Job, saving: Saving, on_time: Callable[[SeriesProgress], object] | None
) -> None:
    """The processes that share a job take whole positions or, if those are too few, equal runs of their times."""
    work = digest(series.capture().checksum(), job.fingerprint())
    with ExitStack() as claims:
        run = _SeriesRun(series, folder, work, job, saving, on_time)
        claim = partial(saving.claim, folder, work, partial(run.claim, claims))
        run.folder, run.kept = from_first_process(claim) if run.world > 1 else claim()
        run.solve()


@dataclass
class _SeriesRun:
    series: Series
    folder: Path
    work: str  # names all that a time's result depends on, but its own frames
    job: Job
    saving: Saving
    on_time: Callable[[SeriesProgress], object] | None
    kept: list[int] = field(default_factory=list)  # the positions that an earlier run has saved
    calibration: Calibration | None = None
    times: dict[Key, _Time] = field(default_factory=dict)  # those that are done
    unsolved: set[Key] = field(default_factory=set)  # of this process's share
    total: int = 0
    durations: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rank, self.world = rank_and_world() if self.job.options.shared else (0, 1)
        self.inputs = [*self.series.inputs, *self.saving.inputs]

    def claim(self, claims: ExitStack, folder: Path) -> tuple[Path, list[int]]:
        """The folder, with the positions that it holds already."""
        names, kept = [*file_names(self.series.setup, self.saving.outputs), SHEET_FILE], []
        with ExitStack() as claim:
            claim.enter_context(claimed(folder))
            for index, position in enumerate(self.series.positions):
                place = folder / position.name
                if not self.saving.overwrite and self._holds(place, index):
                    kept.append(index)
                    continue
                for each in () if self.saving.overwrite else (folder, place):
                    refuse_result(each)
                check_writable(place, names, self.inputs)
            check_writable(folder, [SHEET_FILE], self.inputs)
            claims.push(claim.pop_all())
        return folder, kept

    def _holds(self, place: Path, index: int) -> bool:
        """Its frames are read only if the rest of the recipe agrees."""
        if not (holds_finished_result(place) and (recipe := recipe_in(place)) and recipe.startswith(self.work)):
            return False
        position = self.series.positions[index]
        checksums: list[int | None] = [None] * position.times
        for time in range(position.times):
            with suppress(InputError):
                checksums[time] = position.read(time).checksum()
        return recipe == self._recipe(index, checksums)

    def _recipe(self, index: int, checksums: list[int | None]) -> str:
        return self.saving.recipe(self.work, checksums, self.series.positions[index].step_s)

    def solve(self) -> None:
        positions = self.series.positions
        waiting = [index for index in range(len(positions)) if index not in self.kept]
        mine, whole = waiting[self.rank :: self.world], len(waiting) >= self.world
        keys = [(index, time) for index in (mine if whole else waiting) for time in range(positions[index].times)]
        if not whole:
            keys = keys[-(-len(keys) * self.rank // self.world) : -(-len(keys) * (self.rank + 1) // self.world)]
        self.unsolved = set(keys)
        self.total = len(self.unsolved)
        self.unsolved -= {(int(file.parent.name), int(file.name.split("-")[0])) for file in self._waiting_files()}
        try:
            if waiting:
                self.calibration = from_first_process(self._calibrate) if self.world > 1 else self._calibrate()
            for index, run in groupby(keys, lambda key: key[0]):
                self._solve_run(index, [time for _, time in run])
                if whole:
                    self._save(index)
            if not whole:
                self.times = {key: time for times in self._gathered(self.times) for key, time in times.items()}
                for index in mine:
                    self._save(index)
            interrupted = any(self._gathered(self.job.monitor.interrupted))
            if self.rank == 0:
                self._conclude(interrupted)
            self._gathered(None)  # torchrun kills every process when one fails, so none may leave before the end
        finally:
            for index in range(len(positions)):
                tidy(self._work_folder(index), keep=True)

    def _gathered(self, value: Value) -> list[Value]:
        return gathered(value) if self.world > 1 else [value]

    def _work_folder(self, index: int) -> Path:
        return self.folder / WORK_FOLDER / self.work / str(index)

    def _waiting_files(self) -> Iterator[Path]:
        return self._work_folder(0).parent.glob("[0-9]*/[0-9]*-*.h5")

    def _calibrate(self) -> Calibration | None:
        """That of the first sound result, which is solved now unless it is there."""
        keys = ((index, time) for index, each in enumerate(self.series.positions) for time in range(each.times))
        for index, time in islice((key for key in keys if key[0] not in self.kept or not key[1]), MOST_FALSE_STARTS):
            if index in self.kept:
                if is_sound((result := load_result(self.folder / self.series.positions[index].name)).summary):
                    return result.calibration
                continue
            self._solve_run(index, [time])
            if (done := self.times.get((index, time))) and done.file and is_sound(done.brief):
                return load_result(done.file).calibration
        if self.times and not self.kept and not any(done.file for done in self.times.values()):
            raise InputError(f"{self.series.name}: {next(iter(self.times.values())).brief['notes'][0]}")
        return None

    def _solve_run(self, index: int, times: list[int]) -> None:
        previous = None
        for time in times:
            if self.job.monitor.interrupted:
                return
            if not (done := self.times.get((index, time)) or self._solve(index, time, previous)):
                return
            self.times[index, time] = done
            previous = done.file if done.file and is_sound(done.brief) else previous

    def _solve(self, index: int, time: int, previous: Path | None) -> _Time | None:
        """None if it was interrupted. The time before comes from its file, so a resumed run gives the same."""
        started, checksum, name = perf_counter(), None, f"{self.series.name}, time {time}"
        tiles = self._work_folder(index) / str(time)
        try:
            capture = self.series.capture(time, index)
            name, checksum = capture.name, capture.checksum()
            file = self._work_folder(index) / f"{time}-{checksum:08x}.h5"
            with suppress(InputError):
                done = _Time(checksum, file, brief_of(load_result(file)))
                self.unsolved.discard((index, time))
                return done
            job = replace(self.job, options=replace(self.job.options, work_folder=tiles, shared=False))
            result = solve_time(capture, job, load_result(previous) if previous else None, self.calibration)
            if result.stop_reason == StopReason.INTERRUPTED:
                return None
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as scratch:
                write_result(result, scratch, "")
            done = _Time(checksum, file, brief_of(result))
            self.durations.append(perf_counter() - started)
        except InputError as error:
            done = _Time(checksum, None, unsolved(first_line(error).removeprefix(f"{name}: ")))
        shutil.rmtree(tiles, ignore_errors=True)
        self.unsolved.discard((index, time))
        if self.on_time:
            recent = self.durations[1:][-RECENT:] or self.durations or [0]  # the first one also calibrates
            left = len(self.unsolved)
            self.on_time(
                SeriesProgress(name, done.brief, self.total - left, self.total, left * statistics.mean(recent))
            )
        return done

    def _save(self, index: int) -> None:
        """All its times or, after an interruption, those up to the first that is not done."""
        position, saving = self.series.positions[index], self.saving
        keys = takewhile(self.times.__contains__, ((index, time) for time in range(position.times)))
        done = [self.times[key] for key in keys]
        finished, name = len(done) == position.times, ", ".join(filter(None, [self.series.name, position.name]))
        first = next((time for time, each in enumerate(done) if each.file), None)
        if first is None:
            if finished:
                saving.note_failure(name, InputError(f"{name}: {done[0].brief['notes'][0]}"))
            return

        def result(time: int) -> Result | None:
            return load_result(file) if (file := done[time].file) else None

        with saving.noting_failure(name):
            saved, folder = result(first), folder_for(self.folder / position.name, finished)
            assert saved
            if saving.frc and finished:
                resolution = measure_resolution(position.read(first), saved)
                saved = replace(saved, findings={**saved.findings, **resolution})
            lapse = Lapse([each.brief for each in done], position.times, result, position.step_s, position.seconds)
            recipe = self._recipe(index, [each.checksum for each in done])
            names = {"name": self.series.name} | ({"position": position.name} if position.name else {})
            save_times(saved, lapse, names, folder, saving.overwrite, saving.outputs, self.inputs, recipe)
            if finished or not self.job.identity:  # the folders round it may be in use by other processes
                shutil.rmtree(self._work_folder(index), ignore_errors=True)
            saving.note_saved(saved, folder)

    def _conclude(self, interrupted: bool) -> None:
        names = [position.name for position in self.series.positions]
        self.saving.tally.already_solved += [self.folder / names[index] for index in self.kept]
        if names != [""] and not interrupted:
            with self.saving.noting_failure(self.series.name):
                self.saving.tally.overviews.append(save_overview(self.series.name, self.folder, names, self.inputs))
