"""`report.png`: the picture that a person looks at first."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy import fft

from fpinv.files import replacing
from fpinv.io.ome import Plane
from fpinv.report.images import amplitude_of, glass, is_colour_slide, phase_of, picture_of, shrinking
from fpinv.result import Result

PANEL_INCHES, DPI = 4.6, 100
LARGEST_SIDE = 1024
VERDICT_COLOURS = {"good": "tab:green", "doubtful": "darkorange", "failed": "tab:red"}
MOST_NOTES = 6
LETTER_WIDTH, LINE_HEIGHT = 0.65, 1.5  # as multiples of the font's size; few texts have wider letters
DEVIATIONS = {"amplitude_deviation": "amplitude's deviation", "phase_deviation": "phase's deviation (rad)"}

Heading = tuple[str, dict[str, Any]]  # a text, and its style


def headed_figure(width: float, height: float, headings: Sequence[Heading]) -> tuple[Figure, float]:
    """A figure with `height` inches of room under its headings, and the share of it that this room is."""
    lines = [
        (line, style)
        for text, style in headings
        for line in textwrap.wrap(text, int(72 * (width - 0.4) / (LETTER_WIDTH * style["fontsize"])))
    ]
    tops = 0.1 + np.cumsum([0, *(LINE_HEIGHT * style["fontsize"] / 72 for _, style in lines)])
    figure = Figure((width, whole := height + tops[-1]), DPI)
    for (line, style), top in zip(lines, tops, strict=False):
        figure.text(0.5, 1 - top / whole, line, ha="center", va="top", parse_math=False, **style)
    return figure, height / whole


def headings_of(title: str, summary: Mapping[str, Any]) -> list[Heading]:
    """The verdict, the title and the notes."""
    notes, verdict = list(summary.get("notes", ())), summary.get("verdict")
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES - 1 :] = [f"{len(notes) - MOST_NOTES + 1} more notes are in summary.json"]
    headings: list[Heading] = [(title, {"fontsize": 13}), *((note, {"fontsize": 11}) for note in notes)]
    if verdict:
        headings.insert(
            0, (f"verdict: {verdict}", {"fontsize": 17, "weight": "bold", "color": VERDICT_COLOURS[verdict]})
        )
    return headings


def panels(
    rows: int, columns: int, title: str, inches: float = PANEL_INCHES, summary: Mapping[str, Any] | None = None
) -> tuple[Figure, list[Axes]]:
    """A grid with fixed spacing, which draws twice as fast as an automatic layout."""
    width, height = columns * inches, rows * inches + 0.2
    figure, room = headed_figure(width, height, headings_of(title, summary or {}))
    spacing = {
        "left": 0.9 / width,
        "right": 1 - 0.8 / width,
        "bottom": room * 0.55 / height,
        "top": room * (1 - 0.45 / height),
    }
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing | {"wspace": 0.3, "hspace": 0.25})
    return figure, list(axes.flat)


def as_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
    return file.getvalue()


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(as_png(figure))


def show(
    axes: Axes,
    image: np.ndarray,
    title: str,
    limits: tuple[float, float] | None = None,
    colours: str = "gray",
    bar: bool = False,
) -> None:
    """An image (rows, columns[, 3]); without `limits`, its extremes are clipped."""
    low, high = limits or limits_of(image)
    high = high if high > low else low + 1
    if image.ndim == 3:
        axes.imshow(np.nan_to_num((image - low) / (high - low)).clip(0, 1))
    else:
        drawn = axes.imshow(image, colours, vmin=low, vmax=high, interpolation_stage="data")
        if bar:
            # Under the panel's cell, where it meets no plot's labels, and whatever the image's shape.
            cell, inch = axes.get_position(original=True), 1 / axes.figure.bbox.height * DPI
            place = (cell.x0 + 0.08 * cell.width, cell.y0 - 0.2 * inch, 0.84 * cell.width, 0.12 * inch)
            draw_bar(axes.figure.add_axes(place), drawn)
    axes.set_title(title, y=1, parse_math=False)
    axes.set_axis_off()


def limits_of(image: np.ndarray) -> tuple[float, float]:
    """Of all its values but the extremes."""
    sample = image[:: len(image) // 256 + 1, :: image.shape[1] // 256 + 1]
    low, high = np.percentile(finite, [0.1, 99.9]) if len(finite := sample[np.isfinite(sample)]) else (0, 1)
    return float(low), float(high)


def draw_bar(axes: Axes, drawn: ScalarMappable) -> None:
    axes.figure.colorbar(drawn, cax=axes, orientation="horizontal", ticks=MaxNLocator(3), format="%.4g")


def draw_scale(axes: Axes, shape: Sequence[int], pixel_um: float) -> None:
    """On an image of that shape."""
    length = float(MaxNLocator(5, steps=[1, 2, 5]).tick_values(0, 0.6 * shape[1] * pixel_um)[1])
    thickness = max(shape[:2]) / 120
    axes.add_artist(
        AnchoredSizeBar(
            axes.transData, length / pixel_um, f"{length:g} µm", "lower right", 0.3, size_vertical=thickness
        )
    )


def logarithmic(axes: Axes) -> None:
    """Label a y axis that holds base-10 logarithms; matplotlib's own needs its slow typesetter."""
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{10**value:.{4 if abs(value) < 2 else 3}g}"))


def looks(result: Result, side: int, white: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The amplitude and the middle colour's phase, at most `side` pixels a side. A colour slide's amplitude is its
    picture, with white at 1; `white` is that of `picture_of`."""
    factor = shrinking(result, side)
    if is_colour_slide(result):
        amplitude = picture_of(result, glass(result) if white is None else white).whole(factor) / 255
    else:
        amplitude = amplitude_of(result).whole(factor)
    return amplitude, _middle_colour(phase_of(result).whole(factor))


def phase_limits(amplitude: np.ndarray, phase: np.ndarray) -> tuple[float, float]:
    """Where there is light, as the phase of the dark is noise."""
    lit = _middle_colour(amplitude)
    low, high = np.percentile(phase[lit >= 0.5 * np.median(lit)], [0.2, 99.8])
    return min(float(low), -0.1), max(float(high), 0.1)


def _middle_colour(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else image[..., 1]


def draw_leds(axes: Axes, sines: np.ndarray, na: float, title: str) -> None:
    """The frame of a plot of LEDs at `sines` (LEDs, 2), with the objective's aperture."""
    reach = 1.08 * max(np.abs(sines).max(), na)
    axes.add_patch(Circle((0, 0), na, fill=False, color="tab:green", zorder=3))
    axes.set(
        xlim=(-reach, reach),
        ylim=(reach, -reach),
        aspect=1,
        xlabel="sine along x (columns)",
        ylabel="sine along y (rows)",
    )
    axes.locator_params(nbins=4, prune="both")
    axes.yaxis.labelpad = 0
    axes.set_title(title, y=1)


def draw_report(result: Result, path: Path) -> None:
    save(report_figure(result), path)


def report_figure(result: Result) -> Figure:
    summary, factor = result.summary, shrinking(result, LARGEST_SIDE)
    scored = f", PSNR {summary['psnr']:.2f} dB" if "psnr" in summary else ""
    title = (
        f"{summary['name'][-60:]}: {summary.get('prior') or summary['method']}, {summary['steps']} steps "
        f"({summary['stop_reason']}), residual {summary['residual']:.3g}{scored}"
    )
    deviations = [name for name in DEVIATIONS if name in result.maps]
    count = (8 if result.fits else 6) + len(deviations)
    figure, axes = panels(2, math.ceil(count / 2), title, summary=summary)
    for spare in axes[count:]:
        spare.remove()
    axes = axes[:count]
    for name in deviations:
        deviation = _middle_colour(Plane(result.maps[name]).whole(factor))
        show(axes.pop(2), deviation, DEVIATIONS[name], (0, limits_of(deviation)[1]), "viridis", bar=True)
    amplitude, phase = looks(result, LARGEST_SIDE)
    limits = None if result.fits else (0.0, float(amplitude.max()))
    if is_colour_slide(result):
        show(axes[0], amplitude, "colour", (0, 1))
    else:
        show(axes[0], amplitude, "amplitude", limits, bar=True)
    centre = result.centre_frame[:: max(1, factor // result.upsample), :: max(1, factor // result.upsample)]
    show(axes[2], centre, "centre frame" if result.fits else "bright-field samples, filled in", limits)
    if result.pixel_um:
        show(axes[1], phase, "phase (rad)", phase_limits(amplitude, phase), bar=True)
        for image in axes[:2]:
            draw_scale(image, phase.shape, result.pixel_um * factor)
        _draw_microscope(result, axes)
    elif result.truth is not None:
        show(axes[1], np.abs(result.truth), "truth", limits)
    else:
        rows, columns = (slice(length // 3, -(length // 3)) for length in amplitude.shape[:2])
        show(axes[1], amplitude[rows, columns], "amplitude, the middle third", limits)
    _draw_spectrum(result, axes[3])
    positive = (result.losses > 0).all()  # a penalty may take the loss below zero
    axes[-2].plot(np.arange(1, len(result.losses) + 1), np.log10(result.losses) if positive else result.losses)
    axes[-1].plot(np.log10(result.frame_residuals + 1e-30), ".")
    for plot, title, label in zip(axes[-2:], ("loss", "each frame's residual"), ("step", "frame"), strict=True):
        plot.set_title(title, y=1)
        plot.set_xlabel(label)
        plot.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    for plot in axes[-2 if positive else -1 :]:
        logarithmic(plot)
    return figure


def _draw_spectrum(result: Result, axes: Axes) -> None:
    rows, columns = (
        slice(max(0, (length - LARGEST_SIDE) // 2), (length + LARGEST_SIDE) // 2)
        for length in result.stored_field.shape[:2]
    )
    middle = _middle_colour(result.stored_field[rows, columns])
    taper = np.outer(*(np.hanning(length).astype(np.float32) for length in middle.shape))
    spectrum = np.abs(fft.fftshift(fft.fft2(middle * taper)))
    show(axes, np.log10(spectrum / (spectrum.max() or 1) + 1e-12), "spectrum (log10)", (-6, -1), "magma", bar=True)
    axes.set_aspect(middle.shape[1] / middle.shape[0])


def _draw_microscope(result: Result, axes: list[Axes]) -> None:
    leds = result.setup.microscope[1]
    pupil_phase = np.where(np.abs(result.pupil) > 0, np.angle(result.pupil), np.nan)
    reach = max(0.2, float(np.nanmax(np.abs(pupil_phase))))
    show(
        axes[4],
        pupil_phase,
        "pupil phase (rad)",
        (-reach, reach),
        "twilight_shifted" if reach > 3 else "coolwarm",
        bar=True,
    )
    axes[5].plot(*leds.directions().T, "+", color="grey", markersize=4, label="stated")
    axes[5].plot(*result.leds.T, ".", color="tab:red", markersize=4, label="found")
    draw_leds(
        axes[5],
        np.concatenate([leds.directions(), result.leds]),
        result.corrected_setup.microscope[0].na,
        "LEDs: + stated, red found",
    )
    doubted = np.flatnonzero(result.fits[len(result.fits) // 2].trust < 0.02)
    axes[-1].plot(
        doubted, np.log10(result.frame_residuals[doubted] + 1e-30), "x", color="tab:red", label="all but ignored"
    )
    if np.isfinite(result.frame_residuals[doubted]).any():
        axes[-1].legend(loc="upper right")
