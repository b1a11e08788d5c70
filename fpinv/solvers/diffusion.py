"""`diffusion`: plug-and-play with the `diffusers` model that `--weights` names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fpinv.errors import InputError
from fpinv.priors.diffusion import from_diffusers
from fpinv.solvers import Needs
from fpinv.solvers.plug_and_play import PlugAndPlay


@dataclass(frozen=True)
class Diffusion(PlugAndPlay):
    denoiser: Any = None
    needs = Needs(weights=True)
    code = staticmethod(from_diffusers)

    def load(self, weights: Path | None) -> Self:
        if weights is None:
            raise InputError("diffusion needs --weights: a model's folder, or a name like google/ddpm-cifar10-32")
        return replace(self, denoiser=from_diffusers(weights if weights.exists() else weights.as_posix()))
