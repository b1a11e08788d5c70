"""An object as real images in about [0, 1], so that priors made for photographs serve complex fields too."""

import torch
from torch import Tensor

from fpinv.physics.optics import blur

SLOW_PHASE_PX = 12.0
FIELD_GAIN = 0.6  # a microscope's unit is its bright field's mean, not its peak


class Planes:
    """A linear map that scales all lengths by `gain`, up to an offset. Without `grey`, a real object is unchanged.

    A complex field loses the slow part of its guess's phase. What is left has a real part that follows the
    amplitude and an imaginary part that follows the phase's detail, with no wraps. Colours become a
    luminance and two opponent colours. Each plane is one more item in the batch.
    """

    def __init__(self, guess: Tensor, grey: bool) -> None:
        """`guess` is (batch, channel, rows, columns)."""
        self.carrier, self.mixing, self.gain = None, None, FIELD_GAIN if guess.is_complex() else 1.0
        if guess.is_complex():
            self.carrier = self.gain * (blur(guess, SLOW_PHASE_PX) + 1e-9).sgn().conj()
            self.count, offsets = 2, [0, 0.5]
        elif grey and guess.shape[1] == 3:
            mixing = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], device=guess.device)
            self.mixing = mixing / mixing.norm(dim=1, keepdim=True)
            self.count, offsets = 3, [0.5 - 0.5 * 3**0.5, 0.5, 0.5]
        else:
            self.count, offsets = 1, [0.0]
        self.offsets = torch.tensor(offsets, device=guess.device)[:, None, None]

    def of(self, image: Tensor) -> Tensor:
        """(batch, channel, rows, columns) to (batch * count, channel or 1, rows, columns)."""
        if self.carrier is not None:
            image = torch.view_as_real((image * self.carrier).squeeze(1)).movedim(3, 1).contiguous()
        elif self.mixing is not None:
            image = torch.einsum("pc,bcyx->bpyx", self.mixing, image)
        else:
            return image
        return (image + self.offsets).flatten(0, 1)[:, None]

    def object(self, planes: Tensor) -> Tensor:
        """The inverse of `of`."""
        if self.count == 1:
            return planes
        image = planes.reshape(-1, self.count, *planes.shape[2:]) - self.offsets
        if self.carrier is not None:
            return torch.complex(image[:, :1], image[:, 1:]) / self.carrier
        return torch.einsum("pc,bpyx->bcyx", self.mixing, image)

    def total(self, values: Tensor) -> Tensor:
        """Sum (batch * count, ...) over all but the batch."""
        return values.reshape(len(values) // self.count, -1).sum(1)
