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


def before_and_after():
    pictures, stated = samples.photographs(384), read_setup("microscope").changed(leds={"grid": [11, 11]})
    actual = stated.changed(optics={"defocus_um": 150}, leds={"offset_mm": [0.5, 0.3], "rotation_deg": 2.5})
    field = (0.3 + 0.7 * pictures["astronaut"]) * np.exp(1.5j * pictures["cat"])
    capture = fpinv.load(fpinv.simulate(field, actual, photons=20_000, upsample=4).frames, stated)
    plain, ours = fpinv.solve(capture, method="epry"), fpinv.solve(capture)
    images = {"one of 121 frames": capture.frames[60], "EPRY": plain.amplitude}
    row("before-after.jpg", images | {"fpinv: amplitude": ours.amplitude, "fpinv: phase": ours.phase})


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
    before_and_after()
    priors()
    orders()
