"""`fpinv.solve`: captures in, results out."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import torch

from fpinv.camera_array import solve_cameras
from fpinv.capture import Capture
from fpinv.devices import choose_device
from fpinv.errors import InputError
from fpinv.io.captures import load
from fpinv.methods import Solver
from fpinv.microscope.checks import Design
from fpinv.microscope.reconstruction import Plan, solve_whole
from fpinv.microscope.tiles import needs_tiles, solve_tiled
from fpinv.options import Options
from fpinv.report.metrics import scores
from fpinv.result import Result
from fpinv.solution import Solution
from fpinv.solvers.driver import Callback, Monitor, StopReason

# Frame pixels in one batch. On a CPU, larger batches only leave the cache.
BATCH_PIXELS = {"cpu": 2**23, "cuda": 2**29}

Item = TypeVar("Item")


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

    `prior` is a name, a `Prior` subclass or a `Denoiser`. `callback` gets a `Progress` as the solve goes on.
    The other options are the fields of `Options`: method, device, seed, steps, weights, calibrate, upsample,
    noise_level, strength, init, tile, work_folder and settings.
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
    device = choose_device(options.device)
    solvers = {kind: Solver(options, kind) for kind in {capture.setup.cameras is None for capture in captures}}
    for capture in captures:
        _check_truth(capture)
    for indices in _groups(range(len(captures)), lambda index: _kind(captures[index])):
        first = captures[indices[0]]
        solver = solvers[first.setup.cameras is None]
        count = _batch_size(first, solver, device)
        for start in range(0, len(indices), count):
            batch, started = indices[start : start + count], time.perf_counter()
            with torch.no_grad():
                run = solve_cameras if first.setup.cameras else _solve_microscopes
                results = run([captures[index] for index in batch], solver, device, monitor)
            seconds = round((time.perf_counter() - started) / len(batch), 4)
            for index, result in zip(batch, results, strict=True):
                yield index, _finished(result, captures[index], solver, device, seconds)


def _batch_size(capture: Capture, solver: Solver, device: torch.device) -> int:
    """A batch rounds otherwise than its items alone, and a descent magnifies that until it shows. A CPU gains too
    little from a batch to pay that price, but a user's prior sees one on every device."""
    if device.type == "cpu" and not solver.own:
        return 1
    pixels = len(capture.channels) * capture.setup.frame_count * capture.size[0] * capture.size[1]
    return max(1, BATCH_PIXELS[device.type] // pixels)


def _check_truth(capture: Capture) -> None:
    """Refuse a truth that cannot be scored against now, and not when the work is done."""
    if capture.truth is None:
        return
    shape, size = capture.truth.shape, capture.size
    same_field = shape[:2] == size if capture.setup.cameras else shape[0] * size[1] == shape[1] * size[0]
    if not same_field or (len(capture.channels) == 3 and len(shape) == 2):
        raise InputError(
            f"{capture.name}: the truth has shape {shape}, but the frames are {size[0]} x {size[1]} "
            f"in {len(capture.channels)} channel(s); give the image of this field"
        )


def _kind(capture: Capture) -> Hashable:
    return capture.size, len(capture.channels), capture.setup.frame_count, capture.setup.cameras


def _groups(items: Sequence[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _solve_microscopes(
    captures: Sequence[Capture], solver: Solver, device: torch.device, monitor: Monitor
) -> list[Solution]:
    """Each wavelength of each capture is calibrated alone; those that then have one shape are solved together."""
    options, plans, owners = solver.options, [], []
    for index, capture in enumerate(captures):
        upsample = options.upsample or Design.of(capture.setup).upsample
        for setup in capture.setup.by_wavelength():
            part = replace(capture, setup=setup, truth=None)
            plans.append(Plan.of(part, solver, upsample, needs_tiles(capture, options), device, monitor))
            owners.append(index)
    parts = {index: solve_tiled(plan, solver, monitor) for index, plan in enumerate(plans) if not plan.whole}
    scenes = {index: plan.whole for index, plan in enumerate(plans) if plan.whole}
    for group in _groups(list(scenes), lambda index: (plans[index].upsample, scenes[index].kind())):
        parts.update(zip(group, solve_whole([plans[index] for index in group], solver, monitor), strict=True))
    return [
        _in_colour([parts[part] for part, owner in enumerate(owners) if owner == index])
        for index in range(len(captures))
    ]


def _in_colour(parts: list[Solution]) -> Solution:
    if len(parts) == 1:
        return parts[0]
    summary = parts[1].summary | {"residual": max(part.summary["residual"] for part in parts)}
    for reason in (StopReason.INTERRUPTED, StopReason.DIVERGED):
        summary |= {"stop_reason": reason.value} if any(part.stop_reason == reason for part in parts) else {}
    return replace(
        parts[1],
        summary=summary,
        stored_field=np.stack([part.field for part in parts], 2),
        centre_frame=np.stack([part.centre_frame for part in parts], 2),
        microscopes=tuple(part.microscopes[0] for part in parts),
    )


def _finished(result: Solution, capture: Capture, solver: Solver, device: torch.device, seconds: float) -> Result:
    if result.stop_reason == StopReason.DIVERGED:
        raise InputError(
            f"{capture.name}: {solver.name} diverged after {len(result.losses)} steps: its image or its loss "
            "is no longer finite; check the prior, or lower its rate with --set rate=0.001"
        )
    summary = {
        "name": capture.name,
        solver.key: solver.name,
        "device": device.type,
        "steps": len(result.losses),
        **result.summary,
        "solve_seconds": seconds,
    }
    if capture.truth is not None:
        summary |= scores(result.field, capture.truth)
    if capture.notes:
        summary["notes"] = [*capture.notes, *summary.get("notes", [])]
    return replace(
        Result.of(result), setup=capture.setup, options=solver.options.described(), summary=summary, truth=capture.truth
    )
