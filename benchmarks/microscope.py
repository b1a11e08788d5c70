"""The cases on which the open solvers were tuned, with default options: the field's error.

python -m benchmarks.microscope DATA [SEEDS]
"""

import sys
from pathlib import Path

import numpy as np

import fpinv
from benchmarks import literal
from fpinv.io.images import read_image


def report(frames, truth, name):
    error = literal.field_error(fpinv.solve(fpinv.load(frames, literal.THESIS)).field, truth)
    print(f"{name:28} error {error:.4f}", flush=True)


def main(data, seeds):
    a, b = (read_image(data / "images/fields" / name) for name in ("a.png", "b.png"))
    for side in (64, 256):
        field = literal.peer_field(a, b, 4 * side)
        report(literal.Microscope().frames(field).astype("float32"), field, f"clean{side}")
    objects = {"": (a, b), ", swapped": (b, a), ", turned": (a.T, b[::-1])}
    for seed in range(seeds):
        name = list(objects)[seed % len(objects)]
        report(*literal.flawed(*objects[name], seed), f"flawed128, seed {seed}{name}")
    frames, truth = literal.flawed(a, b, 0)
    report(frames[..., ::-1], truth[..., ::-1], "flawed128, flipped")
    report(frames.swapaxes(1, 2), truth.T, "flawed128, transposed")
    report(np.where(np.arange(225)[:, None, None] == 113, frames[0], frames), truth, "flawed128, one LED dead")
    setup = fpinv.Setup.of(literal.THESIS)
    sparse = setup.changed(frames={"skip": [led for led in range(225) if led % 15 % 2 == 0 or led // 15 % 2 == 0]})
    dim = literal.flawed(a, b, 0, photons=100)[0]
    for name, capture in {"49 of its LEDs": fpinv.load(frames, sparse), "100 photons": fpinv.load(dim, setup)}.items():
        ours, epry = (
            literal.amplitude_psnr(fpinv.solve(capture, upsample=4, **options).field, truth)
            for options in ({}, {"method": "epry"})
        )
        print(f"flawed128, {name}: amplitude PSNR {ours:.1f} dB, epry {epry:.1f} dB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 6)
