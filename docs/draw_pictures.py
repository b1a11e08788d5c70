"""Draws the manual's pictures: python docs/draw_pictures.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fpinv
from fpinv import samples
from fpinv.io.setups import read_setup

FOLDER = Path(__file__).with_name("pictures")


def row(name, images, inches=2.6):
    figure, axes = plt.subplots(1, len(images), figsize=(inches * len(images), inches + 0.3), layout="constrained")
    for panel, (title, image) in zip(axes, images.items(), strict=True):
        panel.imshow(image, "gray")
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
    figure.savefig(FOLDER / name, dpi=100, pil_kwargs={"quality": 88})


def few_frames():
    pictures, full = samples.photographs(384), read_setup("microscope")
    field = np.exp((1 - pictures["astronaut"]) * (1.2j - 1) + 0.2j * pictures["cat"])
    captures = [fpinv.simulate(field, each, upsample=4, lab=True) for each in (fpinv.design(full, frames=13), full)]
    few, every = (fpinv.solve(capture, upsample=4).amplitude for capture in captures)
    row(
        "few-frames.jpg",
        {"one frame": np.sqrt(captures[1].frames[112] - 100), "from 13 frames": few, "from all 225": every},
        3.4,
    )


def priors():
    capture = fpinv.simulate(samples.face(), "faces", ratio=0.005)
    results = {prior: fpinv.solve(capture, prior) for prior in ("none", "tv", "dip", "dcgan", "glow", "denoiser")}
    images = {f"{name}, {each.summary['psnr']:.1f} dB": each.amplitude.clip(0, 1) for name, each in results.items()}
    row("priors.jpg", images | {"truth": capture.truth}, 1.6)


def orders():
    figure, axes = plt.subplots(1, 4, figsize=(10.4, 2.9), layout="constrained")
    for panel, order in zip(axes, ("rows", "columns", "snake", "spiral"), strict=True):
        x, y = read_setup("microscope").changed(leds={"grid": [3, 3], "order": order}).leds.directions().T
        panel.plot(x, y, "o-", color="lightsteelblue", markersize=20)
        for number, place in enumerate(zip(x, y, strict=True)):
            panel.text(*place, number, ha="center", va="center")
        panel.set(
            title=f'order = "{order}"', xlim=(-0.045, 0.045), ylim=(0.045, -0.045), aspect=1, xticks=[], yticks=[]
        )
        panel.set(xlabel="x grows to the right (columns)", ylabel="y grows downwards (rows)")
    figure.savefig(FOLDER / "orders.png", dpi=100)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    few_frames()
    priors()
    orders()
