"""Supervised generators of a complex field: one that serves any microscope, and the thesis's two for one."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fpinv.errors import InputError
from fpinv.networks.thesis import DenseUNet, ResNet
from fpinv.networks.unet import UNet
from fpinv.networks.weights import Network
from fpinv.physics.optics import blur, squared_norm

HINTS = 8  # channels of `priors.features`
RMS_AMPLITUDE = 0.5


class Refiner(nn.Module):
    """Corrects a field that the physics gave. Its answer turns and scales with that field."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = UNet(7 + HINTS, 4, width)

    def forward(self, field: Tensor, hints: Tensor) -> Tensor:
        """A field (batch, 1, rows, columns) and its hints (batch, 8, rows, columns), the first of which is a guess
        of the phase's slow error."""
        unit = rms_unit(field)
        field = field / unit
        carrier = (blur(field, 1.0) + 1e-6).sgn()
        local, broad = field * carrier.conj(), (carrier * blur(carrier, 8.0).conj() + 1e-6).angle()
        slopes = [3 * (carrier.roll(-1, axis) * carrier.roll(1, axis).conj()).angle() for axis in (2, 3)]
        amplitude = field.abs()
        features = [
            4 * (amplitude - RMS_AMPLITUDE),
            20 * (local.real - blur(amplitude, 1.0)),
            20 * local.imag,
            broad,
            *slopes,
        ]
        along, across, turn, gate = self.unet(torch.cat([*features, torch.ones_like(broad), hints], 1)).split(1, 1)
        turn = turn / 2 + hints[:, :1] * (1 + gate / 2)
        return unit * (field + carrier * torch.complex(along, across) / 10) * torch.complex(turn.cos(), turn.sin())


def rms_unit(field: Tensor) -> Tensor:
    """What to divide fields (batch, 1, rows, columns) by, for the network: (batch, 1, 1, 1)."""
    return (squared_norm(field) / field[0].numel()).sqrt().view(-1, 1, 1, 1) / RMS_AMPLITUDE + 1e-12


class FromFrames(nn.Module):
    """The thesis's generators. Amplitude and phase leave through a tanh, which spans [0, 1] and [0, 2 pi]."""

    def __init__(self, architecture: str, width: int, geometry: dict[str, Any]) -> None:
        super().__init__()
        bright, upsample = geometry["bright"], geometry["upsample"]
        self.networks = nn.ModuleList(
            [DenseUNet(bright, width, upsample)]
            if architecture == "densenet"
            else [ResNet(len(bright), width, upsample) for _ in range(2)]
        )

    def forward(self, intensities: Tensor) -> Tensor:
        """Frames (batch, frames, rows, columns) to amplitude and phase (batch, 2, ...), each mapped to [-1, 1]."""
        deviation, mean = torch.std_mean(intensities, (2, 3), keepdim=True)
        normalised = (intensities - mean) / (deviation + 1e-12)
        return torch.cat([network(normalised) for network in self.networks], 1).float().tanh()


class Generator(Network):
    """`geometry` describes the one microscope that a `resnet` or a `densenet` was trained for."""

    kind = "supervised"
    limits: ClassVar = {"width": 256}

    def __init__(self, architecture: str, width: int, geometry: dict[str, Any] | None = None) -> None:
        super().__init__(architecture=architecture, width=width, geometry=geometry)
        if architecture not in ("unet", "resnet", "densenet") or (architecture == "unet") != (geometry is None):
            raise InputError("choose the architecture unet, or resnet or densenet along with a --setup")
        self.body = FromFrames(architecture, width, geometry) if geometry else Refiner(width)
