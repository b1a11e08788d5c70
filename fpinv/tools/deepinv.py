"""Our instruments as deepinv `Physics`."""

from dataclasses import replace
from typing import Any

import torch
from deepinv.physics import LinearPhysics, PhaseRetrieval
from torch import Tensor

from fpinv.devices import choose_device
from fpinv.errors import InputError
from fpinv.instruments import instrument_of
from fpinv.io.setups import SetupLike, read_setup
from fpinv.physics.optics import Optics


class Fields(LinearPhysics):
    """A complex object (batch, channel, rows, columns) to its fields (batch, channel, frames, rows, columns)."""

    def __init__(self, optics: Optics) -> None:
        super().__init__()
        self.optics = replace(optics, real=False)

    def A(self, x: Tensor, **_: Any) -> Tensor:
        return self.optics.forward(x).unflatten(3, self.optics.frame)

    def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:
        return self.optics.adjoint(y.flatten(3))


def to_deepinv(
    setup: SetupLike, size: tuple[int, int], upsample: int | None = None, device: str | torch.device = "cpu"
) -> PhaseRetrieval:
    """deepinv's phase retrieval `|B x|^2` for frames of `size` and a periodic object. Its `B` is the linear part.

    A microscope's object is `upsample` times larger than the frames; its `B.optics.shape` says how large.
    """
    setup, device = read_setup(setup), choose_device(device)
    optics, *others = instrument_of(setup).optics(setup, size, upsample, device)
    if others or optics.detector.mix is not None or optics.detector.down is not None:
        raise InputError("deepinv's phase retrieval takes one LED a frame and one wavelength; simplify the setup")
    return PhaseRetrieval(Fields(optics))
