"""A prior of your own, in 20 lines, against the baselines."""

import torch

import fpinv
from fpinv import samples


class Curvature(fpinv.Prior):
    """Free pixels, with a penalty on second differences."""

    steps, rate = 150, 0.003
    weight = 0.5  # a class attribute is a setting: --set weight=2

    def __init__(self, problem):
        super().__init__()
        self.image = torch.nn.Parameter(problem.guess.clone())  # (batch, channel, rows, columns)
        self.scale = self.weight * (problem.noise + 0.002) ** 1.5  # the noise is estimated for you

    def forward(self):
        return self.image

    def penalty(self):
        return self.scale * sum(self.image.diff(n=2, dim=axis).abs().sum((1, 2, 3)) for axis in (2, 3))


if __name__ == "__main__":
    # It starts where the built-in priors do, and that start is a row too. This writes curves.png and grid.png.
    images, methods = {"cat": samples.photographs(64)["cat"]}, {"none": "none", "curvature": Curvature}
    print(fpinv.compare(images, methods, ratios=[0.03], noises=[0.05], output="own_prior"))
