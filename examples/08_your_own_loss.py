"""A loss of your own, as a plain function: here one that forgives hot pixels."""

from dataclasses import replace

import numpy as np
import torch

import fpinv
from fpinv import samples


def huber(predicted, measured):
    """Each sample's loss, from amplitudes with a bright part near 1. Autograd does the rest."""
    return torch.nn.functional.huber_loss(predicted, measured, reduction="none", delta=0.02)


if __name__ == "__main__":
    clean = fpinv.simulate(samples.photographs(64)["cat"], "faces", ratio=0.2, noise=0.01)
    hot = np.random.default_rng(0).random(clean.frames.shape) < 0.01
    capture = replace(clean, frames=clean.frames + 0.5 * hot)

    # On the command line: fpinv solve DATA --loss 08_your_own_loss.py:huber
    plain, robust = (fpinv.solve(capture, "tv", loss=loss, noise_level=0.01) for loss in ("amplitude", huber))
    print(f"squared: {plain.summary['psnr']:.1f} dB; Huber: {robust.summary['psnr']:.1f} dB")
    robust.save("own_loss", overwrite=True)
