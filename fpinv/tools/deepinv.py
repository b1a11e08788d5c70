"""Our instruments as deepinv `Physics`."""

from dataclasses import replace
from typing import Any

import torch
from deepinv.physics import LinearPhysics, PhaseRetrieval
from torch import Tensor

from fpinv.devices import mapped
from fpinv.errors import InputError
from fpinv.io.setups import SetupLike
from fpinv.physics.optics import Optics, power
from fpinv.tools import parts


def _checked(values: Tensor, shape: tuple[int, ...], what: str) -> Tensor:
    """`values` must be (batch, channel, *shape)."""
    if values.shape[2:] != shape:
        raise InputError(f"{what} must be (batch, channel, {', '.join(map(str, shape))}), not {tuple(values.shape)}")
    return values


class Fields(LinearPhysics):
    """A complex object (batch, channel, rows, columns) to its fields (batch, channel, sources, rows, columns)."""

    anchor: Tensor

    def __init__(self, optics: Optics) -> None:
        super().__init__()
        self._optics = replace(optics, real=False)
        self.register_buffer("anchor", optics.pupils.real.new_empty(0), persistent=False)  # `.to` moves it

    @property
    def optics(self) -> Optics:
        """On this module's device."""
        if self._optics.pupils.device != self.anchor.device:
            self._optics = mapped(lambda tensor: tensor.to(self.anchor.device), self._optics)
        return self._optics

    def A(self, x: Tensor, **_: Any) -> Tensor:
        optics = self.optics
        return optics.forward(_checked(x, optics.shape, "the object")).unflatten(3, optics.samples)

    def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:
        optics = self.optics
        fields = _checked(y, (optics.corners.shape[1], *optics.samples), "the fields")
        return optics.adjoint(fields.to(torch.promote_types(y.dtype, torch.complex64)).flatten(3))


class Frames(PhaseRetrieval):
    """`|B x|^2`, summed over each frame's LEDs and each pixel's area."""

    def A(self, x: Tensor, **_: Any) -> Tensor:
        optics, intensities = self.B.optics, power(self.B.A(x)).flatten(3)
        return optics.detector.read(intensities, slice(0, optics.frames))[0].unflatten(3, optics.frame)

    def _spread(self, frames: Tensor) -> Tensor:
        """The adjoint of that sum: (batch, channel, frames, rows, columns) to the shape of the fields."""
        optics = self.B.optics
        frames = _checked(frames, (optics.frames, *optics.frame), "the frames").flatten(3).contiguous()
        return optics.detector.spread(frames, slice(0, optics.frames), []).unflatten(3, optics.samples)

    def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:
        return self.B_adjoint(self._spread(y))

    def A_vjp(self, x: Tensor, v: Tensor) -> Tensor:
        return super().A_vjp(x, self._spread(v))

    def A_dagger(self, y: Tensor, **options: Any) -> Tensor:
        """deepinv's spectral start, at the frames' energy: its own scale is that of an isometry."""
        start = PhaseRetrieval(self.B).A_dagger(self._spread(y), **options)
        measured, predicted = (each.sum((2, 3, 4))[..., None, None] for each in (y, self.A(start)))
        return start * (measured / predicted).sqrt()


def to_deepinv(
    setup: SetupLike, size: tuple[int, int], upsample: int | None = None, device: str | torch.device = "cpu"
) -> PhaseRetrieval:
    """deepinv's phase retrieval `|B x|^2` for frames of `size` and a periodic object. Its `B` is the linear part,
    with a field for each LED; a frame that several LEDs light is the sum of their intensities.

    A microscope's object is `upsample` times larger than the frames; its `B.optics.shape` says how large.
    """
    return Frames(Fields(parts.optics(setup, size, upsample, device)))
