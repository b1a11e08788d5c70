"""A first specimen, from the frames that are surely bright."""

import torch
from torch import Tensor

from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.optics import Size, blur, extend_into_margin
from fpinv.physics.specimen import Specimen
from fpinv.problem import per_item

BLUR = 0.5  # periods at the pupil's radius
WEIGHT = 30  # of the first prior, for each cycle a pixel of the pupil's radius
ABSORBING = 0.6  # the contrast of the frames' mean, over that of their differences, at which a specimen is half clear
OBLIQUE = 0.3  # pupil radii: frames that are lit from nearer the axis cannot show that a specimen is clear
CLEAR_WEIGHTS = (24.0, 0.3)  # on a clear specimen's amplitude and phase


def first_specimen(scene: Scene, model: MicroscopeModel, grid: Size, may_be_clear: Tensor | bool) -> Specimen:
    """Absorption shows in the frames' mean, and phase in how they differ. A clear specimen may be thick, and is
    found only from a start that leaves all to its phase. `may_be_clear` (batch,) allows that start."""
    radii = model.radii().where(~scene.levels.isnan(), torch.inf)
    bright = radii <= radii.amin(1, keepdim=True).clamp_min(0.85) + 0.1
    chosen = bright.any(0).nonzero()[:, 0]
    drive, frames = (
        model.patterns.drive[chosen],
        scene.amplitudes[:, chosen].where(bright[:, chosen, None, None], torch.nan),
    )
    inside = model.sines.norm(dim=2) <= (model.na * radii.amin(1).clamp_min(1))[:, None] * 1.001
    direct = ((model.gains.square() * inside) @ drive.T * model.exposures[:, chosen])[..., None, None]
    light = frames.square() - scene.floor[:, chosen, None, None]
    sums, weights = (
        extend_into_margin(each.nansum(1, keepdim=True), grid) for each in (light, direct * ~light.isnan())
    )
    mean, sigma = sums.mean((2, 3), keepdim=True) / weights.mean((2, 3), keepdim=True), BLUR / model.pupil_cycles
    image = ((blur(sums, sigma) + 0.01 * mean) / (blur(weights, sigma) + 0.01)).nan_to_num(0).clamp_min(1e-6).sqrt()

    seen = image[..., : scene.size[0], : scene.size[1]]
    seen, frames = (each / each.nanmean((2, 3), keepdim=True) for each in (seen, frames))
    obliquity = (drive @ model.sines / drive.sum(1, keepdim=True)).norm(dim=2).mean(1) / model.na
    absorbing = seen.var((1, 2, 3)) * obliquity**2 / (frames - seen).square().nanmean((1, 2, 3))
    clear = (1 / (1 + (absorbing / ABSORBING**2) ** 2)).nan_to_num(0) * (obliquity / OBLIQUE).clamp_max(1)
    clear = clear * may_be_clear
    planes = torch.cat([image.lerp(image.mean((2, 3), keepdim=True), per_item(clear)), torch.zeros_like(image)], 1)
    whitening = WEIGHT * model.pupil_cycles * (planes.new_tensor(CLEAR_WEIGHTS) ** clear[:, None]).diag_embed()
    return Specimen(planes, whitening, torch.full_like(clear, 0.3), grid)


def starts_clear(first: Specimen) -> Tensor:
    """(batch,): whether a first specimen is taken for more than half clear."""
    return (first.whitening[:, 0, 0] / first.whitening[:, 1, 1]) ** 2 > CLEAR_WEIGHTS[0] / CLEAR_WEIGHTS[1]
