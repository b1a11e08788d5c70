"""A calibration in a lab's units: from a model to a setup, and from a stored one to another capture's."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpinv.calibration import Calibration, Channel
from fpinv.errors import InputError
from fpinv.physics.leds import BOX, GAUSSIAN, Edge, MicroscopeModel
from fpinv.physics.panel import moved, oriented, pose_between
from fpinv.physics.pupil import DEFOCUS, defocus_modes
from fpinv.setup import Setup

UNSTATED_EXPOSURE = 1.8  # a smaller factor on the dark field may as well be the LEDs' own
WRONG_SCALE = 1.15  # the factor on an aperture or a height that is a mistake, and no tolerance


def _listed(values: Tensor, digits: int) -> Any:
    return values.double().round(decimals=digits).tolist()


def _sines(setup: Setup) -> Tensor:
    return torch.from_numpy(setup.microscope[1].directions()).float()


def unstated_exposure(model: MicroscopeModel) -> float | None:
    """How many times as long as stated the dark field was exposed, if that is more than the LEDs' own doing."""
    logarithms = model.exposures[0].log()
    furthest = float(logarithms[logarithms.abs().argmax()])
    return math.exp(furthest) if abs(furthest) > math.log(UNSTATED_EXPOSURE) else None


def with_exposures_in_gains(model: MicroscopeModel) -> MicroscopeModel:
    """Where each frame has one LED, a longer exposure is a brighter LED, unless it is far off."""
    if not model.patterns.single or unstated_exposure(model):
        return model
    gains = model.gains * (model.exposures.log() @ (model.patterns.drive > 0).float() / 2).exp()
    return replace(model, gains=gains, exposures=torch.ones_like(model.exposures))


def corrected_setup(stated: Setup, found: MicroscopeModel) -> Setup:
    """Of a batch of one."""
    per_micrometre = defocus_modes(float(found.na), found.wavelength_um)
    defocus, times = round(float(found.phase[0, DEFOCUS] / per_micrometre[DEFOCUS]), 2), stated.frames.exposures_ms
    if unstated_exposure(found):
        times = _listed(found.exposures[0] * torch.tensor(times or [1.0]), 4)
    return stated.with_sines(_listed(found.sines[0], 6)).changed(
        frames={"exposures_ms": times},
        optics={
            "na": _listed(found.na[0], 5),
            "defocus_um": defocus,
            "aberration_rad": _listed(found.phase[0] - defocus * per_micrometre, 4),
            "fading": _listed(found.apodisation[0], 4),
            "bandwidth_nm": _listed((found.bandwidth[0] * 1000 * found.wavelength_um * GAUSSIAN).clamp_max(400), 2),
            "pixel_fill": _listed(found.fill[0], 3),
            "calibrated": found.edge == Edge.SOFT,
        },
        leds={
            "brightness": _listed(found.gains[0].square().clamp_min(1e-4), 4),
            "width_sine": _listed((found.size[0] * BOX).clamp_max(0.49), 6),
        },
    )


def pose_of(stated: Setup, found: Channel) -> Tensor:
    """(4,): that of the calibrated panel, against the `stated` one."""
    return pose_between(oriented(_sines(stated), found.orientation), _sines(found.setup))


def changes(stated: Setup, found: Channel) -> dict[str, Any]:
    """What calibration found."""
    (lens, leds), height_mm = found.setup.microscope, stated.microscope[1].height_mm
    x, y, closer, turn = pose_of(stated, found).tolist()
    said: dict[str, Any] = {"orientation": found.orientation}
    if height_mm:
        height = height_mm / math.exp(closer)
        said |= {"offset_mm": [round(each * height, 3) + 0 for each in (x, y)], "height_mm": round(height, 2)}
    else:
        said |= {"offset_sines": [round(x, 5), round(y, 5)], "scale": round(math.exp(closer), 4)}
    said |= {"rotation_deg": round(math.degrees(turn), 3), "na": lens.na, "defocus_um": lens.defocus_um}
    said["other_aberrations_rad"] = round(float(np.linalg.norm(lens.aberration_rad)), 3)
    return said | {"wavefront_radius_mm": leds.wavefront_radius_mm}


def _scales(stated: Setup, said: dict[str, Any]) -> tuple[float, float]:
    """Of the aperture and of the LEDs' angles in the `changes`, over the stated ones."""
    lens, leds = stated.microscope
    return said["na"] / lens.na, leds.height_mm / said["height_mm"] if leds.height_mm else said["scale"]


def _is_wrong(scale: float) -> bool:
    return not 1 / WRONG_SCALE < scale < WRONG_SCALE


def doubts_pixel_size(stated: Setup, said: dict[str, Any]) -> bool:
    """No frame tells wider pixels from a wider aperture with wider angles, but one slip is likelier than two."""
    aperture, angles = _scales(stated, said)
    return _is_wrong(aperture) and _is_wrong(angles) and not _is_wrong(aperture / angles)


def scale_mistakes(stated: Setup, said: dict[str, Any]) -> list[str]:
    """What the `changes` say of scales that are far from the stated ones."""
    (lens, leds), (aperture, angles) = stated.microscope, _scales(stated, said)
    if doubts_pixel_size(stated, said):
        return [
            f"the pupil and the LEDs' angles both seem {aperture:.2g} times as wide as stated, so the scale is in "
            f"doubt; write pixel_um = {lens.pixel_um * aperture:.3g} under [optics], or check the magnification"
        ]
    keys = [("na", "optics", _is_wrong(aperture)), ("height_mm", "leds", _is_wrong(angles) and leds.height_mm)]
    return [
        f"the frames do not fit the stated {key}; write {key} = {said[key]:.3g} under [{table}]"
        for key, table, wrong in keys
        if wrong
    ]


def channel_for(setup: Setup, calibration: Calibration) -> Channel:
    """The calibrated microscope, for a capture at one wavelength whose frames and patterns `setup` describes."""
    lens, leds = setup.microscope
    if not calibration.channels:
        raise InputError("the calibration is a camera array's; give one of this microscope")
    channel, index = calibration.nearest(setup)
    stated = calibration.stated.by_wavelength()[index]
    for key in ("wavelength_nm", "sample_pixel_um", "na"):
        ours, theirs = getattr(lens, key), getattr(stated.microscope[0], key)
        if not any(math.isclose(ours, each, rel_tol=0.02) for each in (theirs, getattr(channel.setup.optics, key))):
            raise InputError(f"the calibration is for {key} = {theirs:g}, not {ours:g}; calibrate this microscope")
    found_lens, found_leds = channel.setup.microscope
    own, before = _sines(setup), _sines(stated)
    # An LED that the calibration knows keeps its own place and brightness; any other moves with the panel.
    gaps, nearest = torch.cdist(
        own, torch.cat([before, _sines(channel.setup)]), compute_mode="donot_use_mm_for_euclid_dist"
    ).min(1)
    known, nearest = gaps < 1e-3 * lens.na, nearest % len(before)
    sines = moved(oriented(own, channel.orientation)[None], pose_of(stated, channel)[None])[0]
    sines = _sines(channel.setup)[nearest].where(known[:, None], sines)
    brightness = torch.tensor(found_leds.brightness or [1.0] * len(before))[nearest]
    brightness = brightness.where(known, torch.tensor(leds.brightness or [1.0]))
    width = leds.width() if leds.sources else found_leds.width_sine
    setup = setup.with_sines(sines.tolist()).changed(
        optics=found_lens.model_dump() | {"calibrated": True},
        leds={
            "brightness": brightness.tolist(),
            "wavefront_radius_mm": found_leds.wavefront_radius_mm,
            "width_sine": width,
        },
    )
    return replace(channel, setup=setup)
