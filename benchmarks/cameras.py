"""Times of single camera-array solves, as whole processes; on a GPU, of whole tables in one process.

python -m benchmarks.cameras DATA
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import fpinv
from fpinv.comparison import NOISES, RATIOS
from fpinv.io.captures import save_capture
from fpinv.io.images import image_files


def process(title, *arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fpinv", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    print(f"{title:40}{time.perf_counter() - started:6.2f} s", flush=True)


def call(title, captures, prior):
    fpinv.solve(captures[:1], prior, steps=12)  # loads the libraries and the kernels
    started = time.perf_counter()
    fpinv.solve(captures, prior)
    print(f"{title:40}{time.perf_counter() - started:6.2f} s", flush=True)


def main(data):
    faces = image_files(data / "images/faces")
    face, boat = (
        fpinv.simulate(faces[0], "faces", ratio=0.03),
        fpinv.simulate(data / "images/standard/boat.png", "standard", ratio=0.2, noise=0.05),
    )
    if torch.cuda.is_available():
        conditions = [(ratio, 0) for ratio in RATIOS] + [(0.2, noise) for noise in NOISES]
        table = [fpinv.simulate(file, "faces", None, *condition) for file in faces for condition in conditions]
        for title, captures, prior in [
            ("150 faces", table, "glow"),
            ("256 x 256", [boat], "dip"),
            ("256 x 256", [boat], "auto"),
        ]:
            call(f"{prior}, {title}", captures, prior)
        return
    process("fpinv --help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        process("fpinv solve --prior glow", "solve", "--prior", "glow", "-o", f"{folder}/demo")
        for title, capture in {"a face at 3%": face, "256 x 256 at 20%, noise 5%": boat}.items():
            save_capture(capture, Path(folder, title), False)
            process(f"auto, {title}", "solve", Path(folder, title), "-o", Path(folder, title, "out"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
