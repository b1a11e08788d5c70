"""Which of a microscope's LEDs to light together, for a given number of frames.

The bright field is cut into sectors that share no LED, as a narrow source gives more contrast than a half disc. The
dark field is cut into rings, and each ring into bow ties: neighbouring LEDs give like images, and so do opposite ones
for a specimen that is pure phase or a stain, so little is lost by adding them up.
"""

import numpy as np

LEAST_FRAMES = 3  # absorption, and the phase's slope along two axes
GRAZING = 1.15  # pupil radii: an LED within this may be half bright, and would drown a dark-field frame
CORE = 0.55  # pupil radii: where there are frames enough, the LEDs within this get their own
BRIGHT_SHARE = 1 / 3  # of the frames: these also calibrate the microscope
TIES_A_RING = 3
# Of the spectrum, in the pupil's own area: what the bright field lights and what it settles, and each dark-field frame.
BRIGHT_AREAS, DARK_AREAS = (4.0, 3.0), (5.0, 0.65)
SETTLED_BAND = 0.85  # few pupils reach the band's rim
MOST_EXPOSURE = 10.0  # times that of one axial LED
SCATTERED = 0.1  # of an LED's light, the share that a typical specimen sends into the pupil from just outside it


def choose_patterns(places: np.ndarray, frames: int) -> list[np.ndarray]:
    """The LEDs of each frame, among those at `places` (LEDs,), given as x + iy in pupil radii. There must be at least
    as many LEDs as `frames`."""
    radii = abs(places).round(6)
    outwards = radii.argsort(kind="stable")
    if frames <= LEAST_FRAMES + 1 and (radii < 1).sum() >= frames:
        return _bright_field(places, outwards[: (radii < 1).sum()], frames)
    bright, dark = np.split(outwards, [max(LEAST_FRAMES, (radii < GRAZING).sum())])
    dark_frames = min(len(dark), frames - min(len(bright), max(LEAST_FRAMES, round(BRIGHT_SHARE * frames))))
    reach = np.sqrt(BRIGHT_AREAS[0] + DARK_AREAS[0] * max(0, dark_frames - 1)) - 1
    dark = dark[: max(dark_frames, (radii[dark] <= reach).sum())]
    return _bright_field(places, bright, frames - dark_frames) + _dark_field(places, dark, dark_frames)


def _around(places: np.ndarray, leds: np.ndarray, count: int, period: float, start: float) -> list[np.ndarray]:
    """`leds` in `count` equal runs of their angle from `start`, which repeats with `period`."""
    return np.array_split(leds[((np.angle(places[leds]) - start) % period).round(4).argsort(kind="stable")], count)


def _bright_field(places: np.ndarray, leds: np.ndarray, count: int) -> list[np.ndarray]:
    """`leds` run outwards. Opposite sectors say nearly the same, so their number is odd where it can be."""
    core = max(1, min(int((abs(places[leds]) < CORE).sum()), len(leds) - count + 1)) if count % 2 == 0 else 0
    return [leds[:core]] * bool(core) + _around(places, leds[core:], count - bool(core), 2 * np.pi, -np.pi / 3 - 0.01)


def _dark_field(places: np.ndarray, leds: np.ndarray, count: int) -> list[np.ndarray]:
    """`leds` run outwards. Near ones carry more of the specimen, so fewer of them share a frame."""
    if not count:
        return []
    worth = np.cumsum(abs(places[leds]) ** -2.0)
    patterns, first = list[np.ndarray](), 0
    for ring in np.array_split(np.arange(count), max(1, round(count / TIES_A_RING))):
        done = int(ring[-1]) + 1
        last = int(np.searchsorted(worth, worth[-1] * done / count - 1e-9)) + 1
        last = min(max(last, first + len(ring)), len(leds) - (count - done))
        patterns += _around(places, leds[first:last], len(ring), np.pi, -0.01 - ring[0])
        first = last
    return patterns


def relative_exposures(places: np.ndarray, brightness: np.ndarray, patterns: list[np.ndarray]) -> np.ndarray:
    """Each frame's (frames,), as a multiple of that for one axial LED of `brightness` (LEDs,) 1. Dark-field frames
    are left room, as a specimen's edges are far brighter than its mean."""
    radii = abs(places)
    light = brightness * np.where(radii < GRAZING, 1, SCATTERED * radii.clip(1) ** -3.0)
    return np.array([min(MOST_EXPOSURE, 1 / light[leds].sum()) for leds in patterns])


def likely_reach(places: np.ndarray, patterns: list[np.ndarray]) -> float:
    """The highest frequency that the frames are likely to settle, in pupil radii."""
    radii = [abs(places[leds]) for leds in patterns]
    dark_frames = sum(each.min() >= GRAZING for each in radii)
    band = 1 + max(each.max() for each in radii)
    return float(min(SETTLED_BAND * band, np.sqrt(BRIGHT_AREAS[1] + DARK_AREAS[1] * dark_frames)))
