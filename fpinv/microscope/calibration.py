"""Finding the true microscope from the stated one."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.microscope.brightfield import align
from fpinv.microscope.cleaning import Cleaner, middle
from fpinv.microscope.joint import EVERYTHING, fit_jointly
from fpinv.microscope.panel import ORIENTATIONS, oriented
from fpinv.microscope.scene import INNER, Scene
from fpinv.microscope.stages import descend_on, extended, start
from fpinv.physics.leds import Microscope, Rim
from fpinv.physics.pupil import DEFOCUS
from fpinv.solvers.driver import Monitor

PATCH_RADIUS_BINS = 44  # the patch is sized so that the pupil has about this radius
MARGIN_PX = 16  # enough for the geometry, though not for the slowest phase
TRIAL_RADII, WIDE_TRIAL_RADII, TRIAL_STEPS = 1.4, 2.3, 10
DEFOCUS_TRIALS = (-2.4, -1.5, -0.7, 0, 0.7, 1.5, 2.4)  # radians of the Zernike mode
OFFSET_TRIALS = [(x, y) for x in (0, -0.1, 0.1) for y in (0, -0.1, 0.1)]  # pupil radii
DECISIVE = 1.1  # by how much a rival must fit better to replace what was stated
FREER = 1.2  # with its margin, the general model fits noise better
EXACT = 0.005  # an amplitude residual this small leaves nothing to calibrate
ROUNDS, SETTLED = 4, 0.06  # radians, root mean square
STEPS = (25, 12)  # on the inner frames, and on all


@dataclass(frozen=True)
class Calibration:
    microscope: Microscope
    background: Tensor  # (1, frames)
    orientation: str = "as given"
    changed: bool = False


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
    image = descend_on(scene, frames, start(scene, frames, monitor) if image is None else image, steps, monitor)
    residuals, trust = scene.variances(frames, image)[:, frames].sqrt(), scene.trust()[:, frames]
    return float(((residuals * trust).sum() / trust.sum()).nan_to_num(torch.inf)), image


def _trial(scene: Scene, microscope: Microscope, monitor: Monitor, steps: int = TRIAL_STEPS) -> float:
    return _short_solve(scene, microscope, None, steps, monitor)[0]


def sharp_rim(scene: Scene, monitor: Monitor) -> tuple[Microscope, float]:
    """The scene's microscope with the sharp rim that fits better, and its residual; infinite unless periodic."""
    candidates = [replace(scene.microscope, rim=rim) for rim in (Rim.SHARP_ON_WHOLE_BINS, Rim.SHARP)]
    if not _is_periodic(scene):
        return candidates[0], math.inf
    _, image = _short_solve(scene, candidates[0], None, TRIAL_STEPS + 4, monitor)
    trials = [(*_short_solve(scene, each, image, 6, monitor), each) for each in candidates]
    residual, _, best = min(trials, key=lambda trial: trial[0])
    if residual < EXACT:
        return best, residual
    # An object with a strong phase needs more frames and more steps, and must not be taken for a flawed microscope.
    scene = scene.under(best)
    frames = scene.frames(WIDE_TRIAL_RADII)
    image = descend_on(scene, frames, start(scene, frames, monitor), 4 * TRIAL_STEPS, monitor)
    return best, min(residual, _short_solve(scene, best, image, TRIAL_STEPS, monitor)[0])


def calibrate(cleaner: Cleaner, stated: Microscope, whole: Scene | None, adjust: bool, monitor: Monitor) -> Calibration:
    """`whole` is the scene of the entire frames, unless they are to be tiled. Without `adjust`, the microscope
    stays as stated, and only the model of its borders is chosen."""
    cycles = stated.widest_na * stated.pixel_um / stated.wavelength_um
    side = min(256, max(96, round(PATCH_RADIUS_BINS / cycles)))
    patch = cleaner.scene([middle(cleaner.capture.size, side)], stated)
    patch = replace(patch, vignetted=whole.vignetted) if whole else patch  # a small patch may not show it
    sharp, residual = sharp_rim(whole, monitor) if whole else (stated, math.inf)
    as_stated = Calibration(sharp, patch.background)
    if residual < EXACT:
        return as_stated
    found = _fit(patch, monitor) if adjust else Calibration(stated, patch.background)
    if not whole or residual == math.inf:
        return found
    whole, patch = (replace(scene, background=found.background) for scene in (whole, patch))
    # Edges may join by chance. The periodic model must fit the whole nearly as well as the general one fits a patch.
    general = FREER * _trial(patch, found.microscope, monitor, 2 * TRIAL_STEPS)
    candidates = [(residual / 1.03, as_stated), (general, found)]
    if adjust and found.orientation == "as given":
        pupil = replace(sharp, phase=found.microscope.phase, gains=found.microscope.gains)
        pupil, residual = sharp_rim(replace(whole, microscope=pupil), monitor)
        candidates.append((residual, replace(found, microscope=pupil)))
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
    image = descend_on(scene, inner, start(scene, inner, monitor), 5, monitor)
    for _ in range(ROUNDS):
        before = scene.microscope.phase
        scene, image = fit_jointly(scene, stated, inner, image, free, STEPS[0], monitor)
        if (scene.microscope.phase - before).norm() < SETTLED:
            break
    return scene, image


def _fit(scene: Scene, monitor: Monitor) -> Calibration:
    orientation, microscope = _first_alignment(scene, monitor)
    stated = replace(scene.microscope, sines=oriented(scene.microscope.sines, orientation))
    scene = scene.under(microscope, MARGIN_PX)
    inner = scene.frames(INNER)
    scene, image = _fit_inner(scene, stated, EVERYTHING, monitor)
    frames = scene.frames()
    problem = extended(scene, scene.grids(frames), inner, image, monitor)
    scene = scene.reweighted(scene.variances_in(problem, frames, problem.guess))
    scene, _ = fit_jointly(scene, stated, frames, problem.guess, EVERYTHING, STEPS[1], monitor)
    return Calibration(scene.microscope, scene.background, orientation, changed=True)
