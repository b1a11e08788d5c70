"""Mistakes in a setup that calibration cannot mend. Each remedy is tried on a patch before it is believed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture
from fpinv.devices import CPU
from fpinv.errors import InputError
from fpinv.instruments.inspection import order_score
from fpinv.instruments.microscope.calibration.brightfield import align
from fpinv.instruments.microscope.calibration.candidates import Candidate
from fpinv.instruments.microscope.calibration.parabola import vertex
from fpinv.instruments.microscope.calibration.search import Found, calibrate
from fpinv.instruments.microscope.cleaning import Cleaner, sensor_of
from fpinv.instruments.microscope.estimator.schedule import NEAR, Schedule
from fpinv.instruments.microscope.geometry import faults
from fpinv.instruments.microscope.patches import find_specimen, patch_of
from fpinv.instruments.microscope.plan import Plan
from fpinv.instruments.microscope.residuals import Residuals
from fpinv.physics.leds import MicroscopeModel
from fpinv.solvers.driver import Monitor

ORDERS = ("rows", "columns", "snake", "spiral")
SIDE_PX, TRIAL_PX, TRIAL_SHARE = 200, 64, 0.6
# A calibration may rest on a mistake if it changes the dark field's exposure by more than this logarithm, or leaves
# more than this share of the frames' structure.
SUSPECT_MISEXPOSURE, GROSS = math.log(1.6), 0.1
# A remedy is advised if it leaves less than the first share of the stated setup's, and applied below the second.
CLEARLY, BEYOND_DOUBT = 0.6, 0.2


@dataclass(frozen=True)
class Remedy:
    cause: str
    table: str
    keys: Mapping[str, Any]
    enough: float = BEYOND_DOUBT  # to be applied
    left: float = 0.0  # once it has been tried: what it leaves, over what the stated setup does
    misexposure: float = 0.0  # and the logarithm by which its dark field's exposure is off

    @property
    def lines(self) -> str:
        values = {key: f'"{value}"' if isinstance(value, str) else value for key, value in self.keys.items()}
        return f"{' and '.join(f'{key} = {value}' for key, value in values.items())} under [{self.table}]"

    @property
    def is_clear(self) -> bool:
        return self.left < CLEARLY

    @property
    def leaves_exposure_right(self) -> bool:
        return self.misexposure < SUSPECT_MISEXPOSURE

    def __str__(self) -> str:
        return f"{self.cause}; write {self.lines}"

    def applied(self, capture: Capture) -> Capture:
        note = f"{self.cause}, so this was solved with {self.lines}; write that into the setup"
        return replace(capture, setup=capture.setup.changed(**{self.table: self.keys}), notes=(*capture.notes, note))


def at_one_wavelength(capture: Capture) -> Capture:
    setups = capture.setup.by_wavelength()
    return replace(capture, setup=setups[len(setups) // 2])


def patch_frames(capture: Capture, side: int = SIDE_PX) -> Tensor:
    """Intensities (frames, rows, columns) where the specimen is."""
    region = patch_of(capture.size, side, find_specimen(capture))
    return sensor_of(capture, region).read(capture, CPU, region)[0]


def order_remedy(capture: Capture) -> Remedy | None:
    """Where the frames dim away from the axis far more steadily in another order of the grid."""
    leds = capture.setup.microscope[1]
    if not leds.grid or leds.patterns:
        return None
    frames = patch_frames(capture, TRIAL_PX)
    if (stated := order_score(frames, leds.radii())) > 0.85:
        return None
    layouts = [
        {"order": order, "grid": list(grid)} for grid in dict.fromkeys([leds.grid, leds.grid[::-1]]) for order in ORDERS
    ]
    scores = [order_score(frames, capture.setup.changed(leds=each).microscope[1].radii()) for each in layouts]
    if max(scores) < stated + 0.15:
        return None
    best = layouts[int(np.argmax(scores))]
    keys = {key: value for key, value in best.items() if key == "order" or value != list(leds.grid)}
    return Remedy("the bright frames are not where the stated order puts them", "leds", keys)


@torch.no_grad()
def trial(capture: Capture, monitor: Monitor, near: Found | None = None) -> tuple[float, Found]:
    """A brief calibration on a small patch, and the share of its inner frames' structure that it leaves. Trials that
    start `near` one calibration cannot differ by the luck of their starts."""
    cleaner, model, start = Cleaner.of(capture), MicroscopeModel.of(capture.setup, CPU), None
    scene = replace(cleaner.scene([cleaner.patch(TRIAL_PX)], CPU), periodic=False)
    if near:
        known, start = near.estimate.model, Candidate()
        geometry = {name: getattr(known, name).cpu() for name in ("sines", "na", "phase", "curvature")}
        model = replace(model, **geometry, widest_na=known.widest_na)
    found = calibrate(scene, model, Schedule(TRIAL_SHARE), monitor, False, start)
    return Residuals.within(found.estimate, NEAR).unexplained()[0], found


def _tried(remedy: Remedy, capture: Capture, monitor: Monitor, stated: float, near: Found | None = None) -> Remedy:
    """With what its `trial` leaves, over the share that the `stated` setup's did."""
    rival = remedy.applied(capture)
    if stated > 0 and not faults(rival.setup, rival.size):
        with suppress(InputError):
            left, found = trial(rival, monitor, near)
            return replace(remedy, left=max(0.0, left) / stated, misexposure=_misexposure(found))
    return replace(remedy, left=math.inf)


def _response_remedy(capture: Capture, monitor: Monitor, stated: float, near: Found) -> Remedy | None:
    """Amplitudes and intensities are two powers of the light, and a camera with a gamma stores one between them.
    What a trial leaves is nearly a parabola in that power's logarithm."""
    how, (lens, leds) = capture.setup.frames, capture.setup.microscope
    if how.gamma != 1 or not (leds.radii() > 1.2 * lens.na).any():  # a bright field alone fits any power
        return None
    other, span = ("intensity", 2.0) if how.values == "amplitude" else ("amplitude", 0.5)
    curved = Remedy(
        "the frames fit far better if the camera's response is not linear", "frames", {"gamma": round(span**0.5, 2)}
    )
    if (middle := _tried(curved, capture, monitor, stated, near)).left > 1:
        return None
    swapped = Remedy(f"the frames fit far better when read as {other}", "frames", {"values": other})
    best = _tried(swapped, capture, monitor, stated, near)
    if (step := vertex(1, middle.left, min(best.left, 10))) < 0.8:  # else it is as good as the other `values`
        between = replace(curved, keys={"gamma": round(span ** ((1 + step) / 2), 2)})
        best = min(middle, _tried(between, capture, monitor, stated, near), best, key=lambda each: each.left)
    # Less contrast makes a thick specimen easier to fit too, but it does not put the dark field's brightness right.
    if _misexposure(near) - best.misexposure > SUSPECT_MISEXPOSURE:
        return replace(best, enough=CLEARLY)
    return best if best.left < BEYOND_DOUBT else None


def _geometry_remedies(capture: Capture) -> Iterator[Remedy]:
    lens, leds = capture.setup.microscope
    if leds.grid and leds.order in ("rows", "snake") and not leds.patterns:
        yield Remedy(
            "every other row of LEDs runs backwards", "leds", {"order": "snake" if leds.order == "rows" else "rows"}
        )
    if not 0.8 < (scale := _pupil_scale(patch_frames(capture), MicroscopeModel.of(capture.setup, CPU))) < 1.25:
        cause = f"the pupil in the frames' spectra is {scale:.2g} times its stated size, as if the pixels were"
        yield Remedy(
            f"{cause} that much {'wider' if scale > 1 else 'narrower'}",
            "optics",
            {"pixel_um": float(f"{lens.pixel_um * scale:.3g}")},
        )


@torch.no_grad()
def _pupil_scale(frames: Tensor, model: MicroscopeModel) -> float:
    """The pupil's radius in the spectra of frames (frames, rows, columns), over the stated one. A pupil that is too
    small grows when it is aligned, so the search starts small."""
    scale = 0.3
    for _ in range(6):
        if not (found := align(frames, replace(model, pixel_um=scale * model.pixel_um), orientations=1)):
            return 1.0
        growth = float(found[-1].flaws["na"].exp().nan_to_num(1))
        scale = min(scale * growth, 0.75 / model.pupil_cycles)
        if abs(growth - 1) < 0.02:
            break
    return scale


def _misexposure(found: Found) -> float:
    return abs(float(found.estimate.flaws["dark_field_exposure"]))


def is_suspect(left: float, found: Found) -> bool:
    """Whether a calibration that leaves that share may rest on a mistake."""
    return left > GROSS or _misexposure(found) > SUSPECT_MISEXPOSURE


def best_remedy(capture: Capture, monitor: Monitor, stated: float, found: Found) -> Remedy | None:
    """The one whose `trial` leaves least, if that is under the share that the `stated` setup's did near `found`."""
    tried = [_response_remedy(capture, monitor, stated, found)]
    if stated > GROSS / 2:  # a second fit hides much of a wrong geometry
        tried += [_tried(each, capture, monitor, stated) for each in _geometry_remedies(capture)]
    better = [each for each in tried if each and each.left < 1 and not monitor.interrupted]
    return min(better, key=lambda each: each.left, default=None)


def mend_order(capture: Capture) -> Capture:
    remedy = None if faults(capture.setup, capture.size) else order_remedy(at_one_wavelength(capture))
    return remedy.applied(capture) if remedy else capture


def mend_by_trials(capture: Capture, plan: Plan) -> Capture:
    """The capture itself, unless the plan's calibration was poor and a remedy is far better. One that is not beyond
    doubt is only noted."""
    found, monitor = plan.found, plan.search.job.monitor
    quick_look = plan.schedule.share < 1 and plan.search.job.options.steps
    if not found.changed or monitor.interrupted or quick_look or not is_suspect(plan.unexplained(), found):
        return capture
    middle = at_one_wavelength(capture)
    remedy = best_remedy(middle, monitor, trial(middle, monitor, found)[0], found)
    if not (remedy and remedy.is_clear):
        return capture
    return (
        remedy.applied(capture)
        if remedy.left < remedy.enough
        else replace(capture, notes=(*capture.notes, str(remedy)))
    )
