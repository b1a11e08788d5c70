"""`glow`: the density of a normalising flow, as a denoiser at any level.

An image's log density is the log determinant of its encoding, less half its code's squared norm. The flow was trained
on images with a little noise, so its gradient removes noise of that deviation (Tweedie's formula). Stronger noise
becomes as weak once the image's contrast is lowered, and a faint image is still one that the flow knows.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpinv.errors import InputError
from fpinv.networks.weights import shipped
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item

if TYPE_CHECKING:
    from fpinv.networks.glow import Glow

FACE_SHAPE = (3, 64, 64)
TRAINING_NOISE = 0.006
LONGEST = 4.0  # of a correction, in the noise's deviation: far from its data, a flow's gradient is wild


def flow_for(problem: Problem) -> "Glow":
    """Colour images of 64 x 64 get the shipped flow of faces, and all else the grey one."""
    from fpinv.networks.glow import Glow  # normflows is only needed here

    channels, rows, columns = problem.shape[1:]
    path = problem.weights or shipped("glow-faces" if problem.shape[1:] == FACE_SHAPE else "glow-grey")
    glow = Glow.load(path).fold().to(problem.device)
    trained_channels, trained_size = glow.config["channels"], glow.config["size"]
    if trained_channels > channels or (trained_size and (rows, columns) != (trained_size, trained_size)):
        raise InputError(
            f"{path}: made for {trained_channels} channel(s) of {trained_size or 'any number of'} pixels a side, "
            f"but the object has {channels} of {rows} x {columns}; leave out --weights, or train with --patches"
        )
    return glow


class GlowDenoiser:
    def __init__(self, problem: Problem, volume: float) -> None:
        """`volume` is the share of the log determinant in the density: 0 leaves the code's norm alone."""
        self.glow, self.volume, (rows, columns) = flow_for(problem), volume, problem.shape[2:]
        self.planes = Planes(problem.guess.real, grey=self.glow.config["channels"] == 1)
        self.padding = (0, -columns % self.glow.stride, 0, -rows % self.glow.stride)
        self.mirrored = torch.zeros((), dtype=torch.bool, device=problem.device)

    def __call__(self, images: Tensor, sigma: Tensor) -> Tensor:
        """Images (batch, channel, rows, columns) in about [0, 1], whose noise has deviation `sigma` (batch,)."""
        sigma, mean = per_item(sigma), images.mean((2, 3), keepdim=True)
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            faint = mean + (TRAINING_NOISE / sigma).clamp_max(1) * (images - mean)
            posed = torch.where(self.mirrored, faint.flip(3), faint)  # in turn, so that the flow's own errors cancel
            codes, log_det = self.glow.encode(pad(self.planes.of(posed), self.padding, mode="replicate"))
            energy = sum(code.square().sum() for code in codes) / 2 - self.volume * log_det.sum()
            (gradient,) = torch.autograd.grad(energy, images)
        self.mirrored.logical_not_()
        return images.detach() - sigma * (sigma * gradient).nan_to_num(0).clamp(-LONGEST, LONGEST)

    def code(self, images: Tensor) -> Tensor | None:
        """The latent code of images (batch, channel, rows, columns), laid out in their shape, where it has as many
        numbers as they do."""
        if any(self.padding):
            return None
        return self.glow.join(self.glow.encode(self.planes.of(images))[0]).reshape(images.shape)
