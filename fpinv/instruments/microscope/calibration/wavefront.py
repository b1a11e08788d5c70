"""The light's curvature, which a patch hardly shows and a wide field magnifies."""

from dataclasses import replace

from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT
from fpinv.instruments.microscope.estimator.schedule import FALLING, Schedule, Stage
from fpinv.instruments.microscope.levelling import surface_of, thumbnail
from fpinv.physics.leds import Grids
from fpinv.solvers.driver import Monitor

# Frames near the pupil's edge are half lit, and the place of their shadow tells the curvature along with these.
FREE = (*LIGHT, "curvature", "pose", "na", "size", "gains")
STAGES, ROUNDS = (Stage(1.2, 12),), 5
SETTLED = 0.7  # radians, from the middle to a corner


def with_wavefront(estimate: Estimate, height_mm: float | None, monitor: Monitor) -> Estimate:
    """Of a batch of one. The specimen's prior resists a quadratic phase, so whatever of one the bright field has forced
    on the specimen is given to the light, round by round."""
    for done in range(ROUNDS):
        model, specimen = estimate.model, estimate.specimen
        change = (
            surface_of(thumbnail(estimate.seen()[0]), model, estimate.scene.size, height_mm).curvature - model.curvature
        )
        grids = Grids(estimate.scene.size, specimen.grid, specimen.shape)
        phase = replace(model, curvature=change).wavefront(grids)
        if monitor.interrupted or (grids.seen(phase).abs().max() < SETTLED and not done):
            break
        if done and grids.seen(phase).abs().max() < SETTLED and estimate.gain < FALLING:
            break
        planes = specimen.planes.clone()
        planes[:, 1:] -= phase
        estimate = replace(estimate, specimen=replace(specimen, planes=planes))
        estimate = estimate.changed(curvature=estimate.flaws["curvature"] + change)
        estimate = Schedule().run(estimate, STAGES, FREE, monitor, "calibrating")
    return estimate
