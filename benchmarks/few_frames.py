"""The learned prior against total variation, and designed patterns against the fleet's own.

python -m benchmarks.few_frames DATA FIRST_SEED STOP_SEED
"""

import runpy
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import fpinv


def measure(fleet, seed):
    """The kind of a simulated capture, and the detail error of each way to solve it."""

    def error(case, **options):
        return fleet["errors"](fpinv.solve(fpinv.load(case.frames, setup=case.setup), **options).field, case)[1]

    case = fleet["draw"](seed)
    errors = {"tv": error(case, prior="tv"), "auto": error(case)}
    if case.kind in ("coded", "dpc"):
        designed = fleet["draw"](seed, patterns=lambda setup: fpinv.design(setup, len(case.frames)).leds.patterns)
        errors["designed"] = error(designed)
    if case.kind == "dpc":
        errors["dpc"] = error(case, method="dpc")
    return case.kind, case.specimen, errors


if __name__ == "__main__":
    fleet, groups = runpy.run_path(str(Path(sys.argv[1], "fleet/fleet.py"))), defaultdict(list)
    for seed in range(*map(int, sys.argv[2:4])):
        kind, specimen, errors = measure(fleet, seed)
        print(seed, kind, specimen, *(f"{name} {error:.3f}" for name, error in errors.items()), flush=True)
        for group in (kind, specimen, *["all but single"] * (kind != "single")):
            groups[group].append(errors)
    for group, rows in sorted(groups.items()):
        names = [name for name in rows[0] if all(name in row for row in rows)]
        columns = {name: [row[name] for row in rows] for name in names}
        figures = (
            f"{name} {np.median(each):.3f} / {np.exp(np.log(each).mean()):.3f}" for name, each in columns.items()
        )
        print(f"{group}, {len(rows)} cases, median / geometric mean:", *figures, sep="  ")
