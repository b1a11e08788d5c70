"""What a microscope's software notes beside the images."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MICROMETRES = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("m", "meter"), 1e6),
}  # centimetres and inches are what printers' resolutions come in
SECONDS = {
    **dict.fromkeys(("ns", "nanosecond"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
}
SQUARE_WITHIN = 0.01  # a pixel that is not square has no one size
EXPOSURE_MS, ELAPSED_S = range(2)

# From images' numbers (count,) to their EXPOSURE_MS and ELAPSED_S (count, 2), which are NaN where unknown.
Timing = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Cells:
    """The row and the column in each frame's name."""

    indices: np.ndarray  # (frames, 2)
    worded: bool  # whether the names say which is the row


@dataclass(frozen=True)
class Metadata:
    pixel_um: float | None = None  # at the sample
    step_s: float | None = None  # along the axis T, as it was planned
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the indices of an axis, by its letter
    optics: Mapping[str, Any] = field(default_factory=dict)  # keys of the setup's table
    timing: Timing | None = None
    cells: Cells | None = None

    def timing_of(self, numbers: np.ndarray) -> np.ndarray:
        return self.timing(numbers) if self.timing else np.full((len(numbers), 2), np.nan)


def number_in(text: Any) -> float:
    """NaN if it holds none."""
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def measured(text: Any, scale: float | None = 1.0) -> float | None:
    """None without a `scale` for its unit, and for the zero or less that programs write for what they don't know."""
    value = number_in(text) * (scale or 0)
    return value if 0 < value < math.inf else None
