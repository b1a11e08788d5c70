"""A prior of your own, in 20 lines, against the baselines."""

import torch

import fpinv


class Curvature(fpinv.Prior):
    """Free pixels, with a penalty on second differences."""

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
    # With no images given, bundled ones are used. This writes curves.png and grid.png.
    print(fpinv.compare(methods=["iera", "none", Curvature], ratios=[0.03], noises=[0.05], output="own_prior"))
