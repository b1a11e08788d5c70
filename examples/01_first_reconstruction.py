"""A first reconstruction: recover a face from 3% of the pixels that 81 small cameras would measure."""

import matplotlib.pyplot as plt

import fpinv
from fpinv import samples

# "faces" is a preset: a 9 x 9 array of cameras, each seeing one disc of the scene's spectrum.
capture = fpinv.simulate(samples.face(), "faces", ratio=0.03)

# The capture carries its truth, but only the scores ever see it.
result = fpinv.solve(capture, prior="glow")
print(f"{result.summary['psnr']:.1f} dB after {result.summary['steps']} steps")

figure, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
images = {"the central cameras": result.centre_frame, "fpinv": result.amplitude, "truth": capture.truth}
for panel, (title, image) in zip(axes, images.items(), strict=True):
    panel.imshow(image.clip(0, 1))
    panel.set(title=title, xticks=[], yticks=[])
figure.savefig("first_reconstruction.png")
