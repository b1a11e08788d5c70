"""Trials on real frames, which are scored by how well the result predicts those that were left out."""

from dataclasses import dataclass, replace

import numpy as np

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.report.table import Column
from fpinv.result import Result

STRIDE = 10  # every so many frames, one is left out
SHOWN_PX = 128  # of the frames, in the figures


@dataclass(frozen=True)
class Measured:
    """One capture, less some of its frames. Each repeat leaves out others."""

    image: str
    condition: Column
    repeat: int
    whole: Capture

    @property
    def pixels(self) -> int:
        return int(np.prod(self.whole.frames.shape))

    @property
    def left_out(self) -> list[int]:
        used = np.flatnonzero(~self.whole.setup.unused())
        if len(used) < 3:
            raise InputError(f"{self.image}: has too few frames to leave any out")
        stride = min(STRIDE, len(used))
        return used[(stride // 2 + self.repeat) % stride :: stride].tolist()

    def capture(self) -> Capture:
        setup = self.whole.setup
        return replace(self.whole, setup=setup.changed(frames={"skip": [*setup.frames.skip, *self.left_out]}))

    def judge(self, capture: Capture, result: Result) -> tuple[dict[str, float], np.ndarray]:
        """The mean correlation of predicted and measured amplitudes, and the middle (rows, columns[, 3]) of the
        field, with a bright part at 1."""
        predicted = Capture(result.predict(), capture.setup.changed(frames={"crop_px": None, "bayer": None}))
        exponent, seen = 0.5 if capture.setup.frames.values == "intensity" else 1, capture.filter_mask()
        correlations = []
        for frame in self.left_out:
            pair = (each.stored(frames=slice(frame, frame + 1)).astype(float) for each in (predicted, capture))
            ours, theirs = np.broadcast_arrays(*pair)
            known = np.isfinite(theirs) & (True if seen is None else seen)
            ours, theirs = (each[known].clip(0) ** exponent for each in (ours, theirs))
            if len(theirs) > 1 and np.ptp(theirs):
                correlations.append(np.corrcoef(ours, theirs)[0, 1] if np.ptp(ours) else 0.0)
        if not correlations:
            raise InputError(f"{self.image}: the frames that were left out are blank, so nothing can be scored")
        found = {name: result.summary[name] for name in ("psnr", "ssim") if name in result.summary}
        starts = (max(0, (length - SHOWN_PX) // 2) for length in capture.size)
        middle = tuple(slice(start * result.upsample, (start + SHOWN_PX) * result.upsample) for start in starts)
        field = np.asarray(result.stored_field[middle])
        return {"correlation": float(np.mean(correlations))} | found, field / (np.percentile(abs(field), 99.5) or 1)
