"""The first descent, from the start that suits the specimen."""

from collections.abc import Collection

from torch import Tensor
from torch.nn.functional import avg_pool2d

from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT, Flaws
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import BRIGHT, LEAST_STEPS, OPENING, Schedule
from fpinv.instruments.microscope.estimator.start import starts_clear
from fpinv.instruments.microscope.patches import patch_of
from fpinv.physics.leds import MicroscopeModel
from fpinv.solvers.driver import Monitor

GLANCE_PX = 128
DARKENING = 1.2  # the amplitude's slopes over the phase's; a clear specimen's are at most about 1


def opened(
    scene: Scene,
    model: MicroscopeModel,
    margin: int,
    flaws: Flaws | None,
    free: Collection[str],
    schedule: Schedule,
    monitor: Monitor,
    name: str = "starting",
) -> Estimate:
    """Defocus shifts oblique frames apart, so that an absorbing specimen looks clear too. From a clear start its
    absorption would be fitted as phase, and the prior would learn that and hold on to it."""
    first = Estimate.first(scene, model, margin, flaws)
    if (clear := starts_clear(first.specimen)).any():
        even = Estimate.first(scene.cropped(patch_of(scene.size, GLANCE_PX)), model, margin, flaws, clear=False)
        if (mistaken := clear & _absorbs(even.refine(BRIGHT, LEAST_STEPS, LIGHT, monitor, name))).any():
            first = Estimate.first(scene, model, margin, flaws, clear=~mistaken)
    return schedule.run(first, OPENING, free, monitor, name)


def _absorbs(estimate: Estimate) -> Tensor:
    """(batch,): whether a fit that favoured neither put more into the amplitude than into the phase."""
    half_period = estimate.specimen.fineness / estimate.model.pupil_cycles / 2  # finer slopes are mostly noise
    planes = avg_pool2d(estimate.seen(), max(1, round(half_period)))
    amplitude, phase = (planes.diff(dim=2).square().mean((2, 3)) + planes.diff(dim=3).square().mean((2, 3))).unbind(1)
    return amplitude > DARKENING**2 * phase * planes[:, 0].square().mean((1, 2))
