"""A loss that is written as a plain function, as a `Likelihood`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fpinv.errors import InputError, first_line


@dataclass(frozen=True)
class PlainLoss:
    """`function(predicted, measured)` takes two amplitudes of one shape, and gives each sample's loss in that
    shape. Priors are weighted for one that is about half the squared difference near the fit."""

    function: Callable[[Tensor, Tensor], Tensor]

    def __call__(self, intensity: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
        """Both are (..., samples), in the problem's unit."""
        name, predicted = getattr(self.function, "__name__", "function"), intensity.detach().sqrt().requires_grad_()
        try:
            with torch.enable_grad():
                losses = self.function(predicted, measured.expand_as(predicted))
                (slopes,) = torch.autograd.grad(losses.sum(), predicted)
        except Exception as error:
            raise InputError(f"loss {name} raised {type(error).__name__}: {first_line(error)}") from error
        if losses.shape != predicted.shape:
            raise InputError(f"loss {name} returned shape {tuple(losses.shape)}; return each sample's loss, unsummed")
        # An unmeasured pixel arrives as a zero of no weight, which a logarithm would turn into NaN.
        doubled, slopes = 2 * losses.detach(), slopes / predicted.detach()
        usable = (measured != 0) | (doubled + slopes).isfinite()
        return doubled.where(usable, 0), slopes.where(usable, 0)
