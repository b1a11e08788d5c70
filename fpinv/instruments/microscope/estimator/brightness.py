"""How bright the LEDs are. A descent trades that against the specimen's contrast, and so needs a start near it."""

from dataclasses import replace

import torch

from fpinv.instruments.microscope.estimator.estimate import Estimate

COMPARED = 9  # LEDs, or frames if each has one
# Detail that the bright field has not seen moves a slope this far, and mostly upwards.
USUAL_SLOPES, LEAST_CORRELATION = (0.5, 4.0), 0.5


def match_gains(estimate: Estimate, within: float) -> Estimate:
    """Give the bright frames `within` so many pupil radii their measured levels, where each has its own LED."""
    if not estimate.stated.patterns.single:
        return estimate
    frames, scene = estimate.frames(within), estimate.scene
    light = estimate.intensities(frames).mean((2, 3))
    ratios = ((scene.levels - scene.floor)[:, frames] / light).log().nan_to_num(0).clamp(-1.5, 1.5)
    gains = (ratios * (light > 0.05) / 2) @ (estimate.stated.patterns.drive[frames] > 0).float()
    return estimate.changed(gains=estimate.flaws["gains"] + gains)


def match_dark_field(estimate: Estimate, within: float) -> Estimate:
    """Before the first dark frames `within` so many pupil radii are fitted, expose them as the bright field predicts.
    Were they far dimmer, the fit would give up the bright field instead, as its frames are fewer."""
    frames, fitted = estimate.frames(within), ~estimate.variances[0].isnan()
    frames = frames[estimate.dark_field[0, frames]]
    if not len(frames) or not fitted.any() or fitted[frames].any():
        return estimate
    frames = frames[estimate.model.radii()[0, frames].argsort()]
    lit = (estimate.stated.patterns.drive[frames] > 0).sum(1)
    frames = frames[lit.cumsum(0) - lit < COMPARED]
    measured = estimate.scene.amplitudes[:, frames].square().flatten(2)
    pair = torch.stack([estimate.intensities(frames).flatten(2).where(~measured.isnan(), torch.nan), measured])
    pair = pair - pair.nanmean(3, keepdim=True)
    shared, powers = (pair[0] * pair[1]).nanmean(2), pair.square().nanmean(3)
    slope, correlation = ((shared / each).nanquantile(0.5, 1) for each in (powers[0], powers.prod(0).sqrt()))
    unusual = ((slope < USUAL_SLOPES[0]) | (slope > USUAL_SLOPES[1])) & (correlation > LEAST_CORRELATION)
    return estimate.changed(dark_field_exposure=estimate.flaws["dark_field_exposure"] + slope.where(unusual, 1).log())


def in_stated_unit(estimate: Estimate) -> Estimate:
    """Brighter LEDs and a darker specimen fit alike. Make the median inner LED as bright as stated."""
    model, frames, specimen = estimate.model, estimate.frames(0.8), estimate.specimen
    ratios = (model.gains * model.exposures[:, frames].mean(1, keepdim=True).sqrt() / estimate.stated.gains).log()
    excess = ratios[:, model.patterns.drive[frames].any(0)].quantile(0.5, 1)
    scale = torch.stack([excess.exp(), torch.ones_like(excess)], 1)
    specimen = replace(
        specimen, planes=specimen.planes * scale[..., None, None], whitening=specimen.whitening / scale[:, None]
    )
    return replace(estimate, specimen=specimen).changed(gains=estimate.flaws["gains"] - excess[:, None])
