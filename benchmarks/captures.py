"""Real captures: how well a solve predicts the frames that it was not given.

python -m benchmarks.captures DATA [PRIOR_OR_METHOD ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import fpinv


def leave_out(capture, **options):
    """The mean correlation of predicted and measured amplitudes over every tenth frame, and the result."""
    left_out = list(range(5, capture.setup.frame_count, 10))
    result = fpinv.solve(replace(capture, setup=capture.setup.changed(frames={"skip": left_out})), **options)
    exponent = 0.5 if capture.setup.frames.values == "intensity" else 1
    predicted, measured = (
        frames[left_out].astype(float).clip(0) ** exponent for frames in (result.predict(), capture.frames)
    )
    correlations = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(predicted, measured, strict=True)]
    return float(np.nan_to_num(correlations).mean()), result


if __name__ == "__main__":
    for setup in sorted(Path(sys.argv[1]).glob("captures/*/setup.toml")):
        if fpinv.load(setup.parent).setup.frame_count < 10:
            continue
        for name in sys.argv[2:] or ["auto", "epry"]:
            score, result = leave_out(
                fpinv.load(setup.parent), **{"method" if name in ("gs", "epry") else "prior": name}
            )
            summary = result.summary
            print(
                f"{setup.parent.name:12} {name:10} leave-out {score:.3f}  "
                f"residual {summary['residual']:.3f}  {summary['solve_seconds']:.1f} s",
                flush=True,
            )
