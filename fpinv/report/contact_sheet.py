"""`contact-sheet.png`: a series at a glance, on one scale of grey, so that drift and flicker show."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from fpinv.report import figure as drawing
from fpinv.report.images import glass, is_colour_slide, shrinking
from fpinv.result import Result

MOST_SHOWN = {"time": 12, "position": 24}
COLUMNS, SIDE_PX, LONGEST_LABEL = (4, 6), 320, 20  # the fewest and the most columns
CELL, GAP, TITLE, MARGIN, FOOT = 2.5, 0.08, 0.5, 0.2, 2.3  # inches

Briefs = Sequence[Mapping[str, Any]]


def draw_contact_sheet(
    title: str,
    summary: Mapping[str, Any],
    noun: str,
    labels: Sequence[str],
    briefs: Briefs,
    result: Callable[[int], Result | None],
    path: Path,
) -> None:
    """Of times or of positions, as `noun` says. Each has a label, the brief of its summary, and perhaps a result."""
    shown = np.unique(np.linspace(0, len(labels) - 1, MOST_SHOWN[noun]).round().astype(int)).tolist()
    first = next((found for index in range(len(labels)) if (found := result(index))), None)
    white = glass(first) if first and is_colour_slide(first) else None
    kinds = 2 if first and first.fits else 1
    looks = {index: drawing.looks(each, SIDE_PX, white)[:kinds] for index in shown if (each := result(index))}
    shape = first.stored_field.shape if first else (1, 1)
    columns = int(np.clip(len(shown), *COLUMNS))
    tall = CELL * float(np.clip(shape[0] / shape[1], 0.3, 1))
    block = TITLE + kinds * (tall + GAP)
    width, height = 2 * MARGIN + columns * (CELL + GAP), math.ceil(len(shown) / columns) * block + FOOT
    title += f", of which {len(shown)} are shown" if len(shown) < len(labels) else ""
    figure, room = drawing.headed_figure(width, height, drawing.headings_of(title, summary))

    def place(left: float, top: float, across: float, down: float) -> Axes:
        return figure.add_axes((left / width, room * (1 - (top + down) / height), across / width, room * down / height))

    limits = _limits(list(looks.values()), white is not None)
    for number, index in enumerate(shown):
        left, top = MARGIN + number % columns * (CELL + GAP), number // columns * block + TITLE
        cells = [place(left, top + kind * (tall + GAP), CELL, tall) for kind in range(kinds)]
        for kind, axes in enumerate(cells):
            image = looks[index][kind] if index in looks else np.full((1, 1), np.nan)
            drawing.show(axes, image, "", limits[kind] if limits else (0, 1))
        _label(cells[0], labels[index], briefs[index].get("verdict"))
        if first and first.pixel_um and index == min(looks, default=None):
            drawing.draw_scale(cells[0], looks[index][0].shape, first.pixel_um * shrinking(first, SIDE_PX))
    foot = height - FOOT + 0.45
    _draw_residuals(place(1.1, foot, width - 5.4, FOOT - 1.05), noun, briefs)
    for kind, (name, (low, high)) in enumerate(zip(("amplitude", "phase (rad)"), limits, strict=False)):
        if kind or next(iter(looks.values()))[0].ndim == 2:
            axes = place(width - 3.6, foot + 0.9 * kind, 3, 0.14)
            drawing.draw_bar(axes, ScalarMappable(Normalize(low, high), "gray"))
            axes.set_title(name, fontsize=11)
    drawing.save(figure, path)


def _limits(looks: list[tuple[np.ndarray, ...]], in_colour: bool) -> list[tuple[float, float]]:
    """Of the amplitudes and of any phases."""
    joined = [np.concatenate(images) for images in zip(*looks, strict=True)]
    amplitude = [(0.0, 1.0) if in_colour else drawing.limits_of(each) for each in joined[:1]]
    return amplitude + [drawing.phase_limits(joined[0], phase) for phase in joined[1:]]


def _label(axes: Axes, label: str, verdict: str | None) -> None:
    label = label if len(label) <= LONGEST_LABEL else f"…{label[-LONGEST_LABEL + 1 :]}"
    doubted = verdict in ("doubtful", "failed")
    colour = drawing.VERDICT_COLOURS[verdict] if verdict and doubted else "black"
    axes.set_title(f"{label}\n{verdict}" if doubted else label, y=1, fontsize=11, color=colour, parse_math=False)


def _draw_residuals(axes: Axes, noun: str, briefs: Briefs) -> None:
    """One that could not be solved is a cross at zero."""
    residuals = np.array([brief.get("residual", np.nan) for brief in briefs])
    colours = [drawing.VERDICT_COLOURS.get(brief.get("verdict", ""), "tab:blue") for brief in briefs]
    axes.scatter(np.arange(len(briefs)), residuals, 16, colours)
    lost = np.flatnonzero(np.isnan(residuals))
    axes.plot(lost, np.zeros(len(lost)), "x", color="tab:red", clip_on=False)
    axes.set(xlabel=noun, ylabel="residual", ylim=(0, 1.15 * np.nanmax(residuals, initial=0) or 1))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.yaxis.set_major_formatter("{x:.3g}")
