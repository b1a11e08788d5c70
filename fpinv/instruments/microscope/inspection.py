"""`fpinv.inspect`: in seconds, whether a capture agrees with its setup, and if not, the line that mends it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpinv.capture import Capture
from fpinv.instruments.inspection import Inspection, order_score
from fpinv.instruments.microscope.calibration.brightfield import Alignment, align
from fpinv.instruments.microscope.calibration.field_map import FieldMap
from fpinv.instruments.microscope.calibration.panel import ORIENTATIONS, oriented, pose_between
from fpinv.instruments.microscope.calibration.specimen import find_specimen, patch_of
from fpinv.instruments.microscope.calibration.trials import MARGIN_PX
from fpinv.instruments.microscope.cleaning import Cleaner, sensor_of
from fpinv.instruments.microscope.geometry import Geometry, faults
from fpinv.instruments.microscope.scene import INNER
from fpinv.instruments.microscope.stages import descended, started
from fpinv.instruments.microscope.tiling.tiles import WHOLE_UP_TO_PX
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.pupil import DEFOCUS, defocus_modes
from fpinv.solvers.driver import Monitor

CPU = torch.device("cpu")
SIDE_PX = 200
ORDERS = ("rows", "columns", "snake", "spiral")
TURNS = {
    "mirrored": ("flip_columns",),
    "transposed": ("transpose",),
    "turned by 90 degrees": ("transpose", "flip_columns"),
}
CLEARLY = 0.6  # the other reading of the values must leave less than this share of the misfit


def inspect(capture: Capture) -> Inspection:
    setups = capture.setup.by_wavelength()
    capture = replace(capture, setup=setups[len(setups) // 2])
    region = patch_of(capture.size, SIDE_PX, find_specimen(capture))
    values = sensor_of(capture, region).read(capture, CPU, region)
    microscope = FieldMap.stated(capture, max(capture.size) > WHOLE_UP_TO_PX, CPU).at([region])
    design, frames = Geometry.of(capture.setup), values[0]
    levels = frames.nanmean((1, 2))
    seen, expected = (
        levels > 0.3 * levels.nan_to_num(0).max(),
        (microscope.radii()[0] < microscope.na) & ~levels.isnan(),
    )
    facts = [
        f"bright field: {int(expected.sum())} frames expected, {int(seen.sum())} seen",
        f"neighbouring pupils overlap by {design.overlap:.0%} (35% or more is good)",
        f"the pupil spans {2 * design.pupil_cycles:.0%} of the frames' spectrum (over 100% would alias)",
        f"synthetic NA {design.synthetic_na:.3f}: periods down to {design.resolution_um:.3g} um, against "
        f"{microscope.wavelength_um / microscope.widest_na:.3g} um in one frame; "
        f"the result is {design.upsample} times finer",
    ]
    mistakes = _unit_mistakes(capture, int(seen.sum())) or _order_mistakes(capture, frames, microscope)
    if not mistakes:
        mistakes = _optical_mistakes(capture, frames, microscope, int(seen.sum()), facts)
    centres = microscope.sines[0, microscope.windows()[0][:, 0]] / microscope.na
    return Inspection(capture, frames.numpy(), centres.numpy(), facts, mistakes)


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
        microscope = MicroscopeModel.of(mended, CPU)
        if not faults(mended, capture.size) and 0.5 <= (microscope.radii() < microscope.na).sum() / bright <= 2:
            lines.append(f"{key} = {value:g} under [{table}]")
    return [f"{found[0].split(';')[0]}; if a unit slipped, write {' or '.join(lines)}"] if lines else found[:1]


def _order_mistakes(capture: Capture, frames: Tensor, microscope: MicroscopeModel) -> list[str]:
    leds, stated = capture.setup.microscope[1], order_score(frames, microscope.radii()[0].numpy())
    if leds.grid and not leds.patterns:
        layouts = [
            {"order": order, "grid": grid} for grid in dict.fromkeys([leds.grid, leds.grid[::-1]]) for order in ORDERS
        ]
        scores = [
            order_score(frames, np.hypot(*capture.setup.changed(leds=each).microscope[1].directions().T))
            for each in layouts
        ]
        if max(scores) > stated + 0.15:
            best = layouts[int(np.argmax(scores))]
            grid = "" if best["grid"] == leds.grid else f" and grid = {list(best['grid'])}"
            return [
                f"the bright frames are not where this order puts them; "
                f'write order = "{best["order"]}"{grid} under [leds]'
            ]
    if stated < 0.5:
        return [
            "the brightest frames are not those of the central LEDs; check the files' order, "
            "and list the LEDs in it as positions_mm"
        ]
    return []


def _aligned(
    frames: Tensor, microscope: MicroscopeModel, orientations: Sequence[str] = tuple(ORIENTATIONS)
) -> list[Alignment]:
    return align(frames, torch.zeros(len(frames), dtype=torch.bool), microscope, orientations)


def _pupil_scale(frames: Tensor, microscope: MicroscopeModel, orientation: str) -> float:
    """The pupil's radius in the spectra of frames (frames, rows, columns), over the stated one.
    A pupil that is too small grows when it is aligned, so the search starts small."""
    scale, cycles = 0.3, microscope.widest_na * microscope.pixel_um / microscope.wavelength_um
    for _ in range(6):
        (found,) = _aligned(frames, replace(microscope, pixel_um=scale * microscope.pixel_um), [orientation])
        growth = float((found.microscope.na / microscope.na).nan_to_num(1))
        scale = min(scale * growth, 0.55 / cycles)
        if abs(growth - 1) < 0.02:
            break
    return scale


def _optical_mistakes(
    capture: Capture, frames: Tensor, microscope: MicroscopeModel, bright: int, facts: list[str]
) -> list[str]:
    """What the bright field's spectra say. Adds to `facts` what calibration will mend by itself."""
    (lens, leds), radii = capture.setup.microscope, microscope.radii()[0].sort().values
    # The aperture lies between the last LED that was bright and the first that was dark.
    inside, outside = float(radii[bright - 1]), float(radii[min(bright, len(radii) - 1)])
    if not 0.75 * inside < lens.na < 1.33 * outside and bright < len(radii):
        spread = (inside + outside) / 2 / lens.na
        height = f", or height_mm = {leds.height_mm * spread:.3g} under [leds]" if leds.height_mm else ""
        return [
            f"{bright} frames are bright, which this aperture does not allow; "
            f"write na = {lens.na * spread:.2g} under [optics]{height}"
        ]
    if not (alignments := _aligned(frames, microscope)):
        return _value_mistakes(capture, microscope)
    best = max(alignments, key=lambda each: each.explained / (1 if each.orientation == "as given" else 1.1))
    if leds.grid and leds.order in ("rows", "snake"):
        other = "snake" if leds.order == "rows" else "rows"
        rivals = _aligned(frames, MicroscopeModel.of(capture.setup.changed(leds={"order": other}), CPU))
        if max((each.explained for each in rivals), default=0) > 1.1 * best.explained:
            return [f'every other row of LEDs runs backwards; write order = "{other}" under [leds]']
    scale, found = _pupil_scale(frames, microscope, best.orientation), best.microscope
    if not 0.78 < scale < 1.25:
        return [
            f"the pupil in the frames' spectra is {scale:.2g} times its stated size; "
            f"write pixel_um = {lens.pixel_um * scale:.3g} under [optics], or check the magnification"
        ]
    if best.orientation != "as given":
        facts.append(
            f"the frames are {best.orientation} against the LEDs; solve mends that, "
            f"or toggle {' and '.join(TURNS[best.orientation])} under [frames]"
        )
    x, y, _, turn = pose_between(oriented(microscope.sines[0], best.orientation), found.sines[0]).tolist()
    defocus = float(found.phase[0, DEFOCUS] / defocus_modes(float(found.na), found.wavelength_um)[DEFOCUS])
    offset = (
        f"({x * leds.height_mm:.2f}, {y * leds.height_mm:.2f}) mm" if leds.height_mm else f"({x:.4f}, {y:.4f}) in sine"
    )
    facts.append(
        f"the panel is off by about {offset} and {math.degrees(turn):.1f} degrees, "
        f"and the defocus is {defocus:.0f} um; solve mends these"
    )
    return _value_mistakes(capture, found)


def _value_mistakes(capture: Capture, microscope: MicroscopeModel) -> list[str]:
    """Solve the inner frames briefly, read both ways, and see which reading explains them."""
    stated = capture.setup.frames.values
    other = "intensity" if stated == "amplitude" else "amplitude"
    unexplained = []
    for values in (stated, other):
        read = replace(capture, setup=capture.setup.changed(frames={"values": values}))
        cleaner = Cleaner.of(read, microscope)
        scene = cleaner.scene([cleaner.patch(SIDE_PX // 2)], microscope).under(microscope, MARGIN_PX)
        inner, monitor = scene.frames(INNER), Monitor(propagates_interrupts=True)
        problem = descended(started(scene, inner, monitor), 12, monitor)
        predicted = problem.misfit.optics.intensities(problem.guess)[0, 0].sqrt()
        a, b = (each - each.nanmean((1, 2), keepdim=True) for each in (predicted, scene.amplitudes[0, inner]))
        shared = (a * b).nanmean((1, 2)) ** 2 / (a.square().nanmean((1, 2)) * b.square().nanmean((1, 2)))
        unexplained.append(float((1 - shared)[scene.trust()[0, inner] > 0.2].nanmean()))
    if unexplained[1] < CLEARLY * unexplained[0]:
        return [f'the frames fit far better when read as {other}; write values = "{other}" under [frames]']
    return []
