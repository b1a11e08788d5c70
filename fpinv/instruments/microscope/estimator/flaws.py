"""How a real microscope departs from its statement: each flaw, its prior's spread, and what it does."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.physics.leds import Edge, MicroscopeModel
from fpinv.physics.panel import moved
from fpinv.physics.pupil import DEFOCUS, MODES, RADIAL

Flaws = Mapping[str, Tensor]  # by name; each has the batch as its first axis, and is zero where all is as stated

# How far each usually goes. The prior's tails are heavy, so clear evidence takes a flaw further.
SPREADS = {
    "offset": 0.1,  # of the panel, in pupil radii
    "height": 0.03,  # a logarithm
    "turn": 0.05,  # radians
    "sines": 0.01,  # of one LED, in pupil radii
    "gains": 0.1,  # logarithms, as are the next six
    "falloff": 1.0,  # of the gains, with the logarithm of an LED's squared cosine
    "exposures": 0.02,  # of a frame of several LEDs
    "dark_field_exposure": 0.1,
    "na": 0.005,
    "size": 1.0,
    "bandwidth": 0.5,
    "fill": 0.1,  # of its square
    "defocus": 3.0,  # radians of the Zernike mode
    "phase": 0.3,  # radians of a mode of the second order; it falls with the order's square
    "apodisation": 0.06,  # over the mode's order
    "curvature": 2e-5,  # per micrometre
    "dark": 1.0,  # in the scene's `dark_spread`
    "bright_stray": 0.01,  # these three are shares of a frame's level
    "dark_stray": 0.5,
    "uneven_stray": 0.05,
}
STRAY_ORDER = 3  # cosines along each side of a frame

LIGHT = ("stray", "dark")  # these belong to one capture, and are fitted in every solve
BRIGHTNESS = ("gains", "exposures", "dark")
PUPIL = ("defocus", "phase")
FOCUS = (*LIGHT, "defocus", "exposures", "dark_field_exposure")  # what changes on a calibrated microscope
EVERYTHING = (
    *FOCUS,
    "pose",
    "sines",
    "gains",
    "falloff",
    "na",
    "size",
    "bandwidth",
    "fill",
    "phase",
    "apodisation",
    "curvature",
)


def dark_field(stated: MicroscopeModel) -> Tensor:
    """The frames (batch, frames) that get no direct light, and that a lab may have exposed for longer."""
    return stated.radii() > 1.1


def is_all_bright(stated: MicroscopeModel, scene: Scene) -> bool:
    return not dark_field(stated)[0, scene.in_use].any()


def hardly_shows_focus(stated: MicroscopeModel, scene: Scene) -> bool:
    """A few bright patterns fit a blurred specimen in focus nearly as well as a sharp one out of it."""
    return not stated.patterns.single and is_all_bright(stated, scene)


def spreads(stated: MicroscopeModel, scene: Scene) -> dict[str, Tensor]:
    """Of each flaw, in its shape."""
    na, new, batch = stated.widest_na, stated.na.new_tensor, len(stated.na)
    orders, levels = new([order for order, _ in MODES]), scene.levels.nan_to_num(0)[..., None]
    phase, apodisation = SPREADS["phase"] * (2 / orders) ** 2, torch.zeros_like(orders)
    phase[DEFOCUS], apodisation[RADIAL] = 0, SPREADS["apodisation"] / orders[RADIAL]
    scalars = ("na", "size", "bandwidth", "fill", "defocus", "dark")
    shared = {name: new(SPREADS[name]) for name in scalars} | {
        "pose": new([SPREADS["offset"] * na, SPREADS["offset"] * na, SPREADS["height"], SPREADS["turn"]]),
        "sines": torch.full_like(stated.sines[0], SPREADS["sines"] * na),
        "gains": torch.full_like(stated.gains[0], SPREADS["gains"]),
        "exposures": torch.full_like(stated.exposures[0], 0 if stated.patterns.single else SPREADS["exposures"]),
        "phase": phase,
        "apodisation": apodisation,
        "curvature": new(0.0 if scene.periodic else SPREADS["curvature"]),
    }
    stray = torch.where(dark_field(stated), SPREADS["dark_stray"], SPREADS["bright_stray"])[..., None]
    uneven = (stray + SPREADS["uneven_stray"]).expand(-1, -1, STRAY_ORDER**2 - 1)
    by_item = {"stray": levels * torch.cat([stray, uneven], 2)}
    # With few pixels, a smoother specimen in a brighter dark field would please the prior at little cost to the fit.
    by_item |= {name: SPREADS[name] * scene.measured_share() for name in ("falloff", "dark_field_exposure")}
    if stated.edge != Edge.SOFT:  # a sharp edge has no slope by what moves it
        shared |= {name: torch.zeros_like(shared[name]) for name in ("pose", "sines", "na", "size", "bandwidth")}
    return {name: value.expand(batch, *value.shape) for name, value in shared.items()} | by_item


def flawed(stated: MicroscopeModel, flaws: Flaws, dark: Tensor) -> MicroscopeModel:
    """`dark` (batch, frames) is the stated microscope's `dark_field`. No flaw can go so far as to ask for a grid
    without bound."""
    pose, logarithms = flaws["pose"].clamp(-0.8, 0.8), {"na": 0.8, "size": 2.0, "bandwidth": 2.0}
    falloff = flaws["falloff"][:, None] * (1 - stated.sines.square().sum(2)).log()
    exposures = flaws["exposures"] + flaws["dark_field_exposure"][:, None] * dark
    factors = {name: flaws[name].clamp(-most, most).exp() for name, most in logarithms.items()}
    phase = stated.phase + flaws["phase"]
    phase = torch.cat(
        [phase[:, :DEFOCUS], phase[:, DEFOCUS, None] + flaws["defocus"][:, None], phase[:, DEFOCUS + 1 :]], 1
    )
    return replace(
        stated,
        sines=moved(stated.sines, pose) + flaws["sines"].clamp(-stated.widest_na / 2, stated.widest_na / 2),
        gains=stated.gains * (flaws["gains"] + falloff).exp(),
        exposures=stated.exposures * exposures.exp(),
        na=stated.na * factors["na"],
        size=stated.size * factors["size"],
        bandwidth=stated.bandwidth * factors["bandwidth"],
        fill=(stated.fill**2 + flaws["fill"]).clamp(1e-4, 4).sqrt(),
        # What the frames show best of a pupil's phase is how far it shifts each. That is held as the scales change.
        phase=phase * (factors["na"] ** 2 / pose[:, 2].exp())[:, None],
        apodisation=stated.apodisation + flaws["apodisation"],
        curvature=stated.curvature + flaws["curvature"],
    )


def background(scene: Scene, flaws: Flaws) -> Tensor:
    """(batch, frames, terms), for a `Misfit`."""
    level = scene.floor + flaws["dark"][:, None] * scene.dark_spread
    return torch.cat([flaws["stray"][..., :1] + level[..., None], flaws["stray"][..., 1:]], 2)


def surprise(flaws: Tensor, spread: Tensor) -> Tensor:
    """The negative log prior (batch,) of flaws (batch, ...): Student's, with three degrees of freedom."""
    deviations = (flaws / spread.where(spread > 0, torch.inf)).reshape(len(flaws), -1)
    return 2 * (deviations.square() / 3).log1p().sum(1)
