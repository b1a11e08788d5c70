"""The thesis's test, and two other microscopes with noise and few LEDs.

python -m benchmarks.generator DATA
"""

import sys
from pathlib import Path

import numpy as np

import fpinv
from benchmarks import literal
from fpinv.io.images import image_files, read_image

THESIS_ROWS = {
    "gs, 3 passes": {"method": "gs", "steps": 3},
    "gs, 20 passes": {"method": "gs"},
    "supervised --steps 0": {"prior": "supervised", "steps": 0},
    "supervised": {"prior": "supervised"},
    "auto": {},
}
OTHER_ROWS = {"epry": {"method": "epry"}, "auto": {}, "supervised": {"prior": "supervised"}}
OTHERS = {
    "5 x 5 LEDs, NA 0.1, 1,000 photons": (literal.Microscope(5, 5, 90, 0.63, 0.1, 1.6, 2), 1000),
    "5 x 5 LEDs, NA 0.1, 100 photons": (literal.Microscope(5, 5, 90, 0.63, 0.1, 1.6, 2), 100),
    "7 x 7 LEDs, NA 0.08, 300 photons": (literal.Microscope(7, 4, 80, 0.47, 0.08, 2.0, 4), 300),
    "7 x 7 LEDs, NA 0.08, 50 photons": (literal.Microscope(7, 4, 80, 0.47, 0.08, 2.0, 4), 50),
    "15 x 15 LEDs, 100 photons": (literal.Microscope(), 100),
    "every other LED (8 x 8), 20,000 photons": (literal.Microscope(8, 12), 20_000),
    "the central 7 x 7 LEDs, 20,000 photons": (literal.Microscope(7), 20_000),
}


def main(data):
    photos = [read_image(file) for file in image_files(data / "images/photos")]
    pairs = list(zip(photos, photos[8:] + photos[:8], strict=True))
    fields = [a * np.exp(2j * np.pi * b) for a, b in pairs]
    captures = [fpinv.load(literal.Microscope().frames(field), literal.THESIS, field) for field in fields]
    for name, options in THESIS_ROWS.items():
        results = fpinv.solve(captures, **options)
        means = {
            key: np.mean([each.summary[key] for each in results])
            for key in ("amplitude_l1", "psnr", "ssim", "phase_l1", "phase_psnr", "phase_ssim")
        }
        print(f"{name:22}", *(f"{key} {value:.4f}" for key, value in means.items()), flush=True)
    fields, random = [literal.peer_field(a, b, 256) for a, b in pairs[::4]], np.random.default_rng(0)
    for title, (microscope, photons) in OTHERS.items():
        captures = [
            fpinv.load(literal.counts(microscope.frames(field), photons, random), microscope.setup())
            for field in fields
        ]
        scores = []
        for name, options in OTHER_ROWS.items():
            results = fpinv.solve(captures, upsample=microscope.upsample, **options)
            psnrs = [literal.amplitude_psnr(each.field, field) for each, field in zip(results, fields, strict=True)]
            scores.append(f"{name} {np.mean(psnrs):.2f} dB")
        print(f"{title:42}", *scores, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
