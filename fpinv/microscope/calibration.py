"""Finding the true microscope from the stated one."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.microscope.brightfield import align
from fpinv.microscope.cleaning import Cleaner, middle
from fpinv.microscope.effort import Effort
from fpinv.microscope.joint import EVERYTHING, fit_jointly
from fpinv.microscope.panel import ORIENTATIONS, oriented
from fpinv.microscope.scene import INNER, Scene
from fpinv.microscope.stages import descended, extended, started
from fpinv.physics.leds import Microscope, Rim
from fpinv.physics.pupil import DEFOCUS
from fpinv.solvers.driver import Monitor

PATCH_RADIUS_BINS = 44  # the patch is sized so that the pupil has about this radius
MARGIN_PX = 16  # enough for the geometry, though not for the slowest phase
TRIAL_RADII, WIDE_TRIAL_RADII, TRIAL_STEPS = 1.4, 2.3, 10
DEFOCUS_TRIALS = (-2.4, -1.5, -0.7, 0, 0.7, 1.5, 2.4)  # radians of the Zernike mode
OFFSET_TRIALS = [(x, y) for x in (0, -0.1, 0.1) for y in (0, -0.1, 0.1)]  # pupil radii
DECISIVE = 1.1  # by how much a rival must fit better to replace what was stated
BEATEN = 1.5  # a rim that fits the other one's object this much worse needs no trial of its own
FREER = 1.2  # with its margin, the general model fits noise better
STALLED = 2.0  # how much worse the periodic model may fit for want of steps alone
EXACT = 0.005  # an amplitude residual this small leaves nothing to calibrate
WHITE = 0.035  # nor does one whose neighbouring pixels are surely less correlated than this
ROUNDS, SETTLED = 4, 0.06  # radians, root mean square
INNER_STEPS = 40  # at most, in a round


@dataclass(frozen=True)
class Calibration:
    microscope: Microscope
    background: Tensor  # (1, frames)
    orientation: str = "as given"
    changed: bool = False
    start: Tensor | None = None  # a `Scene.start` for the whole frames, if one was found on the way


def _is_periodic(scene: Scene) -> bool:
    """Whether the frames' opposite edges join as smoothly as neighbouring lines do, as in a simulation by FFT."""
    frames = scene.amplitudes[:, scene.frames(TRIAL_RADII)]
    for lines in (frames, frames.mT):
        first, second, last, before_last = (lines[:, :, index] for index in (0, 1, -1, -2))
        inside = ((second - first).square() + (last - before_last).square()).nanmean() / 2
        if (first - last).square().nanmean() > 4 * inside:
            return False
    return True


def _short_solve(
    scene: Scene, microscope: Microscope, image: Tensor | None, steps: int, monitor: Monitor
) -> tuple[float, Tensor]:
    """Of the innermost frames under `microscope`, from `image` (1, 1, rows, columns): the residual, and the image."""
    frames = scene.frames(TRIAL_RADII)
    scene = scene.under(microscope, MARGIN_PX)
    problem = started(scene, frames, monitor) if image is None else scene.problem(frames, scene.grids(frames), image)
    problem = descended(problem, steps, monitor)
    residuals, trust = scene.variances(problem, frames)[:, frames].sqrt(), scene.trust()[:, frames]
    return float(((residuals * trust).sum() / trust.sum()).nan_to_num(torch.inf)), problem.guess


def _trial(scene: Scene, microscope: Microscope, monitor: Monitor, steps: int = TRIAL_STEPS) -> float:
    return _short_solve(scene, microscope, None, steps, monitor)[0]


def _is_explained(scene: Scene, microscope: Microscope, residual: float, image: Tensor | None) -> bool:
    """Whether a periodic object (1, 1, rows, columns) leaves no more than noise of the innermost frames. A fault of
    the microscope would leave an error that has come through the lens, and is smooth."""
    if image is None or residual < EXACT:
        return image is not None
    frames, scene = scene.frames(TRIAL_RADII), scene.under(microscope)
    problem = scene.problem(frames, scene.grids(frames), image)
    predicted = problem.misfit.optics.intensities(problem.guess)[:, 0] + scene.background[:, frames, None, None]
    errors = predicted.sqrt() - scene.amplitudes[:, frames]
    products = errors * torch.stack([errors.roll(1, 2), errors.roll(1, 3)])
    return bool(products.nanmean() / errors.square().nanmean() + 3 * (~products.isnan()).sum().rsqrt() < WHITE)


def sharp_rim(scene: Scene, monitor: Monitor) -> tuple[Microscope, float, Tensor | None]:
    """The scene's microscope with the sharp rim that fits better, its residual, and the object (1, 1, rows, columns)
    that left it. Unless the frames are periodic, the residual is infinite and there is no object."""
    best, rival = (replace(scene.microscope, rim=rim) for rim in (Rim.SHARP_ON_WHOLE_BINS, Rim.SHARP))
    if not _is_periodic(scene):
        return best, math.inf, None
    residual, image = _short_solve(scene, best, None, TRIAL_STEPS + 2, monitor)
    if _short_solve(scene, rival, image, 0, monitor)[0] < BEATEN * residual:
        trials = [(*_short_solve(scene, each, image, 6, monitor), each) for each in (best, rival)]
        residual, image, best = min(trials, key=lambda trial: trial[0])
    if _is_explained(scene, best, residual, image):
        return best, residual, image
    # An object with a strong phase needs more frames and more steps, and must not be taken for a flawed microscope.
    scene = scene.under(best)
    wide = descended(started(scene, scene.frames(WIDE_TRIAL_RADII), monitor), 4 * TRIAL_STEPS, monitor).guess
    again = _short_solve(scene, best, wide, TRIAL_STEPS, monitor)[0]
    return (best, again, wide) if again < residual else (best, residual, image)


def _patch_side(microscope: Microscope) -> int:
    cycles = microscope.widest_na * microscope.pixel_um / microscope.wavelength_um
    return min(256, max(96, round(PATCH_RADIUS_BINS / cycles)))


def with_own_pupils(tiles: Scene, monitor: Monitor) -> Microscope:
    """The microscope of a batch of tiles, with each pupil's phase fitted to the middle of its tile."""
    rows, columns = middle((tiles.amplitudes.shape[2], tiles.amplitudes.shape[3]), _patch_side(tiles.microscope))
    patch = replace(tiles, amplitudes=tiles.amplitudes[..., rows, columns]).under(tiles.microscope, MARGIN_PX)
    stated = tiles.microscope.mapped(lambda tensor: tensor[:1])
    phase = _fit_inner(patch, stated, ("phase",), monitor)[0].microscope.phase
    # A patch that is black or was not measured says nothing of its pupil.
    return replace(tiles.microscope, phase=phase.where(phase.isfinite(), tiles.microscope.phase))


def calibrate(
    cleaner: Cleaner, stated: Microscope, whole: Scene | None, effort: Effort | None, monitor: Monitor
) -> Calibration:
    """`whole` is the scene of the entire frames, unless they are to be tiled. Without an `effort`, the microscope
    stays as stated, and only the model of its borders is chosen."""
    side = _patch_side(stated)
    sharp, residual, image = sharp_rim(whole, monitor) if whole else (stated, math.inf, None)
    as_stated = Calibration(sharp, cleaner.floor().to(stated.sines.device), start=image)
    if whole and _is_explained(whole, sharp, residual, image):
        return as_stated
    patch = (
        whole
        if whole and side >= max(cleaner.capture.size)
        else cleaner.scene([middle(cleaner.capture.size, side)], stated)
    )
    patch = replace(patch, vignetted=whole.vignetted) if whole else patch  # a small patch may not show it
    found = _fit(patch, effort, monitor) if effort else Calibration(stated, patch.background)
    if side < max(cleaner.capture.size):
        found = replace(found, start=None)  # it covers the patch only
    if not whole or residual == math.inf:
        return found
    whole, patch = (replace(scene, background=found.background) for scene in (whole, patch))
    # Edges may join by chance. The periodic model must fit the whole nearly as well as the general one fits a patch.
    general = _trial(patch, found.microscope, monitor, 2 * TRIAL_STEPS)
    # A strong phase may stall the periodic fit. If calibration gained nothing either, the microscope is not to blame.
    if residual < STALLED * general and _trial(patch, stated, monitor, 2 * TRIAL_STEPS) < DECISIVE * general:
        return as_stated
    candidates = [(residual / 1.03, as_stated), (FREER * general, found)]
    if effort and found.orientation == "as given":
        pupil = replace(sharp, phase=found.microscope.phase, gains=found.microscope.gains)
        pupil, residual, image = sharp_rim(replace(whole, microscope=pupil), monitor)
        candidates.append((residual, replace(found, microscope=pupil, start=image)))
    best = min(candidates, key=lambda pair: pair[0])[1]
    if best.changed and best.microscope.rim != Rim.SOFT:  # the soft rim will have biased the pupil a little
        scene, _ = _fit_inner(
            replace(whole, background=as_stated.background).under(best.microscope), stated, ("phase", "gains"), monitor
        )
        return replace(best, microscope=scene.microscope, background=scene.background)
    return best


def _first_alignment(scene: Scene, monitor: Monitor) -> tuple[str, Microscope]:
    """Candidates come from the bright field where it is rich enough, and are judged by short solves."""
    stated = scene.microscope
    if alignments := align(scene.amplitudes[0].square(), scene.vignetted[0], stated):
        given, rival = alignments[0], max(alignments[1:], key=lambda alignment: alignment.explained)
        turned = [(rival.orientation, rival.microscope)] if rival.explained > DECISIVE * given.explained else []
        focused = [given.microscope]
    else:
        turned = [(name, replace(stated, sines=oriented(stated.sines, name))) for name in list(ORIENTATIONS)[1:]]
        bowl = torch.eye(stated.phase.shape[1], device=stated.phase.device)[DEFOCUS]
        offsets = stated.widest_na * stated.sines.new_tensor(OFFSET_TRIALS)
        moves = [replace(stated, sines=stated.sines + offset) for offset in offsets]
        placed = min(moves, key=lambda each: _trial(scene, each, monitor))
        focused = [replace(placed, phase=placed.phase + size * bowl) for size in DEFOCUS_TRIALS]
    scores = [(_trial(scene, stated, monitor), "as given", stated)]
    scores += [(_trial(scene, each, monitor), "as given", each) for each in focused]
    scores += [(DECISIVE * _trial(scene, each, monitor), name, each) for name, each in turned]
    return min(scores, key=lambda score: score[0])[1:]


def _fit_inner(scene: Scene, stated: Microscope, free: Collection[str], monitor: Monitor) -> tuple[Scene, Tensor]:
    """Fit on the inner frames, and again for as long as the pupil is still on the move."""
    inner = scene.frames(INNER)
    image = descended(started(scene, inner, monitor), 5, monitor).guess
    for _ in range(ROUNDS):
        before = scene.microscope.phase
        scene, image = fit_jointly(scene, stated, inner, image, free, INNER_STEPS, monitor)
        if (scene.microscope.phase - before).norm(dim=1).max() < SETTLED:
            break
    return scene, image


def _fit(scene: Scene, effort: Effort, monitor: Monitor) -> Calibration:
    orientation, microscope = _first_alignment(scene, monitor)
    stated = replace(scene.microscope, sines=oriented(scene.microscope.sines, orientation))
    scene = scene.under(microscope, MARGIN_PX)
    inner = scene.frames(INNER)
    scene, image = _fit_inner(scene, stated, EVERYTHING, monitor)
    if effort.calibration:
        frames = scene.frames()
        problem = extended(scene, scene.grids(frames), inner, image, monitor)
        scene = scene.reweighted(scene.variances(problem, frames))
        scene, image = fit_jointly(scene, stated, frames, problem.guess, EVERYTHING, effort.calibration, monitor)
    # Fitted with no prior and a narrow margin, its slow phase is a worse start than none, unless no more can be done.
    start = scene.without_margin(image) if monitor.interrupted else None
    return Calibration(scene.microscope, scene.background, orientation, True, start)
