"""`fpinv.compare`: methods x conditions x images x repeats, batched and resumable."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpinv.api import run_jobs
from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.files import check_writable, paths_among, printable
from fpinv.fingerprint import fingerprint
from fpinv.instruments import instrument_of
from fpinv.io.captures import load
from fpinv.io.images import image_files, read_photograph
from fpinv.io.setups import FILE_NAME, SetupLike, read_setup
from fpinv.job import Job
from fpinv.report.table import FILES, Column, Condition, Score, Sweep, Table
from fpinv.samples import photographs
from fpinv.solvers.driver import Monitor
from fpinv.tools.comparison import store
from fpinv.tools.comparison.entries import entries, starts_alike
from fpinv.tools.comparison.measured import Measured
from fpinv.tools.comparison.simulated import Simulated, checked, papers_setup, with_phases

RATIOS = (0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
NOISES = (0.01, 0.025, 0.05, 0.075, 0.1)
PHOTONS = (100, 1000, 10_000)
BUNDLED_SIDE = {False: 64, True: 256}  # by whether the object is complex
PIXELS_AT_ONCE = 2**28  # on a GPU
MOST_REPEATS = 1000

Trial = Simulated | Measured
Numbers = Sequence[float]


def compare(
    images: Any = None,
    methods: Any = "usual",
    ratios: Numbers | None = None,
    noises: Numbers | None = None,
    noise_ratio: float = 0.2,
    setup: SetupLike | None = None,
    output: str | Path | None = None,
    progress: Callable[[str, float], None] | None = None,
    *,
    repeats: int = 1,
    photons: Numbers = (),
    leds: Numbers = (),
    frames: Numbers = (),
    flaws: Numbers = (),
    base: Mapping[str, float] | None = None,
    phase_rad: float = 1.5,
    **options: Any,
) -> Table:
    """Solve every image under every condition with every method, from the same start.

    `images` are files, folders, arrays or tensors, or a dict of them by name; with none, bundled ones are used.
    Captures, or folders with a setup, may take their place: they are scored on frames that were left out.

    `methods` is a list, or a dict by label. An entry is anything that `solve` takes as a prior or a method; or a name
    that ends in `@key=value`; or a dict of `solve`'s options. "usual" stands for the instrument's baselines and best
    priors. Other `options` go to every entry.

    `ratios` have no noise, and `noises` keep `noise_ratio` of the pixels. `photons`, and a microscope's `leds`,
    `frames` and `flaws`, are swept in turn, each with the others as in `base`. A microscope's real images get a
    phase of up to `phase_rad`. Each of the `repeats` draws its own masks, noise and flaws.

    With `output`, tables and figures are written there, and a solve is not repeated if it is known to be unchanged.
    """
    if not (isinstance(repeats, int) and 1 <= repeats <= MOST_REPEATS and math.isfinite(phase_rad)):
        raise InputError(f"repeats must lie between 1 and {MOST_REPEATS}, and the phase must be finite")
    if folder := Path(output) if output else None:
        check_writable(folder, FILES, paths_among(*images if isinstance(images, list | tuple) else [images]))
    sweeps = {"photons": photons, "leds": leds, "frames": frames, "flaws": flaws}
    named, trials, truths = _named(images, setup), list[Trial](), dict[str, np.ndarray]()
    if captures := {name: each for name, each in named.items() if isinstance(each, Capture)}:
        swept = base or any(values is not None and len(values) for values in (ratios, noises, *sweeps.values()))
        kinds = {instrument_of(each.setup).complex_object for each in captures.values()}
        if swept or len(captures) < len(named) or len(kinds) > 1:
            raise InputError("captures are compared as they are; leave out sweeps, images and other instruments")
        complex_object = kinds.pop()
        for repeat in range(repeats):
            trials += [Measured(name, Sweep("capture", name), repeat, each) for name, each in captures.items()]
    else:
        stated = read_setup(setup) if setup else None
        complex_object = stated is not None and instrument_of(stated).complex_object
        truths = named or photographs(BUNDLED_SIDE[complex_object])
        truths = with_phases(truths, phase_rad) if complex_object else truths
        setups = {name: stated or papers_setup(picture) for name, picture in truths.items()}
        first = next(iter(setups.values()))
        held = {quantity: checked(quantity, value, first) for quantity, value in (base or {}).items()}
        points = [Sweep(name, checked(name, value, first)) for name, values in sweeps.items() for value in values]
        conditions = _conditions(ratios, noises, noise_ratio, points, complex_object)
        trials += [
            Simulated(name, condition, repeat, picture, setups[name], held, options.get("seed", 0))
            for repeat in range(repeats)
            for name, picture in truths.items()
            for condition in conditions
        ]
    jobs, start = entries(methods, options, complex_object)
    found = {}
    for label, index, (measures, field) in _judged(trials, jobs, folder):
        trial = trials[index]
        found[label, index] = Score(label, trial.image, trial.condition, trial.repeat, measures, field)
        if progress:
            progress(label, len(found) / (len(trials) * len(jobs)))
    apart = [label for label, job in jobs.items() if start is None or not starts_alike(job, jobs[start])]
    table = Table([found[label, index] for label in jobs for index in range(len(trials))], truths, start, tuple(apart))
    if folder:
        table.save(folder)
    return table


def _named(images: Any, setup: SetupLike | None) -> dict[str, Any]:
    """Pictures (rows, columns[, 3]) or captures, by names that differ."""
    named: dict[str, Any] = {}
    listed = [] if images is None else images if isinstance(images, list | tuple) else [images]
    for given, entry in images.items() if isinstance(images, Mapping) else ((None, each) for each in listed):
        path = Path(entry) if isinstance(entry, str | Path) else None
        if path and (path / FILE_NAME).is_file():
            entry, path = load(path, setup), None
        for each in image_files(path) if path else list(entry) if getattr(entry, "ndim", 0) == 4 else [entry]:
            if isinstance(each, Capture):
                name = Path(each.name).name
            else:
                name = each.stem if isinstance(each, Path) else f"image {len(named)}"
                name, each = str(each) if name in named else name, read_photograph(each)
            name = printable(name if given is None else str(given))
            named[f"{name} ({len(named)})" if name in named else name] = each
    return named


def _conditions(
    ratios: Numbers | None, noises: Numbers | None, noise_ratio: float, points: list[Sweep], complex_object: bool
) -> list[Column]:
    """With nothing asked for, a camera array gets the paper's columns, and a microscope a sweep of photons."""
    if complex_object and ratios is None and noises is None:
        points = points or [Sweep("photons", float(count)) for count in PHOTONS]
    papers = not points and not complex_object
    ratios = (RATIOS if papers else ()) if ratios is None else ratios
    noises = (NOISES if papers else ()) if noises is None else noises
    pairs = [(ratio, 0) for ratio in ratios] + [(noise_ratio, noise) for noise in noises]
    if not all(0 < ratio <= 1 and 0 <= noise < math.inf for ratio, noise in pairs):
        raise InputError("a ratio must lie in (0, 1], and noise must not be negative")
    if not pairs and not points:
        raise InputError("nothing to compare; give at least one ratio, noise level or other condition")
    return list(dict.fromkeys([*(Condition(float(ratio), float(noise) or 0) for ratio, noise in pairs), *points]))


def _judged(trials: list[Trial], jobs: dict[str, Job], folder: Path | None) -> Iterator[tuple[str, int, store.Judged]]:
    """Every job's outcome in every trial, by label and index: from the folder, or else solved now."""
    known = {label: folder and job.identity for label, job in jobs.items()}  # before a solve can change their state
    # A CPU gains little from a batch, which would round the start otherwise than the rows that run alone.
    on_cpu = all(job.device.type == "cpu" for job in jobs.values())
    count = 1 if on_cpu else max(1, PIXELS_AT_ONCE // max(trial.pixels for trial in trials))
    for repeat in sorted({trial.repeat for trial in trials}):
        alike = [index for index, trial in enumerate(trials) if trial.repeat == repeat]
        for batch in (alike[first : first + count] for first in range(0, len(alike), count)):
            captures = {index: trials[index].capture() for index in batch}
            names = {index: folder and _name(trials[index], captures[index]) for index in batch}
            for label, job in jobs.items():
                files = {
                    index: folder / "solves" / f"{known[label]}-{names[index]}.safetensors"
                    for index in batch
                    if folder and known[label] and names[index]
                }
                kept = {index: judged for index, file in files.items() if (judged := store.read(file))}
                yield from ((label, index, judged) for index, judged in kept.items())
                missing = [index for index in batch if index not in kept]
                for index, judged in _solved(trials, {index: captures[index] for index in missing}, job, repeat):
                    if index in files:
                        store.write(files[index], judged)
                    yield label, index, judged


def _name(trial: Trial, capture: Capture) -> str | None:
    frames = [fingerprint(capture.frames[frame]) for frame in range(capture.setup.frame_count)]  # they may lie on disk
    return fingerprint(trial.repeat, capture.setup.tables(), frames, capture.dark, capture.truth)


def _solved(
    trials: list[Trial], captures: dict[int, Capture], job: Job, repeat: int
) -> Iterator[tuple[int, store.Judged]]:
    """Steps and seconds are those of the whole solve, its start included."""
    monitor, indices = Monitor(propagates_interrupts=True), list(captures)
    job, before, steps = (
        replace(job, options=replace(job.options, seed=job.options.seed + repeat), monitor=monitor),
        0,
        0,
    )
    for place, result in run_jobs(list(captures.values()), {False: job, True: job}):
        index = indices[place]
        steps, before = monitor.steps - before or steps, monitor.steps  # a batch's items share their steps
        measures, field = trials[index].judge(captures[index], result)
        yield index, (measures | {"seconds": result.run.seconds, "steps": steps}, field)
