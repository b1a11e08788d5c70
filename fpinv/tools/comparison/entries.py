"""A comparison's rows: their labels and their options."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fpinv.errors import InputError
from fpinv.job import Job
from fpinv.methods import METHODS, automatic, find_method
from fpinv.options import Options
from fpinv.solvers.driver import Monitor
from fpinv.solvers.warm_start import WarmStarted

START = "start"
# By whether the object is complex.
USUAL = {False: ("iera", "gs", "tv", "glow", "auto"), True: ("gs", "epry", "auto", "supervised")}
# What may follow a name, as in "tv@strength=2", beside the method's own settings.
NUMBERS = {"steps": int, "seed": int, "upsample": int, "tile": int, "strength": float, "noise_level": float}
TEXTS = ("weights", "init", "loss", "device")
SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def entries(methods: Any, options: Mapping[str, Any], complex_object: bool) -> tuple[dict[str, Job], str | None]:
    """A job for each of `methods`, by a label of its own; and the label of the start that they share, if any do."""
    if isinstance(methods, str) or not isinstance(methods, Sequence | Mapping):
        methods = [methods]
    if not isinstance(methods, Mapping):
        methods = [each for entry in methods for each in (USUAL[complex_object] if entry == "usual" else [entry])]
    jobs: dict[str, Job] = {}
    for given, entry in methods.items() if isinstance(methods, Mapping) else zip(itertools.repeat(None), methods):
        label, chosen = _entry(entry, options, complex_object)
        job = Job.of(chosen, complex_object, Monitor())
        jobs[_unused(str(given) if given is not None else label or job.name, jobs)] = job
    if not jobs:
        raise InputError("nothing to compare; give at least one method")
    if not any(isinstance(job.method, WarmStarted) for job in jobs.values()):
        return jobs, None
    settings = {key: value for key, value in options.get("settings", {}).items() if key == "likelihood"}
    start = Job.of(
        _options({**options, "prior": START, "weights": None, "settings": settings}), complex_object, Monitor()
    )
    label = next((label for label, job in jobs.items() if job.identity == start.identity is not None), None)
    label = label or _unused(START, jobs)
    return jobs | {label: jobs.get(label, start)}, label


def starts_alike(job: Job, start: Job) -> bool:
    def shaping(each: Job) -> tuple[Any, ...]:
        given = each.options
        return each.likelihood, id(given.init), given.steps == 0, given.noise_level, given.calibrate, given.upsample

    return isinstance(job.method, WarmStarted) and shaping(job) == shaping(start)


def _unused(label: str, taken: Collection[str]) -> str:
    numbered = itertools.chain([label], (f"{label} {number}" for number in itertools.count(2)))
    return next(each for each in numbered if each not in taken)


def _options(values: Mapping[str, Any]) -> Options:
    if unknown := set(values) - set(Options.__dataclass_fields__):
        raise InputError(f"unknown option {unknown.pop()!r}; a method's own settings go in settings={{...}}")
    return Options(**values)


def _entry(entry: Any, common: Mapping[str, Any], complex_object: bool) -> tuple[str | None, Options]:
    """The label that it suggests, and its options."""
    own: dict[str, Any] = {}
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping):
        entry, own = entry[0], dict(entry[1])
    elif isinstance(entry, Mapping):
        own = dict(entry)
        entry = own.pop("method", None) or own.pop("prior", "auto")
    label, settings = None, {**common.get("settings", {}), **own.get("settings", {})}
    if isinstance(entry, str):
        head, *pairs = entry.split("@")
        written, _, name = head.rpartition("=")
        label, entry = written or entry, name
        for key, _, text in (pair.partition("=") for pair in pairs):
            if key in _settings_of(name, complex_object):
                settings[key] = text
                own |= {"steps": None} if key == "steps" else {}
            elif key in (*NUMBERS, *TEXTS, "calibrate"):
                own[key] = _value(key, text)
            else:
                settings[key] = text
    role = METHODS[entry].role if isinstance(entry, str) and entry in METHODS else "prior"
    return label, _options({**common, **own, role: entry, "settings": settings})


def _settings_of(name: str, complex_object: bool) -> Collection[str]:
    name = automatic(complex_object) if name == "auto" else name
    return (METHODS.get(name) or find_method(name, "prior")[1]).settings()


def _value(key: str, text: str) -> Any:
    try:
        return SWITCHES[text.lower()] if key == "calibrate" else NUMBERS.get(key, str)(text)
    except (KeyError, ValueError) as error:
        raise InputError(f"@{key}={text}: give {'true or false' if key == 'calibrate' else 'a number'}") from error
