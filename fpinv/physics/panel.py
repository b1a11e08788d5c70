"""The LED panel as a whole: its light's curvature, and its pose."""

import torch
from torch import Tensor


def own_curvature(height_mm: float | None) -> float:
    """Of a bare LED's light at the sample, per micrometre. Where the height is not stated, a usual one serves."""
    return 1e-3 / (height_mm or 100)


def _on_panel(sines: Tensor) -> Tensor:
    """Sines (..., 2) as complex positions x + iy (...), in heights."""
    return torch.view_as_complex(sines / (1 - sines.square().sum(-1, keepdim=True)).clamp_min(1e-4).sqrt())


def moved(sines: Tensor, pose: Tensor) -> Tensor:
    """Sines (batch, LEDs, 2) after a change of pose (batch, 4): the offset in x and y, in heights; the logarithm of
    the old height over the new; and the turn from x towards y, in radians."""
    offset, twist = torch.view_as_complex(pose.reshape(-1, 2, 2).contiguous())[..., None].unbind(1)
    places = torch.view_as_real(_on_panel(sines) * twist.exp() + offset)
    return places / (1 + places.square().sum(-1, keepdim=True)).sqrt()


def pose_between(before: Tensor, after: Tensor) -> Tensor:
    """The pose (4,) that best takes sines `before` (LEDs, 2) to `after`."""
    old, new = _on_panel(before), _on_panel(after)
    centred = old - old.mean()
    twist = ((centred.conj() * new).sum() + 1e-12) / (centred.abs().square().sum() + 1e-12)
    return torch.view_as_real(torch.stack([new.mean() - twist * old.mean(), twist.log()])).flatten()


# How the LEDs' axes may lie against the frames'. Negating both axes only conjugates the field, so no data can tell.
ORIENTATIONS = {
    "as given": ((1.0, 0.0), (0.0, 1.0)),
    "mirrored": ((-1.0, 0.0), (0.0, 1.0)),
    "transposed": ((0.0, 1.0), (1.0, 0.0)),
    "turned by 90 degrees": ((0.0, -1.0), (1.0, 0.0)),
}


def oriented(sines: Tensor, orientation: str) -> Tensor:
    """Sines (..., 2) in one of `ORIENTATIONS`."""
    return sines @ sines.new_tensor(ORIENTATIONS[orientation]).T
