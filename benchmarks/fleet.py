"""Sixty simulated microscopes, by DATA/fleet/fleet.py on one thread."""

import json
import runpy
import sys

from benchmarks.measuring import ONE_THREAD, heading, process, row


def measure(arguments):
    script = arguments.data / "fleet/fleet.py"
    cases = [
        json.loads(line) for line in process(sys.executable, script, environment=ONE_THREAD).printed if line[0] == "{"
    ]
    tally = runpy.run_path(str(script))["tally"]
    heading("Capture", *tally(cases))
    for kind in dict.fromkeys(case["kind"] for case in cases):
        row(kind, *tally([case for case in cases if case["kind"] == kind]).values())
    row("all", *tally(cases).values())
    heading(*cases[0])
    for case in cases:
        if case["noted"] or max(case["field"], case["detail"]) > 0.6:
            row(*case.values())
