"""Fast starts for the flaws, ranked by the objective after a short fit of the bright field."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fpinv.devices import batched
from fpinv.instruments.microscope.calibration.brightfield import Alignment, align
from fpinv.instruments.microscope.calibration.parabola import vertex
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import BRIGHTNESS, LIGHT, SPREADS, Flaws, hardly_shows_focus
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import FOCUSING, TRIAL, Schedule, Stage
from fpinv.instruments.microscope.patches import patch_of
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.panel import ORIENTATIONS, oriented
from fpinv.solvers.driver import Monitor

RADIUS_BINS, LEAST_SIDE, MARGIN_PX = 18, 48, 12  # a trial's patch is sized so that the pupil has about this radius
DEFOCUS_STEP, DEFOCUS_REACH = 0.5, 8.0  # radians of the Zernike mode
FINE_STEP, SHORT_FIT_BIAS = 0.2, 1.25
# Where the frames cannot tell, a lab has focused to within so many radians. Beyond, it costs nats a sample.
FOCUSED, OUT_OF_FOCUS = 0.15, 0.014
DECISIVE = 0.15  # nats a sample by which the bright field prefers a start, that need no second opinion
HEIGHT_SHARE = 0.3  # of what the bright field says of the height, which a strong specimen biases


@dataclass(frozen=True)
class Candidate:
    orientation: str = "as given"
    flaws: Flaws = field(default_factory=dict)
    cost: float = 0.0  # the bright field's own negative log evidence, for each sample
    held: tuple[str, ...] = ()  # the flaws that a descent would only bias

    @classmethod
    def of(cls, found: Alignment, flaws: Flaws | None = None) -> "Candidate":
        return cls(found.orientation, flaws or found.flaws, math.log(1 - min(found.explained, 0.9)))

    def stated(self, model: MicroscopeModel) -> MicroscopeModel:
        return replace(model, sines=oriented(model.sines, self.orientation))


def rank(
    scene: Scene,
    stated: MicroscopeModel,
    candidates: list[Candidate],
    monitor: Monitor,
    stages: Sequence[Stage] = TRIAL,
    free: Collection[str] = BRIGHTNESS,
) -> Tensor:
    """The objective (candidates,) of each, with its own cost."""
    measured = max(0.01, float(scene.measured_share()))
    side = max(LEAST_SIDE, round(RADIUS_BINS / stated.pupil_cycles / math.sqrt(measured)))
    patch = replace(scene, periodic=scene.periodic and max(scene.size) <= 2 * side).cropped(patch_of(scene.size, side))
    starts = [Estimate.first(patch, each.stated(stated), MARGIN_PX, each.flaws) for each in candidates]
    margin = max(
        length - seen for start in starts for length, seen in zip(start.specimen.grid, patch.size, strict=True)
    )
    together = batched([replace(start, specimen=starts[0].specimen) for start in starts])
    estimate = Schedule().run(
        Estimate.first(together.scene, together.stated, margin, together.flaws),
        stages,
        free,
        monitor,
    )
    return estimate.objective.cpu() + torch.tensor([each.cost for each in candidates])


def best_start(scene: Scene, stated: MicroscopeModel, monitor: Monitor, thorough: bool = True) -> Candidate:
    """Unless `thorough`, the orientation and the aperture are known."""
    if not (alignments := align(scene.amplitudes[0].square(), stated, len(ORIENTATIONS) if thorough else 1, thorough)):
        return _by_search(scene, stated, monitor, thorough)
    candidates = [Candidate.of(alignments[0])]
    for free in (False, True):
        found = [each for each in alignments[1:] if each.any_aperture == free]
        for each in {id(one): one for one in (*found[:1], *sorted(found, key=lambda one: -one.explained)[:1])}.values():
            pose, shrunk = each.flaws["pose"], each.flaws["pose"].new_tensor([1, 1, HEIGHT_SHARE, 1])
            if not free:
                candidates.append(Candidate.of(each, {**each.flaws, "pose": pose * shrunk}))
            if abs(each.flaws["na"] if free else pose[0, 2]) > (1 if free else 1.3) * SPREADS["height"]:
                candidates.append(Candidate.of(each))
    least = min(each.cost for each in candidates)
    candidates = [each for each in candidates if each.cost < least + DECISIVE]
    return candidates[int(rank(scene, stated, candidates, monitor).argmin())] if candidates[1:] else candidates[0]


def _by_search(scene: Scene, stated: MicroscopeModel, monitor: Monitor, thorough: bool) -> Candidate:
    """Where the bright field cannot be aligned: step through the focus."""

    def at(defocus: float, orientation: str = "as given") -> Candidate:
        cost = OUT_OF_FOCUS * defocus**2 / (defocus**2 + FOCUSED**2)
        return Candidate(orientation, {"defocus": torch.full_like(stated.na, defocus)}, cost)

    def sweep(middle: float, step: float, reach: int, stages: Sequence[Stage], free: Collection[str]) -> float:
        """So many steps either way, and onwards for as long as the objective falls."""
        sizes, values = [middle + step * each for each in range(-reach, reach + 1)], dict[float, float]()
        while sizes and not monitor.interrupted:
            values |= zip(
                sizes, rank(scene, stated, [at(size) for size in sizes], monitor, stages, free).tolist(), strict=True
            )
            best = min(values, key=values.__getitem__)
            way = (best == max(values)) - (best == min(values))
            sizes = [best + way * step * (1 + each) for each in range(reach) if way and abs(best) < DEFOCUS_REACH]
        return _least(values) if values else middle

    # The gains of a pattern's LEDs even out, and its sweep is only a first one: dark frames or longer fits follow.
    single = stated.patterns.single
    defocus = sweep(0, DEFOCUS_STEP, 3, TRIAL if single else TRIAL[:1], BRIGHTNESS if single else LIGHT)
    if hardly_shows_focus(stated, scene):  # then short fits, and any descent, end too near the focus
        defocus = sweep(defocus * SHORT_FIT_BIAS, FINE_STEP, 1, FOCUSING, (*LIGHT, "phase"))
        return replace(at(defocus), held=("defocus",))
    if not (thorough and single):
        return at(defocus)
    # Few frames hardly tell the orientations apart, and the stated one is the likeliest.
    turned = [replace(at(defocus, name), cost=0 if name == "as given" else DECISIVE) for name in ORIENTATIONS]
    return turned[int(rank(scene, stated, turned, monitor).argmin())]


def _least(objectives: dict[float, float]) -> float:
    """Between evenly spaced trials. The residual's variance is nearly a parabola in the defocus."""
    sizes = sorted(objectives)
    values = torch.tensor([objectives[size] for size in sizes], dtype=torch.float64)
    best = min(max(int(values.argmin()), 1), len(sizes) - 2)
    variances = (2 * (values - values.min())).exp().nan_to_num(1, 1e9)
    return sizes[best] + (sizes[1] - sizes[0]) * vertex(*variances[best - 1 : best + 2].tolist())
