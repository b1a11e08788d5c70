"""Two ways to find how a small patch's microscope departs from what the field's map says of it."""

from collections.abc import Callable

from fpinv.instruments.microscope.calibration.brightfield import Alignment, align
from fpinv.instruments.microscope.estimator.flaws import LIGHT, PUPIL, Flaws, hardly_shows_focus
from fpinv.instruments.microscope.estimator.opening import opened
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import BRIGHT, PROBING, Schedule
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.physics.leds import MicroscopeModel
from fpinv.solvers.driver import Monitor

MARGIN_PX = 16

Probe = Callable[[Scene, MicroscopeModel], Alignment | None]


def by_alignment(scene: Scene, local: MicroscopeModel) -> Alignment | None:
    """Quick, but it needs whole bright frames of one LED each."""
    return next(iter(align(scene.amplitudes[0].square(), local, 1, False)[1:]), None)


def by_fit(
    scene: Scene, local: MicroscopeModel, light: Flaws, schedule: Schedule, monitor: Monitor
) -> Alignment | None:
    """For any frames. The flaws of the `light` start as given."""
    if not scene.in_use.any():
        return None
    free = (*LIGHT, "pose", *(() if hardly_shows_focus(local, scene) else PUPIL))
    estimate = opened(scene, local, MARGIN_PX, light, LIGHT, schedule, monitor, "calibrating")
    estimate = schedule.run(estimate, PROBING, free, monitor, "calibrating")
    left = Residuals.within(estimate, BRIGHT)
    shown = left.structure.nansum().clamp_min(0)
    flaws = {name: estimate.flaws[name] for name in ("pose", *PUPIL)}
    return Alignment("as given", flaws, float(shown / (shown + left.variances.nansum())))
