"""PtyLab and fpm-rs, each tuned to the case, against fpinv at its defaults.

The peers run from the scripts in DATA/peers, in environments of their own.
"""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fpinv
from benchmarks import literal
from benchmarks.measuring import ONE_THREAD, command_line, heading, process, row
from fpinv.io.captures import save_capture
from fpinv.io.images import read_image

OUR_STEPS = (1, 2, 3, 4, 6, 8)


class Tuning(NamedTuple):
    peer: str
    ladder: tuple[int, ...]  # iterations to try for the goal, in turn
    final: int  # those of its best run
    arguments: tuple[str, ...] = ()
    led_radius: float | None = None


# The goal, and the settings that a search against the truth found best for each peer.
CASES = {
    "clean64": (0.06, [Tuning("ptylab", (18, 22, 26, 32, 40), 50), Tuning("fpm_rs", (16, 18, 20, 24), 30)]),
    "clean256": (
        0.05,
        [Tuning("ptylab", (36, 42, 46, 51), 300, (), 3.7), Tuning("fpm_rs", (32, 39, 48), 100, (), 3.7)],
    ),
    "flawed128": (0.1, [Tuning("ptylab", (195,), 400, ("calibrate",)), Tuning("fpm_rs", (), 200, ("calibrate",))]),
}


def case(data, name):
    """The frames and their true field."""
    a, b = (read_image(data / "images/fields" / file) for file in ("a.png", "b.png"))
    if name == "flawed128":
        return literal.flawed(a, b, 0)
    field = literal.peer_field(a, b, 4 * int(name.removeprefix("clean")))
    return literal.Microscope().frames(field).astype(np.float32), field


def peer_run(arguments, tuning, iterations, folder, truth):
    """Its error, its solver's seconds, and its process."""
    python = arguments.peers / f"{tuning.peer.replace('_', '-')}-env/bin/python"
    script, radius = arguments.data / f"peers/run_{tuning.peer}.py", tuning.led_radius
    run = process(
        *(python, script, folder / "frames.npy", folder / "field.npy", iterations, *tuning.arguments),
        environment=ONE_THREAD | ({"LED_RADIUS": str(radius)} if radius else {}),
    )
    return literal.field_error(np.load(folder / "field.npy"), truth), float(run.printed[-1]), run


def our_run(folder, truth, *options, environment=None):
    """Likewise."""
    output = folder / "out"
    run = command_line(
        "solve",
        folder / "frames.npy",
        "-o",
        output,
        "--device",
        "cpu",
        "--overwrite",
        *options,
        environment=environment,
    )
    result = fpinv.load_result(output)
    return literal.field_error(result.field, truth), result.summary["solve_seconds"], run


def first_to(goal, runs):
    """The error and solver's seconds of the first of `runs` that reaches `goal`, or else of the last."""
    error, spent = math.nan, math.nan
    for error, spent, _ in runs:  # noqa: B007 (the last is returned)
        if error <= goal:
            break
    return error, spent


def measure(arguments):
    heading("Case", "Solver", "Solver s, one thread", "to an error of", "Process s", "to an error of", "GB")
    for name, (goal, tunings) in CASES.items():
        frames, truth = case(arguments.data, name)
        capture = fpinv.load(frames, literal.THESIS)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save_capture(capture, folder, False)
            for tuning in tunings if arguments.peers else ():
                early = first_to(goal, (peer_run(arguments, tuning, each, folder, truth) for each in tuning.ladder))
                error, _, run = peer_run(arguments, tuning, tuning.final, folder, truth)
                row(name, tuning.peer, *early[::-1], run.seconds, error, run.gigabytes)
            runs = (our_run(folder, truth, "--steps", steps, environment=ONE_THREAD) for steps in OUR_STEPS)
            early = first_to(goal, runs)
            error, _, run = our_run(folder, truth)
            row(name, "**fpinv**", *early[::-1], run.seconds, error, run.gigabytes)
