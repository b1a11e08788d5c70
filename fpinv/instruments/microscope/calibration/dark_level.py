"""The dark level under frames that are all bright.

It passes for a weaker specimen in brighter light, and a descent cannot follow that long valley. So it is stepped along.
"""

from dataclasses import replace

import torch

from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.schedule import ALL, Schedule, Stage
from fpinv.solvers.driver import Monitor

MATTERS = 0.04  # of the frames' level
MOST_STEPS, STAGES = 4, (Stage(ALL, 12),)
CLEARLY = 0.005  # nats for each sample


def with_dark_level(estimate: Estimate, schedule: Schedule, monitor: Monitor) -> Estimate:
    """Of a batch of one."""
    scene = estimate.scene
    share = float((scene.dark_spread / scene.levels).nanmedian())
    if not share > MATTERS or estimate.dark_field[0, scene.in_use].any():
        return estimate

    def fitted(start: Estimate, steps: int) -> Estimate:
        """With so many more of the scene's `dark_spread`, and the specimen that then gives nearly the same frames."""
        kept, specimen = 1 - steps * share / (1 - share * float(start.flaws["dark"])), start.specimen
        amplitude, phase = specimen.planes.split(1, 1)
        planes = torch.cat([(amplitude.mean() + (amplitude - amplitude.mean()) / kept) * kept**0.5, phase / kept], 1)
        moved = replace(
            start.changed(dark=start.flaws["dark"] + steps),
            specimen=replace(specimen, planes=planes, whitening=specimen.whitening * kept),
        )
        return schedule.run(moved, STAGES, ("gains", "exposures", "phase"), monitor, "calibrating")

    best = fitted(estimate, 0)
    for done in range(MOST_STEPS):
        rival = fitted(best if done else estimate, 1)
        if monitor.interrupted or not rival.objective < best.objective - CLEARLY:
            break
        best = rival
    return best
