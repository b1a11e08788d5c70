"""Clocks, peak memory and floors, and the tables that they are printed in."""

import math
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}

# A child's peak memory starts from its parent's, so a small process stands between.
_GO_BETWEEN = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Process(NamedTuple):
    seconds: float
    gigabytes: float
    printed: list[str]


def process(*command, environment=None):
    run = subprocess.run(
        [sys.executable, "-c", _GO_BETWEEN, *map(str, command)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(run.stderr)
    *printed, last = run.stdout.splitlines()
    seconds, kibibytes = map(float, last.split())
    return Process(seconds, kibibytes * 1024 / 1e9, printed)


def command_line(*arguments, environment=None):
    return process(sys.executable, "-m", "fpinv", *arguments, environment=environment)


def now():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(function, repeats=1):
    """The median."""
    spans = []
    for _ in range(repeats):
        started = now()
        function()
        spans.append(now() - started)
    return statistics.median(spans)


class _Kernels(TorchDispatchMode):
    seconds = 0.0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if not any(
            name in function.__name__ for name in ("_fft_", "convolution", "bmm", "sampled_addmm", "embedding_bag")
        ):
            return function(*arguments, **options or {})
        started = time.perf_counter()
        result = function(*arguments, **options or {})
        self.seconds += time.perf_counter() - started
        return result


def floor(function):
    """The seconds that `function` spends inside the library's FFTs, convolutions and the products that stand in for
    FFTs. Not measured on a GPU."""
    if DEVICE.type == "cuda":
        return math.nan
    with _Kernels() as kernels:
        function()
    return kernels.seconds


def psnr(images, truths):
    """The mean over a batch (batch, channel, rows, columns), in dB."""
    return float(-10 * (images.detach().clamp(0, 1) - truths).square().mean((1, 2, 3)).log10().mean())


def heading(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def _text(cell):
    """Numbers get three digits; NaN was not measured."""
    if not isinstance(cell, float):
        return str(cell)
    return "" if math.isnan(cell) else f"{cell:.3g}"


def row(*cells):
    print("|", " | ".join(map(_text, cells)), "|", flush=True)
