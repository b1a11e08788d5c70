"""Three wavelengths: taking their frames apart, and putting their results together."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpinv.calibration import Calibration
from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.io.stacks import gather
from fpinv.result import Result, Verdict, worst
from fpinv.setup import Setup

REGISTERED_PX = 768  # the side of the middle on which the colours are compared
ALIKE = 0.5  # the correlation of their detail, below which they show different things and stay where they are
LEAST_SHIFT, MOST_SHIFT = 0.15, 0.05  # in the result's pixels, and as a share of that side


def without_crosstalk(capture: Capture) -> Capture:
    """With the light of each LED's colour alone in each of the sensor's. What a Bayer pixel sees of the other two is
    taken from its neighbours."""
    how = capture.setup.frames
    if how.crosstalk is None:
        return capture
    if len(capture.channels) != 3:
        raise InputError(f"{capture.name}: crosstalk needs frames that were lit in three colours at once; remove it")
    from scipy.ndimage import convolve  # slow to import

    shape, inverse, power = capture.frames.shape, np.linalg.inv(how.crosstalk).T, 1 / how.exponent
    dark, tent = (
        (how.dark_counts or 0) if capture.dark is None else capture.dark,
        np.outer([1.0, 2, 1], [1, 2, 1])[..., None],
    )
    seen = how.colour_filter(shape[1:3])

    def frames() -> Iterator[np.ndarray]:
        for index in range(shape[0]):
            stored = capture.frames[index].astype(np.float32)
            light = np.where(stored < (how.saturation_counts or np.inf), stored - dark, np.nan)
            light = np.sign(light) * abs(light) ** power
            if how.bayer:
                means = convolve(light[..., None] * seen, tent) / convolve(seen * 1.0, tent)
                light = ((np.where(seen, light[..., None], means) @ inverse) * seen).sum(2)
            else:
                light = light @ inverse
            yield np.sign(light) * abs(light) ** (1 / power) + dark

    return replace(capture, frames=gather(Path(capture.name), shape, np.dtype(np.float32), frames()))


def in_colour(parts: list[Result], stated: Setup) -> Result:
    """Of one result for each wavelength."""
    calibration = Calibration(stated, tuple(part.calibration.channels[0] for part in parts))
    if len(parts) == 1:
        return replace(parts[0], calibration=calibration)
    parts = [_registered(part, parts[1]) for part in parts]
    return replace(
        parts[1],
        stored_field=np.stack([part.field for part in parts], 2),
        maps={name: np.stack([part.maps[name][...] for part in parts], 2) for name in parts[1].maps},
        calibration=calibration,
        centre_frame=np.stack([part.centre_frame for part in parts], 2),
        stop_reason=worst([part.stop_reason for part in parts]),
        residual=max(part.residual for part in parts),
        fits=tuple(part.fits[0] for part in parts),
        verdict=worst([part.verdict or Verdict.GOOD for part in parts]),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _registered(part: Result, reference: Result) -> Result:
    """A lens magnifies each colour a little differently, and a tilted pupil moves it."""
    if part is reference:
        return part
    from scipy import ndimage  # slow to import
    from skimage.registration import phase_cross_correlation

    middle = tuple(
        slice(max(0, (length - REGISTERED_PX) // 2), (length + REGISTERED_PX) // 2)
        for length in part.stored_field.shape
    )
    edges = []
    for field in (reference.stored_field[middle], part.stored_field[middle]):
        slopes = (
            abs(ndimage.gaussian_filter(field, 1.5, (0, 1))) ** 2
            + abs(ndimage.gaussian_filter(field, 1.5, (1, 0))) ** 2
        )
        edges.append((slopes**0.5 - np.mean(slopes**0.5)) * np.outer(*map(np.hanning, field.shape)) ** 0.5)
    shift = phase_cross_correlation(*edges, upsample_factor=20, normalization=None)[0]
    alike = np.corrcoef(edges[0].ravel(), ndimage.shift(edges[1], shift, order=1).ravel())[0, 1]
    if not (alike > ALIKE and LEAST_SHIFT < np.hypot(*shift) < MOST_SHIFT * min(edges[0].shape)):
        return part
    field, *maps = (
        ndimage.shift(image[...], shift, mode="nearest") for image in (part.stored_field, *part.maps.values())
    )
    return replace(part, stored_field=field, maps=dict(zip(part.maps, maps, strict=True)))
