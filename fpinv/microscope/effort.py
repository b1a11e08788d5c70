"""How many steps each stage of a microscope's solve takes."""

import math
from dataclasses import dataclass

from fpinv.problem import Polish

FULL_STEPS, SENSOR_STEPS = 15, 4
SMALL_PIXELS, SENSOR_PIXELS = 96**2, 512**2
FINE, COARSE = 1e-4, 7e-3  # tolerances: a step on large frames must change more to be worth its time


@dataclass(frozen=True)
class Effort:
    calibration: int  # at most, fitting the microscope to all the frames
    inner: tuple[int, int]  # on the inner frames: the first run finds the noise level that the second one uses
    outer: int  # on all the frames, with no prior
    polish: Polish  # then, under the prior

    @classmethod
    def of(cls, size: tuple[int, int], steps: int | None) -> "Effort":
        """For frames of `size`: small ones can afford more. Asking for a few `steps` shortens every stage;
        asking for none leaves the other stages as they are."""
        pixels = math.prod(size)
        polish = Polish(
            steps or (FULL_STEPS if pixels < SENSOR_PIXELS else SENSOR_STEPS),
            FINE if steps or pixels <= SMALL_PIXELS else COARSE,
        )
        inner = (min(14, 4 + 2 * polish.steps), min(30, 3 * polish.steps))
        return cls(min(40, 3 * ((steps or FULL_STEPS) - 1)), inner, 3 if polish.steps >= 8 else 0, polish)
