"""`inspection.png`: the frames laid out by LED, bright and dark field, and the spectrum's coverage."""

import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image
from scipy.spatial import KDTree

from fpinv.capture import Capture
from fpinv.report.figure import panels, save, show

CANVAS = 900
COVERAGE = 240
SHOWN_PX = 128


def draw_inspection(frames: np.ndarray, centres: np.ndarray, name: str, verdict: str, path: Path) -> None:
    """Intensities (frames, rows, columns), whose pupils lie at `centres` (frames, 2), as (x, y) in pupil radii."""
    figure, axes = panels(2, 2, name[-90:], 6.0)
    counts, levels = np.isfinite(frames).sum((1, 2)), _levels(frames)
    show(axes[0], _mosaic(frames, levels, centres), "the frames, each at its LED and scaled alone", (0, 1))
    reach = 1.08 * max(np.abs(centres).max(), 1)
    brightness = np.log10((levels / levels.max()).clip(1e-6))[counts > 0]
    dots = axes[1].scatter(
        centres[counts > 0, 0],
        centres[counts > 0, 1],
        c=brightness,
        s=min(160, 14000 / len(centres)),
        cmap="inferno",
        edgecolors="grey",
        linewidths=0.3,
    )
    figure.colorbar(dots, cax=axes[1].inset_axes((1.02, 0, 0.03, 1)))
    axes[1].add_patch(Circle((0, 0), 1, fill=False, color="tab:green", linewidth=2))
    axes[1].set(xlim=(-reach, reach), ylim=(reach, -reach), aspect=1, xlabel="x, in pupil radii", ylabel="y")
    axes[1].set_title("brightness seen (log10); expected bright in the ring", y=1)
    steps = np.linspace(-reach - 1, reach + 1, COVERAGE)
    covering = KDTree(centres[counts > 0]).query_ball_point(
        np.stack(np.meshgrid(steps, steps), 2), 1, return_length=True
    )
    show(axes[2], covering, "pupils over each frequency", (0, covering.max()), "viridis", bar=True)
    text = "\n\n".join(textwrap.fill(line, 66) for line in verdict.splitlines())
    axes[3].text(-0.08, 1, text, va="top", fontsize=10.5, parse_math=False)
    axes[3].set_axis_off()
    save(figure, path)


def frames_figure(capture: Capture) -> Figure:
    """The middle of each frame, at its LED or its camera."""
    rows, columns = (slice(max(0, (side - SHOWN_PX) // 2), (side + SHOWN_PX) // 2) for side in capture.size)
    setup, colours = capture.setup, capture.stored((rows, columns))
    frames = colours[len(colours) // 2].astype(np.float32)
    frames = frames if setup.frames.exponent == 1 else abs(frames) ** (1 / setup.frames.exponent)
    if setup.leds and not setup.leds.patterns:
        centres = setup.leds.directions()
    elif setup.cameras:
        centres = setup.cameras.centres()[:, ::-1]
    else:  # a pattern has no one place
        side = math.ceil(math.sqrt(len(frames)))
        centres = np.stack(np.divmod(np.arange(len(frames)), side)[::-1], 1) - (side - 1) / 2
    figure, axes = panels(1, 1, repr(capture).strip("<>"), 7.0)
    show(axes[0], _mosaic(frames, _levels(frames), centres), "each frame is scaled alone", (0, 1))
    return figure


def _levels(frames: np.ndarray) -> np.ndarray:
    return np.nansum(frames, (1, 2)) / np.maximum(np.isfinite(frames).sum((1, 2)), 1)


def _mosaic(frames: np.ndarray, levels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    gap = min(float(np.median(KDTree(centres).query(centres, 2, p=np.inf)[0][:, 1])), 1e9)  # infinite for one frame
    reach = np.abs(centres).max() + 1e-9
    side = int(np.clip(0.94 * CANVAS * gap / (2 * reach + gap), 4, CANVAS // 3))
    canvas = np.full((CANVAS, CANVAS), np.nan, np.float32)
    corners = ((centres / reach + 1) / 2 * (CANVAS - side)).astype(int)
    for frame, level, (left, top) in zip(frames, levels, corners, strict=True):
        amplitude = np.sqrt(np.nan_to_num(frame, nan=level).clip(0))
        small = np.asarray(Image.fromarray(amplitude).resize((side, side), Image.Resampling.BOX))
        canvas[top : top + side, left : left + side] = small / (small.max() or 1)
    return canvas
