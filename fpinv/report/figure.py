"""`report.png`: the picture that a person looks at first."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy import fft

from fpinv.files import replacing
from fpinv.io.ome import shrunk
from fpinv.result import Result

PANEL_INCHES, DPI = 4.6, 100
LARGEST_SIDE = 1024


def panels(rows: int, columns: int, title: str, inches: float = PANEL_INCHES) -> tuple[Figure, list[Axes]]:
    """A grid with fixed spacing, which draws twice as fast as an automatic layout."""
    height = rows * inches + 0.6
    figure = Figure((columns * inches, height), DPI)
    spacing = {
        "left": 0.62 / (columns * inches),
        "right": 1 - 0.65 / (columns * inches),
        "bottom": 0.55 / height,
        "top": 1 - 0.85 / height,
    }
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing | {"wspace": 0.34, "hspace": 0.2})
    figure.suptitle(title, y=1 - 0.12 / height, fontsize=13, parse_math=False)
    return figure, list(axes.flat)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, pil_kwargs={"compress_level": 1})


def show(
    axes: Axes,
    image: np.ndarray,
    title: str,
    limits: tuple[float, float] | None = None,
    colours: str = "gray",
    bar: bool = False,
) -> None:
    """An image (rows, columns[, 3]); without `limits`, its extremes are clipped."""
    low, high = limits or np.nanpercentile(image[:: len(image) // 256 + 1, :: len(image) // 256 + 1], [0.1, 99.9])
    high = high if high > low else low + 1
    if image.ndim == 3:
        axes.imshow(np.nan_to_num((image - low) / (high - low)).clip(0, 1))
    else:
        drawn = axes.imshow(image, colours, vmin=low, vmax=high, interpolation_stage="data")
        if bar:
            axes.figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.03, 1)), ticks=MaxNLocator(4))
    axes.set_title(title, y=1, parse_math=False)
    axes.set_axis_off()


def logarithmic(axes: Axes) -> None:
    """Label a y axis that holds base-10 logarithms; matplotlib's own needs its slow typesetter."""
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{10**value:.4g}"))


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
    axes.locator_params(nbins=4)
    axes.yaxis.labelpad = 0
    axes.set_title(title, y=1)


def draw_report(result: Result, path: Path) -> None:
    summary = result.summary
    factor = -(-max(result.stored_field.shape[:2]) // LARGEST_SIDE)
    field = np.concatenate(list(shrunk(result.stored_field, factor)))
    scored = f", PSNR {summary['psnr']:.2f} dB" if "psnr" in summary else ""
    title = (
        f"{summary['name'][-60:]}: {summary.get('prior') or summary['method']}, {summary['steps']} steps "
        f"({summary['stop_reason']}), residual {summary['residual']:.3g}{scored}"
    )
    figure, axes = panels(2, 4 if result.fits else 3, title)
    limits = None if result.fits else (0.0, float(field.max()))
    show(axes[0], np.abs(field), "amplitude", limits, bar=True)
    centre = result.centre_frame[:: max(1, factor // result.upsample), :: max(1, factor // result.upsample)]
    show(axes[2], centre, "centre frame" if result.fits else "bright-field samples, filled in", limits)
    if result.fits:
        _draw_microscope(result, field, axes, factor)
    elif result.truth is not None:
        show(axes[1], np.abs(result.truth), "truth", limits)
    else:
        rows, columns = (slice(length // 3, -(length // 3)) for length in field.shape[:2])
        show(axes[1], field[rows, columns], "amplitude, the middle third", limits)
    _draw_spectrum(result, axes[3])
    positive = (result.losses > 0).all()  # a penalty may take the loss below zero
    axes[-2].plot(np.arange(1, len(result.losses) + 1), np.log10(result.losses) if positive else result.losses)
    axes[-2].set_xlabel("step")
    axes[-2].set_title("loss", y=1)
    axes[-1].plot(np.log10(result.frame_residuals + 1e-30), ".")
    axes[-1].set_xlabel("frame")
    axes[-1].set_title("each frame's residual", y=1)
    for plot in axes[-2 if positive else -1 :]:
        logarithmic(plot)
    save(figure, path)


def _draw_spectrum(result: Result, axes: Axes) -> None:
    rows, columns = (
        slice(max(0, (length - LARGEST_SIDE) // 2), (length + LARGEST_SIDE) // 2)
        for length in result.stored_field.shape[:2]
    )
    middle = np.atleast_3d(result.stored_field[rows, columns])
    middle = middle[..., middle.shape[2] // 2]
    taper = np.outer(*(np.hanning(length).astype(np.float32) for length in middle.shape))
    spectrum = np.abs(fft.fftshift(fft.fft2(middle * taper)))
    show(axes, np.log10(spectrum / (spectrum.max() or 1) + 1e-12), "spectrum (log10)", (-6, -1), "magma", bar=True)
    axes.set_aspect(middle.shape[1] / middle.shape[0])


def _draw_microscope(result: Result, field: np.ndarray, axes: list[Axes], factor: int) -> None:
    lens, leds = result.setup.microscope
    phase = np.angle(field if field.ndim == 2 else field[..., 1])
    lit = np.abs(field if field.ndim == 2 else field[..., 1])
    low, high = np.percentile(phase[lit >= 0.5 * np.median(lit)], [0.2, 99.8])
    show(axes[1], phase, "phase (rad)", (min(low, -0.1), max(high, 0.1)), bar=True)
    pixel_um = lens.sample_pixel_um / result.upsample * factor
    length = float(MaxNLocator(5, steps=[1, 2, 5]).tick_values(0, 0.6 * field.shape[1] * pixel_um)[1])
    for image in axes[:2]:
        image.add_artist(
            AnchoredSizeBar(
                image.transData, length / pixel_um, f"{length:g} µm", "lower right", 0.3, size_vertical=len(field) / 120
            )
        )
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
