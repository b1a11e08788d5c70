"""`fpinv.solve`: captures in, results out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import torch

from fpinv.capture import Capture
from fpinv.devices import alike
from fpinv.errors import InputError
from fpinv.files import printable
from fpinv.instruments import instrument_of
from fpinv.io.captures import load
from fpinv.job import Job
from fpinv.options import Options
from fpinv.report.metrics import scores
from fpinv.result import Result, Run, StopReason
from fpinv.solvers.driver import Callback, Monitor

# Frame pixels in one batch. On a CPU, larger batches only leave the cache.
BATCH_PIXELS = {"cpu": 2**23, "cuda": 2**29}


@overload
def solve(
    captures: Capture | str | Path, prior: Any = ..., *, callback: Callback | None = ..., **options: Any
) -> Result: ...
@overload
def solve(
    captures: Sequence[Any], prior: Any = ..., *, callback: Callback | None = ..., **options: Any
) -> list[Result]: ...
def solve(
    captures: Any, prior: Any = "auto", *, callback: Callback | None = None, setup: Any = None, **options: Any
) -> Any:
    """Reconstruct a capture, or a list of them in batches. Anything that `load` takes may stand for a capture.

    `prior` is a name, a `Prior` subclass, a `Denoiser` or a `Method`. `callback` gets each step's `Progress`.
    The other options are the fields of `Options`: method, device, seed, steps, weights, calibrate, calibration,
    previous, uncertainty, upsample, noise_level, strength, init, tile, work_folder, settings and loss.
    """
    several = isinstance(captures, list | tuple)
    loaded = [
        each if isinstance(each, Capture) else load(each, setup) for each in (captures if several else [captures])
    ]
    monitor = Monitor(callback)
    with monitor.catching_interrupts():
        results = dict(solve_each(loaded, Options(prior, **options), monitor))
    return [results[index] for index in range(len(loaded))] if several else results[0]


def solve_each(captures: Sequence[Capture], options: Options, monitor: Monitor) -> Iterator[tuple[int, Result]]:
    """Each result with its capture's index, as soon as its batch is solved."""
    kinds = {instrument_of(capture.setup).complex_object for capture in captures}
    yield from run_jobs(captures, {kind: Job.of(options, kind, monitor) for kind in kinds})


def run_jobs(captures: Sequence[Capture], jobs: Mapping[bool, Job]) -> Iterator[tuple[int, Result]]:
    """As `solve_each`, given a job for real objects, for complex ones, or for both."""
    instruments = [instrument_of(capture.setup) for capture in captures]
    for capture, instrument in zip(captures, instruments, strict=True):
        check_truth(capture, instrument.complex_object)
    for batch in batches(captures, [jobs[each.complex_object] for each in instruments]):
        job = jobs[instruments[batch[0]].complex_object]
        yield from zip(batch, solve_batch([captures[index] for index in batch], job), strict=True)


def batches(captures: Sequence[Capture], jobs: Sequence[Job]) -> Iterator[list[int]]:
    """The indices of captures that are solved together, given each one's job."""
    kinds = ((each.size, len(each.channels), each.setup.frame_count, each.setup.cameras) for each in captures)
    for indices in alike(kinds):
        count = _batch_size(captures[indices[0]], jobs[indices[0]])
        yield from (indices[start : start + count] for start in range(0, len(indices), count))


def solve_batch(captures: Sequence[Capture], job: Job) -> list[Result]:
    started = time.perf_counter()
    with torch.no_grad():
        results = instrument_of(captures[0].setup).reconstruct(captures, job)
    seconds = round((time.perf_counter() - started) / len(captures), 4)
    return [_finish(result, capture, job, seconds) for result, capture in zip(results, captures, strict=True)]


def _batch_size(capture: Capture, job: Job) -> int:
    """A batch rounds otherwise than its items alone, and a descent magnifies that until it shows. A CPU gains too
    little from a batch to pay that price, but a user's prior sees one on every device."""
    if job.device.type == "cpu" and not job.own:
        return 1
    pixels = len(capture.channels) * capture.setup.frame_count * capture.size[0] * capture.size[1]
    return max(1, BATCH_PIXELS[job.device.type] // pixels)


def check_truth(capture: Capture, any_sampling: bool) -> None:
    """Refuse a truth that cannot be scored against now, and not when the work is done."""
    if capture.truth is None:
        return
    shape, size = capture.truth.shape, capture.size
    same_field = shape[0] * size[1] == shape[1] * size[0] if any_sampling else shape[:2] == size
    if not same_field or (len(capture.channels) == 3 and len(shape) == 2):
        raise InputError(
            f"{capture.name}: the truth has shape {shape}, but the frames are {size[0]} x {size[1]} "
            f"in {len(capture.channels)} channel(s); give the image of this field"
        )


def _finish(result: Result, capture: Capture, job: Job, seconds: float) -> Result:
    if result.stop_reason == StopReason.DIVERGED:
        remedy = "lower its rate with --set rate=0.001" if "rate" in job.method.settings() else "its settings"
        raise InputError(
            f"{capture.name}: {job.name} diverged after {len(result.losses)} steps: its image or its loss "
            f"is no longer finite; check the {job.method.role}, or {remedy}"
        )
    unit = result.findings.get("unit")
    return replace(
        result,
        run=Run(capture.name, job.method.role, printable(job.name), job.device.type, seconds, job.options.described()),
        findings={**result.findings, **({} if capture.truth is None else scores(result.field, capture.truth, unit))},
        notes=(*capture.notes, *result.notes),
        truth=capture.truth,
    )
