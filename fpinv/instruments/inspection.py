"""What an instrument says of a capture before it is solved."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor

from fpinv.capture import Capture
from fpinv.files import written_together


@dataclass(frozen=True)
class Inspection:
    capture: Capture
    frames: np.ndarray  # (frames, rows, columns): a patch of each, as an intensity
    centres: np.ndarray  # (frames, 2): each frame's (first) pupil as (x, y), in pupil radii
    facts: list[str] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)  # each with the line that mends it

    def __str__(self) -> str:
        verdict = [f"Mend: {mistake}" for mistake in self.mistakes] or ["Verdict: the frames agree with the setup."]
        return "\n".join([*self.facts, *verdict])

    def save(self, folder: str | Path) -> Path:
        """Draw `inspection.png` in `folder`."""
        from fpinv.report.inspection import draw_inspection  # matplotlib is slow to import

        path = Path(folder) / "inspection.png"
        with written_together(path.parent, inputs=self.capture.inputs) as scratch:
            draw_inspection(self.frames, self.centres, self.capture.name, str(self), scratch / path.name)
        return path


def order_score(frames: Tensor, radii: np.ndarray) -> float:
    """How steadily frames (frames, rows, columns) dim with `radii` (frames,), from -1 to 1, with the bright
    ones counting most."""
    levels = frames.nanmean((1, 2)).numpy()
    levels, radii = levels[np.isfinite(levels)].clip(0), radii[np.isfinite(levels)]
    ideal = np.empty_like(levels)
    ideal[np.argsort(radii)] = np.sort(levels)[::-1]
    return float(np.corrcoef(levels**0.25, ideal**0.25)[0, 1]) if levels.std() > 0.2 * levels.mean() else 1.0
