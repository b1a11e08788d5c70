"""The dark level under frames that are all bright.

It passes for a weaker specimen in brighter light, and a descent cannot follow that long valley. So it is stepped along.
Only the residuals judge a step: the specimen's prior takes its scale from the specimen, and knows no contrast.
"""

from dataclasses import replace

import torch

from fpinv.instruments.microscope.calibration.parabola import vertex
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import is_all_bright
from fpinv.instruments.microscope.estimator.schedule import ALL, Schedule, Stage
from fpinv.solvers.driver import Monitor

MATTERS = 0.02  # of the frames' level
MOST_STEPS, STAGES = 7, (Stage(ALL, 10),)  # the last is as bright as the darkest pixels
CLEARLY = 0.004  # nats for each sample


def with_dark_level(estimate: Estimate, schedule: Schedule, monitor: Monitor) -> Estimate:
    """Of a batch of one."""
    scene = estimate.scene
    share = float((scene.dark_spread / scene.levels).nanmedian())
    if not share > MATTERS or not is_all_bright(estimate.stated, scene):
        return estimate

    def fitted(start: Estimate, steps: float) -> Estimate:
        """With so many more of the scene's `dark_spread`, and the specimen that then gives nearly the same frames."""
        kept, specimen = 1 - steps * share / (1 - share * float(start.flaws["dark"])), start.specimen
        amplitude, phase = specimen.planes.split(1, 1)
        planes = torch.cat([(amplitude.mean() + (amplitude - amplitude.mean()) / kept) * kept**0.5, phase / kept], 1)
        moved = replace(
            start.changed(dark=start.flaws["dark"] + steps),
            specimen=replace(specimen, planes=planes, whitening=specimen.whitening * kept),
        )
        return schedule.run(moved, STAGES, ("gains", "exposures", "phase"), monitor, "calibrating")

    fits = [fitted(estimate, 0), fitted(estimate, 1)]
    while _left(fits[-1]) < _left(fits[-2]) - CLEARLY / 2 and len(fits) <= MOST_STEPS and not monitor.interrupted:
        fits.append(fitted(fits[-1], 1))
    if monitor.interrupted or len(fits) == 2 or not _left(fits[-2]) < _left(fits[0]) - CLEARLY:
        return fits[0]
    return fitted(fits[-2], vertex(*map(_left, fits[-3:])))


def _left(estimate: Estimate) -> float:
    """In nats for each sample."""
    return float(estimate.variances.log().nanmean()) / 2
