"""From a stated microscope to the one that took a patch's frames."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.calibration.candidates import Candidate, best_start
from fpinv.instruments.microscope.calibration.dark_level import with_dark_level
from fpinv.instruments.microscope.estimator.brightness import in_stated_unit
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import BRIGHTNESS, EVERYTHING, FOCUS, LIGHT, SPREADS, Flaws
from fpinv.instruments.microscope.estimator.opening import opened
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import (
    CALIBRATING,
    CALIBRATING_OUTER,
    INNER,
    NEAR,
    OUTER,
    Schedule,
)
from fpinv.physics.leds import MicroscopeModel
from fpinv.solvers.driver import Monitor

MARGIN_PX = 32
# Where the setup is silent: an LED's deviation in pupil radii, the wavelength's as a share of it, and a pixel's fill.
USUAL = {"size": 0.025, "bandwidth": 0.012, "fill": 0.9}
MOVED = 0.5  # of the pose's usual spread


@dataclass(frozen=True)
class Found:
    estimate: Estimate
    orientation: str = "as given"
    changed: bool = True
    moved: bool = False  # whether a calibration that was to be reused no longer held
    inverted: bool = False  # whether the light seems to converge, so that the phase has the wrong sign
    free_field: Tensor | None = None  # (1, 1, rows, columns): of quiet frames, the inner ones', in place of a specimen


def margin_for(scene: Scene) -> int:
    """The tails of the point spread function fall slowly, and the phase's lowest frequencies are read from them."""
    return min(2 * MARGIN_PX, max(MARGIN_PX, min(scene.size) // 4))


def calibrate(
    scene: Scene,
    stated: MicroscopeModel,
    schedule: Schedule,
    monitor: Monitor,
    outer: bool = True,
    start: Candidate | None = None,
) -> Found:
    """On the frames near the axis, and then on any `outer` ones."""
    usual = {
        name: torch.full_like(stated.na, value) * (stated.na if name == "size" else 1) for name, value in USUAL.items()
    }
    stated = replace(
        stated, **{name: getattr(stated, name).where(getattr(stated, name) > 0, value) for name, value in usual.items()}
    )
    start = start or best_start(scene, stated, monitor)
    estimate = opened(scene, start.stated(stated), MARGIN_PX, start.flaws, BRIGHTNESS, schedule, monitor, "calibrating")
    free = set(EVERYTHING) - set(start.held)
    estimate = schedule.run(estimate, CALIBRATING, free, monitor, "calibrating")
    estimate = calibrate_outer(estimate, free, schedule, monitor) if outer else estimate
    return Found(in_stated_unit(with_dark_level(estimate, schedule, monitor)), start.orientation)


def calibrate_outer(estimate: Estimate, free: Collection[str], schedule: Schedule, monitor: Monitor) -> Estimate:
    """With the frames far from the axis, if there are any."""
    if len(estimate.frames(NEAR)) == len(estimate.frames()):
        return estimate
    return schedule.run(estimate, CALIBRATING_OUTER, set(free) - {"fill"}, monitor, "calibrating")


def refocus(scene: Scene, known: MicroscopeModel, schedule: Schedule, monitor: Monitor) -> Found:
    """On a microscope that is calibrated already, fit only what changes between captures. One that has moved since
    is calibrated anew."""
    best = best_start(scene, known, monitor, thorough=False)
    spread = known.na.new_tensor([SPREADS["offset"] * known.widest_na] * 2 + [2 * SPREADS["height"], SPREADS["turn"]])
    if "pose" in best.flaws and (best.flaws["pose"].abs() > MOVED * spread).any():
        return replace(calibrate(scene, known, schedule, monitor), moved=True)
    focus = {name: value for name, value in best.flaws.items() if name == "defocus"}
    return Found(fit_specimen(scene, known, set(FOCUS) - set(best.held), schedule, monitor, focus))


def fit_specimen(
    scene: Scene,
    model: MicroscopeModel,
    free: Collection[str],
    schedule: Schedule,
    monitor: Monitor,
    flaws: Flaws | None = None,
    margin: int = MARGIN_PX,
) -> Estimate:
    """Under a microscope that is known but for the `free` flaws, which start from `flaws`."""
    estimate = fit_bright_field(scene, model, free, schedule, monitor, flaws, margin)
    # Large frames' bright field has settled the pupil by now, and holding it spares a third of each later step.
    return widen(estimate, LIGHT if schedule.large else free, schedule, monitor)


def fit_bright_field(
    scene: Scene,
    model: MicroscopeModel,
    free: Collection[str],
    schedule: Schedule,
    monitor: Monitor,
    flaws: Flaws | None,
    margin: int,
) -> Estimate:
    """The first half of `fit_specimen`."""
    return schedule.run(opened(scene, model, margin, flaws, LIGHT, schedule, monitor), INNER[:1], free, monitor)


def widen(estimate: Estimate, free: Collection[str], schedule: Schedule, monitor: Monitor) -> Estimate:
    """From the bright field's specimen to that of all the frames."""
    estimate = schedule.run(estimate, INNER[1:], free, monitor)
    return (
        schedule.run(estimate, OUTER, LIGHT, monitor)
        if estimate.variances[:, estimate.frames()].isnan().any()
        else estimate
    )
