"""`fpinv.inspect`: in seconds, whether a capture agrees with its setup, and if not, the line that mends it."""

import numpy as np

from fpinv.calibration import Channel
from fpinv.capture import Capture
from fpinv.instruments.inspection import Inspection, order_score
from fpinv.instruments.microscope.calibration.setups import changes, corrected_setup, scale_mistakes, unstated_exposure
from fpinv.instruments.microscope.geometry import Geometry, faults
from fpinv.instruments.microscope.mistakes import (
    at_one_wavelength,
    best_remedy,
    is_suspect,
    order_remedy,
    patch_frames,
    trial,
)
from fpinv.instruments.microscope.verdict import UNEXPLAINED
from fpinv.solvers.driver import Monitor

TURNS = {
    "mirrored": ("flip_columns",),
    "transposed": ("transpose",),
    "turned by 90 degrees": ("transpose", "flip_columns"),
}


def inspect(capture: Capture) -> Inspection:
    capture = at_one_wavelength(capture)
    (lens, leds), design, frames = capture.setup.microscope, Geometry.of(capture.setup), patch_frames(capture)
    levels = frames.nanmean((1, 2)).numpy()
    seen, expected = (
        int((levels > 0.3 * np.nanmax(levels)).sum()),
        (capture.setup.bright_field() & ~np.isnan(levels)).sum(),
    )
    facts = [
        f"bright field: {expected} frames expected, {seen} seen",
        f"neighbouring pupils overlap by {design.overlap:.0%} (35% or more is good)",
        f"the pupil spans {2 * design.pupil_cycles:.0%} of the frames' spectrum (up to 200% can be solved)",
        f"synthetic NA {design.synthetic_na:.3f}: periods down to {design.resolution_um:.3g} um, against "
        f"{lens.wavelengths_um[0] / lens.na:.3g} um in one frame; the result is {design.upsample} times finer",
    ]
    mistakes = _unit_mistakes(capture, seen) or [str(remedy) for remedy in [order_remedy(capture)] if remedy]
    if not mistakes and not leds.patterns and order_score(frames, leds.radii()) < 0.5:
        mistakes = [
            "the brightest frames are not those of the central LEDs; check the files' order, "
            "and list the LEDs in it as positions_mm"
        ]
    mistakes = mistakes or _tried_mistakes(capture, facts)
    centres = leds.directions()[[lit[0] for lit in leds.lit()]] / lens.na
    return Inspection(capture, frames.numpy(), centres, facts, mistakes)


def _unit_mistakes(capture: Capture, bright: int) -> list[str]:
    """Where the numbers cannot be right, look for the one slip of a unit that makes them so."""
    if not (found := faults(capture.setup, capture.size)):
        return []
    lens, leds = capture.setup.microscope
    slips = [
        ("leds", key, getattr(leds, key) * factor)
        for key in ("pitch_mm", "height_mm")
        if getattr(leds, key)
        for factor in (1e3, 10, 0.1, 1e-3)
    ]
    slips += [("optics", "pixel_um", lens.pixel_um * factor) for factor in (1e3, 1e-3, lens.magnification)]
    slips += [("optics", "na", lens.na * factor) for factor in (10, 0.1)]
    lines = []
    for table, key, value in slips:
        try:
            mended = capture.setup.changed(**{table: {key: value}})
        except ValueError:
            continue
        if not faults(mended, capture.size) and 0.5 <= mended.bright_field().sum() / bright <= 2:
            lines.append(f"{key} = {value:g} under [{table}]")
    return [f"{found[0].split(';')[0]}; if a unit slipped, write {' or '.join(lines)}"] if lines else found[:1]


def _tried_mistakes(capture: Capture, facts: list[str]) -> list[str]:
    """What a brief calibration says. Adds to `facts` what is within the tolerances of a lab."""
    monitor, leds = Monitor(propagates_interrupts=True), capture.setup.microscope[1]
    (left, found), remedy = trial(capture, monitor), None
    if is_suspect(left, found):
        left = trial(capture, monitor, found)[0]
        if (remedy := best_remedy(capture, monitor, left, found)) and remedy.is_clear:
            return [str(remedy)]
    if left > UNEXPLAINED[1]:
        return [f"no microscope near the stated one fits these frames: {left:.0%} of their structure is left"]
    model = found.estimate.model
    said = changes(capture.setup, Channel(corrected_setup(capture.setup, model), found.orientation))
    if found.orientation != "as given":
        facts.append(
            f"the frames are {found.orientation} against the LEDs; solve mends that, "
            f"or toggle {' and '.join(TURNS[found.orientation])} under [frames]"
        )
    offset = (
        "({:.2f}, {:.2f}) mm".format(*said["offset_mm"])
        if leds.height_mm
        else "({:.4f}, {:.4f}) in sine".format(*said["offset_sines"])
    )
    facts.append(
        f"the panel is off by about {offset} and {said['rotation_deg']:.1f} degrees, "
        f"and the defocus is {said['defocus_um']:.0f} um; solve mends these"
    )
    mistakes = scale_mistakes(capture.setup, said)
    if factor := unstated_exposure(model):
        seems = f"the dark field seems exposed {factor:.2g} times as long as stated"
        if remedy and remedy.leaves_exposure_right:
            facts.append(f"{seems}, but {remedy.lines} explains that as well; solve allows for it")
        else:
            mistakes.append(f"{seems}; write exposures_ms under [frames]")
    return mistakes
