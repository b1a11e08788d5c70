"""Whether a result can be trusted: by what it leaves of the frames, and by what the frames leave to the prior."""

from typing import Any

from fpinv.instruments.microscope.calibration.setups import doubts_pixel_size, scale_mistakes, unstated_exposure
from fpinv.instruments.microscope.estimator.schedule import FINAL_STEPS
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.physics.leds import MicroscopeModel
from fpinv.result import StopReason, Verdict, worst

# Shares of the frames' structure that are left, and of the detail that is guessed: doubtful above the first, and
# failed above the second.
UNEXPLAINED = (0.1, 0.5)
GUESSED = (0.3, 0.9)


def _rank(value: float, bounds: tuple[float, float]) -> Verdict:
    return list(Verdict)[sum(not value <= bound for bound in bounds)]


def judge(
    plan: Plan,
    model: MicroscopeModel,
    said: dict[str, Any] | None,
    residuals: Residuals,
    guessed: float,
    reason: StopReason,
) -> tuple[Verdict, tuple[str, ...], dict[str, float]]:
    """The verdict, its notes, and the figures that it rests on. `said` holds the calibration's `changes`."""
    unexplained, job, notes = max(residuals.surely_left(), 0.0), plan.search.job, []
    fit, detail = _rank(unexplained, UNEXPLAINED), _rank(guessed, GUESSED)
    if reason == StopReason.INTERRUPTED:
        return Verdict.DOUBTFUL, ("the solve was interrupted",), {}
    if fit != Verdict.GOOD:
        if not job.method.needs.calibrated:
            fit, cause = (
                Verdict.DOUBTFUL,
                f"{job.name} takes the microscope as stated; leave out --method to calibrate it",
            )
        elif 0 < (job.options.steps or 0) < FINAL_STEPS:
            fit, cause = Verdict.DOUBTFUL, "leave out --steps"
        elif not job.options.calibrate:
            cause = "leave out --no-calibrate"
        else:
            cause = "the specimen may be too thick, or may have moved; or check the setup with `fpinv inspect`"
        notes.append(f"the result fits the frames poorly, and leaves {unexplained:.0%} of their structure: {cause}")
    if detail != Verdict.GOOD:
        notes.append(
            f"the frames leave {guessed:.0%} of the fine detail to the prior; take more frames or light, or refocus"
        )
    if plan.found.inverted:
        notes.append(
            "as stated, the light would converge, as no bare LED's does; so the phase's sign was turned, "
            "and with it the LEDs' axes by 180 degrees"
        )
    if plan.found.moved:
        notes.append("the microscope has moved since its calibration, and was calibrated anew")
    if factor := unstated_exposure(model):
        notes.append(f"the dark field was taken to be exposed {factor:.2g} times as long as stated; state exposures_ms")
    mistakes = scale_mistakes(plan.cleaner.capture.setup, said) if said else []
    scale = Verdict.DOUBTFUL if said and doubts_pixel_size(plan.cleaner.capture.setup, said) else Verdict.GOOD
    return (
        worst([fit, detail, scale]),
        (*notes, *mistakes),
        {"unexplained": round(unexplained, 4), "guessed": round(guessed, 3)},
    )
