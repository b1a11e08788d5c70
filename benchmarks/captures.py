"""Real captures: how well a solve predicts the frames that it was not given.

python -m benchmarks.captures DATA [PRIOR_OR_METHOD ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import fpinv


def leave_out(capture, **options):
    """The mean correlation of predicted and measured amplitudes over every tenth frame, and the result."""
    left_out = list(range(5, capture.setup.frame_count, 10))
    result = fpinv.solve(replace(capture, setup=capture.setup.changed(frames={"skip": left_out})), **options)
    exponent = 0.5 / capture.setup.frames.exponent
    predicted, measured = (
        frames[left_out].astype(float).clip(0) ** exponent for frames in (result.predict(), capture.frames)
    )
    correlations = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(predicted, measured, strict=True)]
    return float(np.nan_to_num(correlations).mean()), result


def glass_span(result):
    """Radians between the 5th and the 95th percentile of the phase, where the specimen is clearest and smoothest."""
    period = result.setup.optics.wavelengths_um[0] / result.setup.optics.na / result.pixel_um
    amplitude, phase = (
        ndimage.gaussian_filter(each, period / 4) for each in (result.amplitude, result.unwrapped_phase())
    )
    slopes = ndimage.maximum_filter(
        np.hypot(*abs(np.array(np.gradient(amplitude * np.exp(1j * phase))))), round(period)
    )
    clear = amplitude > 0.93 * np.quantile(amplitude, 0.9)
    return float(np.ptp(np.quantile(phase[clear & (slopes < np.median(slopes[clear]))], [0.05, 0.95])))


if __name__ == "__main__":
    for setup in sorted(Path(sys.argv[1]).glob("captures/*/setup.toml")):
        if (capture := fpinv.load(setup.parent)).setup.frame_count < 10:
            continue
        for name in sys.argv[2:] or ["auto", "epry"]:
            score, result = leave_out(capture, **{"method" if name in ("gs", "epry") else "prior": name})
            summary = result.summary
            print(
                f"{setup.parent.name:12} {name:10} leave-out {score:.3f}  glass {glass_span(result):.2f} rad  "
                f"residual {summary['residual']:.3f}  {summary['solve_seconds']:.1f} s  {result.verdict}",
                flush=True,
            )
