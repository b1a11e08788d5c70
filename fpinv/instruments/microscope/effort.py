"""How many steps each stage of a microscope's solve takes."""

import math
from dataclasses import dataclass, replace

from fpinv.problem import Effort

FULL_STEPS = 15
SMALL_PIXELS, SENSOR_PIXELS = 96**2, 512**2
FINE, COARSE = 1e-4, 7e-3  # tolerances: a step on large frames must change more to be worth its time
QUIET = 0.005  # noise that leaves the prior little to do


@dataclass(frozen=True)
class Schedule:
    calibration: int  # at most, fitting the microscope to all the frames
    inner: tuple[int, int]  # on the inner frames: the first run finds the noise level that the second one uses
    outer: int  # on all the frames, with no prior
    polish: Effort  # then, under the prior
    spared: int = 0  # of its steps, on quiet frames

    def polish_under(self, noise: float) -> Effort:
        return replace(self.polish, steps=self.polish.steps - self.spared * (noise < QUIET))

    @classmethod
    def of(cls, size: tuple[int, int], steps: int | None) -> "Schedule":
        """For frames of `size`: small ones can afford more. Asking for a few `steps` shortens every stage, and
        asking for many gives each its full length; asking for none leaves the other stages as they are."""
        pixels = math.prod(size)
        if not steps and pixels >= SENSOR_PIXELS:
            return cls(40, (8, 9), 0, Effort(4, COARSE), spared=1)
        tolerance = FINE if steps or pixels <= SMALL_PIXELS else COARSE
        steps = min(FULL_STEPS, steps or FULL_STEPS)
        inner = (min(14, 4 + 2 * steps), min(30, 3 * steps))
        return cls(min(40, 3 * (steps - 1)), inner, 3 if steps >= 8 else 0, Effort(steps, tolerance))
