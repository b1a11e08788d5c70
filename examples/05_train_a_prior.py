"""Train a denoiser on your own images, and solve with it.

python 05_train_a_prior.py [FOLDER [STEPS]]

`fpinv train denoiser FOLDER` does the same. The few steps taken here are only a start.
"""

import sys
from pathlib import Path

import torch

import fpinv
from fpinv import samples
from fpinv.training.drawings import drawings
from fpinv.training.images import read_tiles
from fpinv.training.loop import Budget, train
from fpinv.training.recipes import DenoiserRecipe

# Without a folder, it learns from random text and bars.
tiles = read_tiles([Path(sys.argv[1])], 32, whole=False, sheet=None, grey=True) if sys.argv[1:] else drawings(64, 64, 1)
recipe = DenoiserRecipe(channels=1, size=32, width=8)
recipe.batch, recipe.warmup = 8, 10
budget = Budget(steps=int(sys.argv[2]) if sys.argv[2:] else 100)
print(train(recipe, tiles, Path("my_denoiser"), budget, torch.device("cpu"))[-1])

capture = fpinv.simulate(samples.photographs(64)["coffee"], "faces", ratio=0.2, noise=0.05)
result = fpinv.solve(capture, prior="denoiser", weights="my_denoiser", steps=40)
print(f"{result.summary['psnr']:.1f} dB")
result.save("my_result", overwrite=True)  # look at report.png
