"""A first reconstruction: recover a face from 0.5% of the pixels that 81 small cameras would measure.

python 01_first_reconstruction.py [PICTURE]
"""

import sys

import matplotlib.pyplot as plt

import fpinv
from fpinv import samples

# "faces" is a preset: a 9 x 9 array of cameras, each seeing one disc of the scene's spectrum.
capture = fpinv.simulate(samples.face(), "faces", ratio=0.005)

# That is two samples for every five pixels, so the prior decides. Only the scores ever see the capture's truth.
results = {prior: fpinv.solve(capture, prior) for prior in ("none", "tv", "glow")}
images = {f"--prior {prior}: {each.summary['psnr']:.1f} dB": each.amplitude for prior, each in results.items()}

figure, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
for panel, (title, image) in zip(axes, (images | {"truth": capture.truth}).items(), strict=True):
    panel.imshow(image.clip(0, 1))
    panel.set(title=title, xticks=[], yticks=[])
picture = sys.argv[1] if sys.argv[1:] else "first_reconstruction.png"
figure.savefig(picture)
print(f"Open {picture} to see what Glow adds at 0.5% of the pixels")
