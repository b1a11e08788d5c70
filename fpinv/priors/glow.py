"""`glow` (Invertible Ptych): the image whose latent code is short and whose frames fit.

The flow is a bijection, so the same loss can be descended in the code or in the image. In the code, its
curvature spans five decades; in the image's Fourier modes it is nearly known. So the image is the unknown.
"""

from typing import ClassVar

from torch import Tensor
from torch.nn.functional import pad

from fpinv.errors import InputError
from fpinv.networks.weights import shipped
from fpinv.physics.optics import frequencies
from fpinv.priors.pixels import Pixels
from fpinv.priors.planes import Planes
from fpinv.problem import Problem, per_item

NOISE_FLOOR = 0.0015  # without noise, the prior still has to fill in what was not measured
FACE_SHAPE = (3, 64, 64)


class GlowCode(Pixels):
    steps, tolerance, warm_start = 200, 1e-4, True
    _needs: ClassVar = {"weights": True}
    volume = 0.6  # the share of the flow's log determinant in the penalty: 0 is the code's norm, 1 the density

    def __init__(self, problem: Problem) -> None:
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
        weight = problem.strength * 0.7 * (problem.noise**2 + NOISE_FLOOR**2)
        # About the variance that the flow allows each frequency.
        spectrum = 0.008**2 + (6e-4 / (frequencies((rows, columns), problem.device) + 1e-3)) ** 2
        super().__init__(problem, per_item(weight) / spectrum)
        self.glow, self.weight, self.planes = glow, weight, Planes(problem.guess, grey=trained_channels == 1)
        self.padding = (0, -columns % glow.stride, 0, -rows % glow.stride)

    def penalty(self) -> Tensor:
        codes, log_det = self.glow.encode(pad(self.planes.of(self.image), self.padding, mode="replicate"))
        lengths = sum(self.planes.total(code.square()) for code in codes)
        return self.weight * (lengths / 2 - self.volume * self.planes.total(log_det))
