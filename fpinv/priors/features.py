"""What the physics tells a generator, in a form that does not depend on the microscope."""

import torch
from torch import Tensor

from fpinv.networks.generator import rms_unit
from fpinv.physics.fourier import fft2
from fpinv.physics.optics import power
from fpinv.priors.low_frequency_phase import low_frequency_gains, low_frequency_phase
from fpinv.problem import Problem, per_item


def input_features(problem: Problem, before: Tensor | None) -> Tensor:
    """Hints (batch, 8, rows, columns) at what is wrong with the problem's guess.

    A rough guess comes with what it was `before` (batch, 1, rows, columns) its last sequential pass: the change
    shows which way the slow phase has yet to go. Without that, the guess has converged.
    """
    field, misfit, optics, converged = problem.guess, problem.misfit, problem.misfit.optics, before is None
    before = field if before is None else before
    unit, bins = rms_unit(field), optics.shape[0] * optics.shape[1]
    change = field.conj() * (field - before)
    gains = low_frequency_gains(misfit, field)
    reach = gains.shape[2] // 2
    modes = fft2(change.imag, norm="ortho").roll(reach, 2)[..., : 2 * reach + 1, : reach + 1]
    drift = low_frequency_phase(3 * gains**2 * modes * per_item(misfit.data.counts().amax(1)) / bins, optics.shape)
    coverage = optics.coverage((misfit.data.counts() > 0).float())
    band = (coverage > 0.25).float().mean((1, 2, 3))
    variances = misfit.frame_variances(field).where(misfit.data.counts() > 0, torch.nan)
    if converged:  # without stray light, only the bright frames show how few photons there were
        brightness = (misfit.data.amplitudes * misfit.data.weights).sum((1, 3))
        variances = variances.take_along_dim(brightness.topk(min(9, optics.frames)).indices, 1)
    noise = variances.nanmedian(1).values.sqrt() / unit.flatten()
    aperture = power(optics.pupils).sum((2, 3)).mean(1) / bins
    numbers = [
        (noise + 1e-4).log() / 2 + 2.5,
        4 * band.sqrt() - 2,
        (coverage.mean((1, 2, 3)) / band).log() - 1.5,
        aperture.log() + 3.5,
    ]
    constants = torch.stack([*torch.broadcast_tensors(*numbers), torch.full_like(noise, 1.0 if converged else -1.0)], 1)
    maps = [2.5 * (drift / 2.5).tanh(), (40 * change.real / unit**2).asinh(), (40 * change.imag / unit**2).asinh()]
    return torch.cat([*maps, constants[..., None, None].expand(-1, -1, *optics.shape)], 1)
