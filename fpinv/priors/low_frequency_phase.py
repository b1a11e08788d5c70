"""The low-frequency phase of a field, which the frames hardly feel.

A phase ripple shifts the spectrum by its frequency, and that shows only where the shift changes the pupil. Adding
Fourier modes takes hundreds of steps to find such a phase; multiplying by it, with these gains, takes about ten.
Its modes are held as (batch, 1, 2 * reach + 1, reach + 1), from row frequency -reach and column frequency 0.
"""

import torch
from torch import Tensor
from torch.fft import irfft2
from torch.nn.functional import pad

from fpinv.physics.fourier import fft2, ifft2
from fpinv.physics.misfit import Misfit
from fpinv.physics.optics import Size, fast_length, power, to_spectrum


def low_frequency_phase(modes: Tensor, shape: Size) -> Tensor:
    """Modes to a phase (batch, 1, *shape), in radians."""
    return irfft2(pad(modes, (0, 0, 0, shape[0] - modes.shape[2])).roll(-(modes.shape[2] // 2), 2), shape, norm="ortho")


def low_frequency_gains(misfit: Misfit, field: Tensor) -> Tensor:
    """For each low-frequency mode of the phase of a field (batch, 1, rows, columns), the root of the inverse curvature,
    beyond what an ordinary Fourier mode has."""
    optics, energy = misfit.optics, power(to_spectrum(field))
    weights = optics.detector.by_window(misfit.data.counts())[..., None, None]
    overlap, size = torch.zeros((), device=field.device), [fast_length(length) for length in optics.pupils.shape[2:]]
    for windows in optics.window_runs(len(energy)):
        pupils = optics.pupils.detach()[:, windows]
        passed = optics.crop(energy, windows)[:, 0] * weights[:, windows] * pupils
        overlap = overlap + (fft2(passed, size).conj() * fft2(pupils, size)).sum(1, keepdim=True)
    overlap = ifft2(overlap).abs() / (optics.shape[0] * optics.shape[1])
    reach, usual = max(1, min(optics.pupils.shape[2:]) // 4), overlap[..., :1, :1]
    near = overlap.roll((reach, reach), (2, 3))[..., : 2 * reach + 1, : 2 * reach + 1]
    curvature = (usual - (near + near.flip(2, 3)) / 2)[..., reach:].clamp_min(1e-5 * usual)
    gains = (1 / curvature - 2 / usual).clamp_min(0).sqrt().nan_to_num(0, 0)
    gains[..., reach, 0] = 0  # the global phase
    return gains / 2**0.5
