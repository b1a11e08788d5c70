"""deepinv both ways: one of its algorithms on our physics, and one of its denoisers as our prior."""

import deepinv
import matplotlib.pyplot as plt
import torch

import fpinv
from fpinv import samples

truth = samples.photographs(64)["astronaut"]

# Our camera array as deepinv's phase retrieval, |Bx|^2.
physics = fpinv.to_deepinv("faces", size=(64, 64))
intensities = physics(torch.from_numpy(truth)[None, None])

# deepinv's gradient descent on its own amplitude loss, from the central camera's picture.
descent = deepinv.optim.GD(data_fidelity=deepinv.optim.AmplitudeLoss(), stepsize=0.08, max_iter=60)
start = intensities[:, :, 40].sqrt().to(torch.complex64)
theirs = descent(intensities, physics, init=start).abs()[0, 0].numpy()

# Any deepinv denoiser is a function of an image and a noise level.
capture = fpinv.simulate(truth, "faces", ratio=0.05)
ours = fpinv.solve(capture, prior=fpinv.Denoiser(deepinv.models.TVDenoiser(n_it_max=20)), steps=60).amplitude

figure, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
images = {"deepinv's descent, all pixels": theirs, "its denoiser in fpinv, 5%": ours, "truth": truth}
for panel, (title, image) in zip(axes, images.items(), strict=True):
    panel.imshow(image, "gray", vmin=0, vmax=1)
    panel.set(title=title, xticks=[], yticks=[])
figure.savefig("deepinv.png")
