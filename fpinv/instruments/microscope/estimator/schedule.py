"""Which frames each descent takes, and for how long at most. The bright field comes first: it is nearly linear."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fpinv.devices import mapped
from fpinv.instruments.microscope.estimator.brightness import match_dark_field, match_gains
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.physics.optics import Size
from fpinv.problem import Effort
from fpinv.solvers.driver import Monitor


class Stage(NamedTuple):
    within: float  # pupil radii
    steps: int
    rounds: int = 1  # at most: it is run again for as long as the objective falls


BRIGHT, NEAR, ALL = 1.0, 2.0, math.inf
OVERLAPPING = 1.75  # the bright field, and the dark-field frames that overlap it most
OPENING = (Stage(BRIGHT, 10),)
TRIAL = (Stage(BRIGHT, 7), Stage(BRIGHT, 7))
FOCUSING = (Stage(BRIGHT, 10), Stage(BRIGHT, 14), Stage(BRIGHT, 20))
PROBING = (Stage(BRIGHT, 12), Stage(OVERLAPPING, 14))
CALIBRATING = (Stage(BRIGHT, 12), Stage(BRIGHT, 12), Stage(NEAR, 20, 4))
CALIBRATING_OUTER = (Stage(ALL, 15),)
INNER = (Stage(BRIGHT, 14, 3), Stage(OVERLAPPING, 22, 3))
OUTER = (Stage(ALL, 8),)
FOLLOWING = (Stage(BRIGHT, 8), Stage(OVERLAPPING, 16), Stage(ALL, 0))  # from the specimen of the time before
FINAL_STEPS = 15
TOLERANCES = (1e-4, 7e-3)  # a step on large frames must change more to be worth its time
SHARES = {200**2: 1.0, 500**2: 0.7, math.inf: 0.45}  # of the steps, that frames of up to so many pixels can afford
FALLING = 0.03  # nats for each sample, in a round
LEAST_STEPS = 4  # a descent that is due fewer is not worth its probing


@dataclass(frozen=True)
class Schedule:
    share: float = 1.0  # of each stage's steps
    large: bool = False

    @classmethod
    def of(cls, size: Size, steps: int | None, light: bool = True) -> "Schedule":
        """Small frames can afford more. Asking for a few `steps` shortens every stage, and asking for many gives each
        its full length; asking for none leaves the other stages as they are. The steps of a method that is not `light`
        say nothing of how good a start is wanted."""
        if steps:
            return cls(min(1.0, (steps + 3) / (FINAL_STEPS + 3)) if light else 1.0)
        share = next(share for pixels, share in SHARES.items() if math.prod(size) <= pixels)
        return cls(share, share < 1)

    @property
    def final(self) -> Effort:
        return Effort(round(FINAL_STEPS * self.share**2), TOLERANCES[self.large])

    def run(
        self,
        estimate: Estimate,
        stages: Sequence[Stage],
        free: Collection[str],
        monitor: Monitor,
        name: str = "starting",
    ) -> Estimate:
        for within, steps, rounds in stages:
            if "gains" in free and estimate.variances.isnan().all():
                estimate = match_gains(estimate, within)
            if "dark_field_exposure" in free:
                estimate = match_dark_field(estimate, within)
            cheap = self.large and within <= BRIGHT and 2 * len(estimate.frames(within)) < len(estimate.frames())
            estimate, due = estimate.extend_spectrum(within, monitor), steps * (1 if cheap else self.share)
            going = torch.ones_like(estimate.gain, dtype=torch.bool)
            # A sequential pass nearly settles an outer frame, unless several LEDs light it.
            spared = within == ALL and due < LEAST_STEPS and (estimate.stated.patterns.single or not steps)
            for _ in range(0 if spared else math.ceil(rounds * self.share)):
                refined = estimate.refine(within, max(LEAST_STEPS, round(due)), free, monitor, name)
                estimate = refined if going.all() else mapped(partial(_where, going), refined, estimate)
                if not (going := going & (estimate.gain > FALLING)).any():
                    break
        return estimate


def _where(items: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """`new` (batch, ...) for some `items` (batch,), so that no item's rounds depend on its companions."""
    return new.where(items.view(-1, *[1] * (new.ndim - 1)), old)
