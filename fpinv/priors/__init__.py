"""The contract of a prior: a `Prior` generates the object, and a `Denoiser` cleans it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn


class Prior(nn.Module):
    """Subclass it with `__init__(self, problem)` and `forward()`. It is built afresh for each batch.

    The solver minimises `problem.misfit(self()) + self.penalty()` over the parameters.
    Class attributes, your own included, can be changed with `--set KEY=VALUE`.
    """

    steps: int | None = 500  # None leaves this, or the tolerance, to the problem's `effort`
    optimiser: str = "adam"  # or "lbfgs", where every parameter's first axis is the batch
    rate: float = 0.01  # Adam's peak
    decay: float = 2.0  # Adam's rate falls as this power of a cosine; 0 holds it
    tolerance: float | None = 1e-4  # L-BFGS stops when a step moves the object by less than this share of its norm
    stops_early: bool = False  # stop when samples held out of the loss are no longer predicted better
    averaging: float = 0.95  # then, the memory of the running mean that is returned
    capturable: bool = False  # whether it never reads a tensor on the host, so that a CUDA graph can replay it
    warm_start: bool = True  # whether its guess is first fitted under total variation
    _stride = 0.0  # as `BatchedLBFGS` takes it
    _needs: ClassVar[dict[str, bool]] = {}  # how it differs from the default `Needs`

    def forward(self) -> Tensor:
        """The object (batch, channel, rows, columns)."""
        raise NotImplementedError

    def penalty(self) -> Tensor | float:
        """(batch,). Called after `forward`."""
        return 0.0


class ForwardModel(Prior):
    """A prior that predicts the frames itself. The solver fits its `intensities()`, and `forward()` is only what the
    result shows. It gets the instrument as stated: a calibration would take the specimen for thin."""

    _needs: ClassVar = {"calibrated": False}

    def intensities(self) -> Tensor:
        """(batch, channel, frames, rows, columns), as `problem.optics.intensities` has them. Called after `forward`."""
        raise NotImplementedError

    def maps(self) -> dict[str, Tensor]:
        """Real images of the object's shape, which are saved beside it by name. Called after `forward`."""
        return {}


@dataclass(frozen=True)
class Denoiser:
    """A prior from `function(images, sigma)`, which removes Gaussian noise of deviation `sigma` from real images
    (batch, channel, rows, columns) in about [0, 1]. Any deepinv denoiser is such a function.

    `sigma` is a float, and the batch is 1. With `batched`, `sigma` is a tensor (batch,), and the function must
    never read a tensor on the host.
    """

    function: Callable[[Tensor, Any], Tensor]
    batched: bool = False
    warm_start: bool = True
