"""`fpinv.solve_series`, and the one way in which a capture of a series is solved."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fpinv.api import solve_batch
from fpinv.calibration import Calibration
from fpinv.capture import Capture
from fpinv.instruments import instrument_of
from fpinv.io.captures import load_series
from fpinv.job import Job
from fpinv.options import Options
from fpinv.result import Result
from fpinv.series import Series
from fpinv.solvers.driver import Callback, Monitor


def solve_time(capture: Capture, job: Job, previous: Result | None, calibration: Calibration | None) -> Result:
    """`previous` is the latest sound result at this position, unless this time starts the position or a process's
    share of it. `calibration` is that of the first sound result of the whole series, once there is one."""
    options, same = job.options, previous is not None and previous.centre_frame.shape[:2] == capture.size
    if job.method.needs.calibrated and calibration and calibration.channels:
        calibrated = all(each.setup.microscope[0].calibrated for each in calibration.channels)
        # The first time may have found that the microscope has moved since the user's own calibration.
        options = replace(options, calibration=calibration if calibrated else options.calibration)
        options = replace(
            options, previous=previous if same else None, upsample=previous.upsample if previous else options.upsample
        )
    return solve_batch([capture], replace(job, options=options))[0]


def is_sound(summary: Mapping[str, Any]) -> bool:
    """Whether later captures may build on its result."""
    return summary.get("verdict") != "failed"


def solve_series(
    series: Any, prior: Any = "auto", *, setup: Any = None, callback: Callback | None = None, **options: Any
) -> Iterator[Result]:
    """Each time's result as soon as it is solved, position by position. Only one capture is in memory at once.

    `series` is a `Series`, or anything that `load_series` takes. The other arguments are those of `solve`.
    `solve_into` also saves a series, resumes it, and shares it out.
    """
    series = series if isinstance(series, Series) else load_series(series, setup)
    job = Job.of(Options(prior, **options), instrument_of(series.setup).complex_object, Monitor(callback))
    calibration = None
    for position in series.positions:
        previous = None
        for time in range(position.times):
            with job.monitor.catching_interrupts():
                result = solve_time(position.read(time), job, previous, calibration)
            yield result
            if job.monitor.interrupted:
                return
            if is_sound(result.summary):
                previous, calibration = result, calibration or result.calibration
