"""The learned prior against `tv`, designed patterns against the fleet's own, and error bars against errors.

python -m benchmarks.few_frames DATA FIRST_SEED STOP_SEED
"""

import runpy
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import fpinv


def error_bars(fleet, result, case):
    """The stated deviations of amplitude and of phase over their real errors, as root mean squares."""
    found, truth, _ = fleet["aligned"](result.field, case)
    lit = abs(truth) > 0.3
    amplitude = np.sqrt(np.mean(result.amplitude_deviation**2)) * abs(truth).mean() / result.amplitude.mean()
    phase = np.sqrt(np.mean(result.phase_deviation[result.amplitude > 0.3 * result.amplitude.mean()] ** 2))
    return amplitude / (abs(found) - abs(truth)).std(), phase / np.angle(found / truth)[lit].std()


def measure(fleet, seed):
    """The kind of a simulated capture, its specimen, the detail error of each way to solve it, and its `error_bars`."""

    def solved(case, **options):
        return fpinv.solve(fpinv.load(case.frames, setup=case.setup), **options)

    def error(case, **options):
        return fleet["errors"](solved(case, **options).field, case)[1]

    case = fleet["draw"](seed)
    default = solved(case, uncertainty=True)
    errors = {"auto": fleet["errors"](default.field, case)[1]}
    if case.kind != "single":
        errors["tv"] = error(case, prior="tv")
    if case.kind in ("coded", "dpc"):
        designed = fleet["draw"](seed, patterns=lambda setup: fpinv.design(setup, len(case.frames)).leds.patterns)
        errors["designed"] = error(designed)
    if case.kind == "dpc":
        errors["dpc"] = error(case, method="dpc")
    return case.kind, case.specimen, errors, error_bars(fleet, default, case)


if __name__ == "__main__":
    fleet, groups = runpy.run_path(str(Path(sys.argv[1], "fleet/fleet.py"))), defaultdict(list)
    bars = []
    for seed in range(*map(int, sys.argv[2:4])):
        kind, specimen, errors, ratios = measure(fleet, seed)
        bars.append(ratios)
        print(
            seed,
            kind,
            specimen,
            *(f"{name} {error:.3f}" for name, error in errors.items()),
            *np.round(ratios, 2),
            flush=True,
        )
        for group in [kind] if kind == "single" else [kind, "all but single"]:
            groups[group].append(errors)
    for group, rows in sorted(groups.items()):
        names = [name for name in rows[0] if all(name in row for row in rows)]
        columns = {name: [row[name] for row in rows] for name in names}
        figures = (
            f"{name} {np.median(each):.3f} / {np.exp(np.log(each).mean()):.3f}" for name, each in columns.items()
        )
        print(f"{group}, {len(rows)} cases, median / geometric mean:", *figures, sep="  ")
    amplitude, phase = (abs(np.log2(bars)) < 1).sum(0)
    print(f"error bars within a factor of 2, of {len(bars)} cases: amplitude {amplitude}, phase {phase}")
