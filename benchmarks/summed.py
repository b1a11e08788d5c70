"""Real captures whose frames are added up into a few, with only their nominal setups, against the result from all.

python -m benchmarks.summed DATA [CAPTURE ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from skimage.registration import phase_cross_correlation

import fpinv


def summed(capture, count):
    """Four half discs, and the dark LEDs dealt at random within three rings."""
    lens, leds = capture.setup.microscope
    sines, radii, random = leds.directions(), leds.radii(), np.random.default_rng(0)
    bright, dark = np.flatnonzero(radii < lens.na), np.argsort(radii)[(radii < lens.na).sum() :]
    patterns = [bright[sines[bright] @ way >= 0] for way in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    for ring, frames in zip(
        np.split(dark, [len(dark) // 5, len(dark) // 2]), np.array_split(range(count - 4), 3), strict=True
    ):
        patterns += np.array_split(random.permutation(ring), len(frames))
    intensities = capture.frames[...].astype(np.float32) ** (1 / capture.setup.frames.exponent)
    setup = capture.setup.changed(
        frames={"values": "intensity", "gamma": 1}, leds={"patterns": [each.tolist() for each in patterns]}
    )
    return fpinv.load(np.array([intensities[each].sum(0) for each in patterns]), setup)


def ring_correlations(result, full):
    """Of the two fields, between 1 and 2 NA and between 2 and 3, whatever their shift and low-frequency phase."""
    lens = full.setup.optics
    cycles = lens.na / lens.wavelengths_um[0] * full.pixel_um
    fields = [each.field * ndimage.gaussian_filter(each.field, 2 / cycles).conj() for each in (result, full)]
    taper = np.outer(*(np.hanning(length) ** 0.25 for length in full.field.shape))
    ours, theirs = (fft.fft2(taper * (each - each.mean())) for each in fields)
    ours = ndimage.fourier_shift(
        ours, phase_cross_correlation(theirs, ours, space="fourier", upsample_factor=20, normalization=None)[0]
    )
    radii = np.hypot(*np.meshgrid(*map(fft.fftfreq, ours.shape), indexing="ij")) / cycles
    rings = [(radii >= inner) & (radii < inner + 1) for inner in (1, 2)]
    return [
        abs(np.vdot(ours[ring], theirs[ring])) / np.linalg.norm(ours[ring]) / np.linalg.norm(theirs[ring])
        for ring in rings
    ]


def dpc_correlation(data, **options):
    """Of the fine detail of `zhou_dpc`'s phase with its authors'. The two signs are conventions."""
    theirs = np.asarray(Image.open(data / "captures/expected/zhou_dpc.png").convert("F"))
    result = fpinv.solve(data / "captures/zhou_dpc", **options)
    ours = ndimage.gaussian_filter(result.phase, 0.5)[:: result.upsample, :: result.upsample]
    return abs(
        np.corrcoef([(each - ndimage.gaussian_filter(each, 3))[8:-8, 8:-8].ravel() for each in (ours, theirs)])[0, 1]
    )


def main(data, names):
    for name in names:
        capture = fpinv.load(data / "captures" / name)
        full = fpinv.solve(capture)
        # Patterned light adds up before the camera's response, so a gamma that was found is also undone first.
        for gamma in dict.fromkeys([1.0, full.setup.frames.gamma]):
            undone = replace(capture, setup=capture.setup.changed(frames={"gamma": gamma}))
            for count in (21, 13):
                result = fpinv.solve(summed(undone, count), upsample=full.upsample)
                near, far = ring_correlations(result, full)
                print(f"{name}, gamma {gamma}, {count} frames: {near:.3f} {far:.3f} {result.verdict}", flush=True)
    print(f"zhou_dpc: {dpc_correlation(data):.3f}, uncalibrated {dpc_correlation(data, calibrate=False):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["zheng_blood", "zuo_usaf"])
