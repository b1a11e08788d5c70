"""`none`: free pixels, in coordinates in which the misfit is about equally curved in every direction."""

import torch
from torch import Tensor, nn
from torch.fft import fft2, ifft2, irfft2

from fpinv.physics.optics import Optics, power, to_spectrum
from fpinv.priors import Prior
from fpinv.problem import Problem, per_item

FLOOR = 0.02  # of the largest curvature: keeps barely covered frequencies from taking long steps


class Pixels(Prior):
    """A complex field is also multiplied by a slow phase of its own. The frames hardly feel such a phase, so
    adding Fourier modes alone takes hundreds of steps to find it."""

    steps, optimiser, capturable = 200, "lbfgs", True
    G = 1.0

    def __init__(self, problem: Problem, stiffness: Tensor | float = 0.0) -> None:
        """`stiffness` (batch, 1, rows, columns) is a penalty's curvature along each uncentred Fourier mode."""
        super().__init__()
        self.start = problem.guess
        curvature = problem.misfit.curvature()
        if self.start.is_complex():
            curvature = curvature / 2  # only the part of a change that is in phase with the field shows
            self.slow_gains = self.G * _slow_phase_gains(problem, curvature[..., :1, :1])
            self.slow = nn.Parameter(torch.zeros_like(self.slow_gains, dtype=torch.complex64))
        self.gains = (curvature + FLOOR * per_item(curvature.flatten(1).amax(1)) + stiffness).rsqrt()
        self.modes = nn.Parameter(torch.zeros_like(problem.guess, dtype=torch.complex64))

    def forward(self) -> Tensor:
        change = ifft2(self.gains * self.modes, norm="ortho")
        if self.start.is_complex():
            phase = self.slow_phase()
            self.image = (self.start + change) * torch.complex(phase.cos(), phase.sin())
        else:
            self.image = self.start + change.real
        return self.image  # kept for a subclass's penalty

    def slow_phase(self) -> Tensor:
        """(batch, 1, rows, columns), in radians."""
        rows, columns = self.start.shape[2:]
        modes, reach = self.slow_gains * self.slow, self.slow.shape[2] // 2
        modes = nn.functional.pad(modes, (0, 0, 0, rows - modes.shape[2])).roll(-reach, 2)
        return irfft2(modes, (rows, columns), norm="ortho")


def _slow_phase_gains(problem: Problem, usual_curvature: Tensor) -> Tensor:
    """The step (batch, 1, 2 * reach + 1, reach + 1) for each slow mode of the phase, from row frequency -reach and
    column frequency 0, beyond what it gets at `usual_curvature` (batch, 1, 1, 1).

    A phase ripple shifts the spectrum by its frequency. That shows only where the shift changes the pupil.
    """
    optics: Optics = problem.misfit.optics
    energy = power(to_spectrum(problem.guess))
    weights = problem.misfit.data.counts().repeat_interleave(optics.per_frame, 1)[..., None, None]
    overlap = torch.zeros((), device=problem.device)
    for frames in optics.chunks(len(energy)):
        windows = optics.windows_of(frames)
        pupils = optics.pupils.detach()[:, windows]
        passed = optics.crop(energy, optics.bins(energy, windows))[:, 0] * weights[:, windows] * pupils
        overlap = overlap + (fft2(passed).conj() * fft2(pupils)).sum(1, keepdim=True)
    overlap = ifft2(overlap).abs()
    reach = max(1, min(optics.pupils.shape[2:]) // 4)
    near = overlap.roll((reach, reach), (2, 3))[..., : 2 * reach + 1, : 2 * reach + 1]
    curvature = (overlap[..., :1, :1] - (near + near.flip(2, 3)) / 2) / (optics.shape[0] * optics.shape[1])
    curvature = curvature[..., reach:].clamp_min(1e-5 * usual_curvature)
    gains = (1 / curvature - 1 / (usual_curvature * energy.sum((2, 3), keepdim=True))).clamp_min(0).sqrt()
    gains[..., reach, 0] = 0  # the global phase
    return gains / 2**0.5
