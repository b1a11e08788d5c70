"""Finding the true microscope from the stated one."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.calibration.brightfield import align
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.joint import EVERYTHING, fit_jointly
from fpinv.instruments.microscope.calibration.panel import ORIENTATIONS, oriented
from fpinv.instruments.microscope.calibration.specimen import patch_of
from fpinv.instruments.microscope.calibration.trials import MARGIN_PX, PeriodicFit, trial, trial_of_geometry
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.effort import Schedule
from fpinv.instruments.microscope.scene import INNER, Scene
from fpinv.instruments.microscope.stages import descended, extended, started
from fpinv.physics.leds import MicroscopeModel, Rim
from fpinv.physics.pupil import DEFOCUS
from fpinv.solvers.driver import Monitor

PATCH_RADIUS_BINS = 44  # the patch is sized so that the pupil has about this radius
DEFOCUS_TRIALS = (-2.4, -1.5, -0.7, 0, 0.7, 1.5, 2.4)  # radians of the Zernike mode
OFFSET_TRIALS = [(x, y) for x in (0, -0.1, 0.1) for y in (0, -0.1, 0.1)]  # pupil radii
DECISIVE = 1.1  # by how much a rival must fit better to replace what was stated
UNSCALED = 1.05  # and the stated height and aperture, to replace what the bright field says of them
NA_DOUBT = 3  # a wider aperture with a lower panel fits almost alike, but apertures are seldom misstated
FREER = 1.03  # with its margin, the general model fits noise better
STALLED = 1.25  # how much worse the periodic model may fit for want of steps alone
ROUNDS, SETTLED = 4, 0.06  # radians, root mean square
INNER_STEPS = 40  # at most, in a round


@dataclass(frozen=True)
class Calibration:
    microscope: MicroscopeModel
    background: Tensor  # (1, frames)
    orientation: str = "as given"
    changed: bool = False
    start: Tensor | None = None  # a `Scene.start` for the whole frames, if one was found on the way


def _patch_side(microscope: MicroscopeModel) -> int:
    cycles = microscope.widest_na * microscope.pixel_um / microscope.wavelength_um
    return min(256, max(96, round(PATCH_RADIUS_BINS / cycles)))


def with_own_pupils(tiles: Scene, monitor: Monitor) -> MicroscopeModel:
    """The microscope of a batch of tiles, with each pupil's phase fitted to the middle of its tile."""
    rows, columns = patch_of((tiles.amplitudes.shape[2], tiles.amplitudes.shape[3]), _patch_side(tiles.microscope))
    patch = replace(tiles, amplitudes=tiles.amplitudes[..., rows, columns]).under(tiles.microscope, MARGIN_PX)
    stated = tiles.microscope.mapped(lambda tensor: tensor[:1])
    phase = _fit_inner(patch, stated, ("phase",), monitor)[0].microscope.phase
    # A patch that is black or was not measured says nothing of its pupil.
    return replace(tiles.microscope, phase=phase.where(phase.isfinite(), tiles.microscope.phase))


def calibrate(
    cleaner: Cleaner, field_map: FieldMap, whole: Scene | None, effort: Schedule | None, monitor: Monitor
) -> Calibration:
    """`whole` is the scene of the entire frames, unless they are to be tiled. Without an `effort`, the microscope
    stays as stated, and only the model of its borders is chosen."""
    stated = field_map.microscope
    # Curved light is not periodic, even where a symmetric specimen makes the edges join.
    periodic = PeriodicFit.of(whole, monitor) if whole and not field_map.curvature else PeriodicFit(stated)
    as_stated = Calibration(periodic.microscope, cleaner.floor().to(stated.sines.device), start=periodic.image)
    if periodic.complete:
        return as_stated
    side = _patch_side(stated)
    region, cropped = cleaner.patch(side), side < max(cleaner.capture.size)
    patch = cleaner.scene([region], field_map.at([region])) if cropped or not whole else whole
    patch = replace(patch, vignetted=whole.vignetted) if whole else patch  # a small patch may not show it
    local = _fit(patch, effort, monitor) if effort else Calibration(patch.microscope, patch.background)
    found = replace(local, microscope=field_map.through(local.microscope, region).microscope if effort else stated)
    found = replace(found, start=None) if cropped else found  # it covers the patch only
    if not whole or periodic.image is None:
        return found
    whole, patch = (replace(scene, background=found.background) for scene in (whole, patch))
    # Edges may join by chance, and LEDs may lie elsewhere. Either way, the general model fits better.
    general = trial(patch, local.microscope, monitor)
    # A strong phase may stall the periodic fit. If calibration gained nothing either, the microscope is not to blame.
    stalled = periodic.slow and periodic.residual < STALLED * general
    if stalled and trial(patch, patch.microscope, monitor) < DECISIVE * general:
        return as_stated
    candidates = [(periodic.residual / 1.03, as_stated), (FREER * general, found)]
    if effort and found.orientation == "as given":
        pupil = replace(periodic.microscope, phase=found.microscope.phase, gains=found.microscope.gains)
        fit = PeriodicFit.of(replace(whole, microscope=pupil), monitor)
        mended = replace(found, microscope=fit.microscope, start=fit.image)
        candidates.append((0.0 if fit.complete else fit.residual, mended))
    best = min(candidates, key=lambda pair: pair[0])[1]
    if best.changed and best.microscope.rim != Rim.SOFT:  # the soft rim will have biased the pupil a little
        scene, _ = _fit_inner(
            replace(whole, background=as_stated.background).under(best.microscope), stated, ("phase", "gains"), monitor
        )
        return replace(best, microscope=scene.microscope, background=scene.background)
    return best


def _first_alignment(scene: Scene, monitor: Monitor) -> tuple[str, MicroscopeModel]:
    """Candidates come from the bright field where it is rich enough, and are judged by short solves."""
    stated = scene.microscope
    candidates = [(1.0, "as given", stated)]  # each with its handicap
    if alignments := align(scene.amplitudes[0].square(), scene.vignetted[0], stated):
        given, rival = alignments[0], max(alignments[1:], key=lambda alignment: alignment.explained)
        for handicap, each in [(1.0, given)] + [(DECISIVE, rival)] * (rival.explained > DECISIVE * given.explained):
            doubt = min(DECISIVE, float((each.microscope.na / stated.na).log().abs().exp()) ** NA_DOUBT)
            candidates += [(handicap * doubt, each.orientation, each.microscope)]
            candidates += [(handicap * UNSCALED, each.orientation, each.unscaled)]
    else:
        bowl = torch.eye(stated.phase.shape[1], device=stated.phase.device)[DEFOCUS]
        offsets = stated.widest_na * stated.sines.new_tensor(OFFSET_TRIALS)
        moves = [replace(stated, sines=stated.sines + offset) for offset in offsets]
        placed = min(moves, key=lambda each: trial_of_geometry(scene, each, monitor))
        candidates += [(1.0, "as given", replace(placed, phase=placed.phase + size * bowl)) for size in DEFOCUS_TRIALS]
        candidates += [
            (DECISIVE, name, replace(stated, sines=oriented(stated.sines, name))) for name in list(ORIENTATIONS)[1:]
        ]
    return min(candidates, key=lambda each: each[0] * trial_of_geometry(scene, each[2], monitor))[1:]


def _fit_inner(scene: Scene, stated: MicroscopeModel, free: Collection[str], monitor: Monitor) -> tuple[Scene, Tensor]:
    """Fit on the inner frames, and again for as long as the pupil is still on the move."""
    inner = scene.frames(INNER)
    image = descended(started(scene, inner, monitor), 5, monitor).guess
    for _ in range(ROUNDS):
        before = scene.microscope.phase
        scene, image = fit_jointly(scene, stated, inner, image, free, INNER_STEPS, monitor)
        if (scene.microscope.phase - before).norm(dim=1).max() < SETTLED:
            break
    return scene, image


def _fit(scene: Scene, effort: Schedule, monitor: Monitor) -> Calibration:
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
