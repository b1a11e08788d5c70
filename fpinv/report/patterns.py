"""`patterns.png`: the LEDs that each frame lights."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from fpinv.report.figure import save

MOST_SHOWN = 48
INCHES = 1.7


def draw_patterns(
    places: np.ndarray, patterns: Sequence[Sequence[int]], exposures_ms: Sequence[float], caption: str, path: Path
) -> None:
    """Of LEDs at `places` (LEDs,), given as x + iy in pupil radii."""
    count = min(len(patterns), MOST_SHOWN)
    columns = max(4, math.ceil(math.sqrt(1.5 * count)))
    rows, reach = math.ceil(count / columns), 1.12 * max(1, abs(places.real).max(), abs(places.imag).max())
    figure = Figure((INCHES * columns, (INCHES + 0.2) * rows + 0.7), 100, layout="constrained")
    shown = f" The first {count} are shown." if count < len(patterns) else ""
    figure.suptitle(f"{caption}{shown} The ring is the aperture; y runs down.", fontsize=10, wrap=True)
    for frame in range(count):
        plot, lit = figure.add_subplot(rows, columns, frame + 1), places[list(patterns[frame])]
        for leds, colour in ((places, "0.25"), (lit, "gold")):
            plot.scatter(leds.real, leds.imag, min(40, 4000 / len(places)), colour, linewidths=0)
        plot.add_patch(Circle((0, 0), 1, fill=False, color="tab:green"))
        plot.set(xlim=(-reach, reach), ylim=(reach, -reach), aspect=1, xticks=[], yticks=[], facecolor="black")
        plot.set_title(f"{frame}: {exposures_ms[frame]:g} ms", fontsize=9)
    save(figure, path)
