"""`fpinv.design`: the light for a capture of few frames."""

import math
from numbers import Integral
from pathlib import Path

import numpy as np

from fpinv.errors import InputError
from fpinv.files import paths_among, written_together
from fpinv.files.record import Record
from fpinv.instruments.patterns import LEAST_FRAMES, choose_patterns, likely_reach, relative_exposures
from fpinv.io.setups import FILE_NAME, SetupLike, read_setup, write_setup
from fpinv.setup import Setup

LIST_FILE, PICTURE_FILE = "patterns.csv", "patterns.png"
USUAL_EXPOSURE_MS = 10.0
LIST_VERSION = 1


def design(setup: SetupLike, frames: int, exposure_ms: float | None = None) -> Setup:
    """The microscope of `setup`, with `leds.patterns` and `frames.exposures_ms` for a capture of so many `frames`.

    `exposure_ms` is what suits the LED nearest to the axis when it is lit alone; by default, the setup's or 10.
    LEDs beyond `max_sine`, and those whose own frame the setup skips, stay dark.
    """
    stated = read_setup(setup)
    lens, leds = stated.microscope
    if leds.sources:
        raise InputError("continuous sources have no LEDs to choose from; state grid, positions_mm or sines")
    places, alone = _places(stated), not leds.patterns
    usable = np.flatnonzero(~stated.unused() if alone else abs(places) * lens.na <= (leds.max_sine or 1))
    if not isinstance(frames, Integral) or frames < LEAST_FRAMES:
        raise InputError(
            f"{frames} frames cannot tell absorption from the phase's two slopes; ask for {LEAST_FRAMES} or more"
        )
    if frames > len(usable):
        raise InputError(f"there are only {len(usable)} LEDs to light; ask for no more frames than that")
    if (abs(places[usable]) < 1).sum() < (LEAST_FRAMES if frames <= LEAST_FRAMES + 1 else 1):
        raise InputError("too few LEDs lie inside the aperture; raise the panel, check na, or ask for more frames")
    if exposure_ms is None:
        times = stated.frames.exposures_ms
        exposure_ms = times[abs(places).argmin()] if times and alone else USUAL_EXPOSURE_MS
    if not 0 < exposure_ms < math.inf:
        raise InputError(f"an exposure of {exposure_ms} ms is impossible; give a positive one")
    patterns = [np.sort(usable[chosen]) for chosen in choose_patterns(places[usable], frames)]
    brightness = np.array(leds.brightness or np.ones(len(places)))
    shares = relative_exposures(places, brightness / brightness[abs(places).argmin()], patterns)
    # What describes the old capture's files does not hold for the new one.
    forgotten = dict.fromkeys(("files", "frame_axis", "axes")) | {"skip": []}
    return stated.changed(
        frames=forgotten | {"exposures_ms": [float(f"{exposure_ms * share:.3g}") for share in shares]},
        leds={"patterns": [each.tolist() for each in patterns], "pattern_brightness": None},
    )


def _places(setup: Setup) -> np.ndarray:
    """(LEDs,): x + iy, in pupil radii."""
    lens, leds = setup.microscope
    return leds.directions() @ [1, 1j] / lens.na


def expectation(setup: Setup) -> str:
    """The resolution that a designed setup is likely to give, at its longest wavelength."""
    (lens, leds), places = setup.microscope, _places(setup)
    patterns, period = [np.array(each) for each in leds.lit()], max(lens.wavelengths_um) / lens.na
    used = np.concatenate(patterns)
    finest = period / (1 + abs(places[used]).max())
    return (
        f"{len(patterns)} frames light {len(used)} of {len(places)} LEDs. "
        f"Expect periods down to about {period / likely_reach(places, patterns):.3g} um; "
        f"one axial LED gives {period:.3g} um, and none below {finest:.3g} um is passed."
    )


def save_design(designed: Setup, folder: Path, overwrite: bool = False, source: SetupLike | None = None) -> None:
    """The setup for the new frames, a list for the LEDs' controller, and a picture. `source` is never replaced."""
    from fpinv.report.patterns import draw_patterns

    lit, times = designed.microscope[1].lit(), designed.frames.exposures_ms or []
    lines = [f"# fpinv patterns, version {LIST_VERSION}: frame, exposure in ms, then its LEDs, all counted from 0"]
    lines += [",".join(map(str, [frame, f"{time:g}", *lit[frame]])) for frame, time in enumerate(times)]
    with written_together(folder, inputs=paths_among(source)) as scratch:
        if not overwrite and any(map(Record(folder).owns, (LIST_FILE, FILE_NAME))):
            raise InputError(f"{folder}: already holds a setup; choose another folder, or pass --overwrite")
        write_setup(designed, scratch / FILE_NAME, folder)
        (scratch / LIST_FILE).write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
        draw_patterns(_places(designed), lit, times, expectation(designed), scratch / PICTURE_FILE)
