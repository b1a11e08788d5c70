"""Random microscopes, and the problems that they pose for a specimen."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpinv.devices import repeated
from fpinv.instruments.microscope.estimator.estimate import FINE, OVERSAMPLING, Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import ALL, BRIGHT, NEAR, Schedule, Stage
from fpinv.instruments.microscope.solving import specimen_problem
from fpinv.physics.leds import MicroscopeModel
from fpinv.physics.optics import fast_length, resample, to_image, to_spectrum
from fpinv.physics.pupil import DEFOCUS
from fpinv.physics.specimen import transmission
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem
from fpinv.setup import Setup
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor
from fpinv.training.specimens import spread

SHARES = {"coded": 0.3, "sectors": 0.25, "ring": 0.22, "sparse": 0.16, "single": 0.07}
NA = 0.1  # only ratios to it count
FINER = 1.5  # the specimen has detail that no frame shows
STAGES = (Stage(BRIGHT, 9), Stage(BRIGHT, 9), Stage(NEAR, 12), Stage(ALL, 10))


def random_microscope(random: np.random.Generator) -> tuple[Setup, bool]:
    """Of one of the kinds in `SHARES`, and whether it reads only some of its pixels."""
    kind = random.choice(list(SHARES), p=list(SHARES.values()))
    if kind == "ring":
        count = random.integers(6, 21)
        places = np.append(random.uniform(0.75, 0.97) * np.exp(2j * np.pi * np.arange(count) / count), 0)
    else:
        step = random.uniform(0.22, 0.36) if kind == "sectors" else random.uniform(0.35, 0.7)
        half = random.integers(4, 6 if kind in ("sparse", "single") else 7)
        axis = step * (np.arange(-half, half + 1) if random.random() < 0.6 else np.arange(-half, half) + 0.5)
        places = (axis + 1j * axis[:, None]).ravel()
        places = places[abs(places) < (1 if kind == "sectors" else axis.max() * random.uniform(1.05, 1.5))]
    leds: dict[str, list] = {"sines": (NA * np.stack([places.real, places.imag], 1)).tolist()}
    if kind in ("coded", "sectors"):
        turns = np.array([0, 0.5, 0.25, 0.75] if random.random() < 0.7 else [0, 1 / 3, 2 / 3])
        bright = abs(places) < 1
        lit = [np.flatnonzero(bright & ((places * np.exp(2j * np.pi * turn)).real > -1e-6)) for turn in turns]
        dark = np.flatnonzero(~bright)[np.argsort(abs(places[~bright]))]
        for part in np.split(dark, (len(dark) * np.array([random.uniform(0.12, 0.3), 0.55])).astype(int)):
            lit += np.array_split(random.permutation(part), random.integers(2, 7))
        leds["patterns"] = [frame.tolist() for frame in lit if len(frame)]
    optics = {"wavelength_nm": 500, "na": NA, "magnification": 1, "pixel_um": random.uniform(0.17, 0.46) / (2 * NA)}
    tables = {"frames": {"values": "intensity"}, "optics": optics | {"pixel_fill": 1}, "leds": leds}
    return Setup.of(tables), kind == "sparse"


@torch.no_grad()
def random_problem(
    random: np.random.Generator, setup: Setup, sparse: bool, side: int, specimens: Callable[[int, float], Tensor]
) -> tuple[Problem, Tensor]:
    """A problem that has been solved under total variation, on a grid of at least `side`, and its true planes
    (batch, 2, rows, columns) within the LEDs' band. `specimens` draws planes, as `random_specimen` does."""
    stated = MicroscopeModel.of(setup, torch.device("cpu"))
    band = OVERSAMPLING * stated.band(torch.arange(len(stated.patterns.lit)))
    frame, fine = (max(16, fast_length(math.ceil((side - 7) / band))),) * 2, fast_length(round(FINER * side))
    fine = max(fine, fast_length(round(FINER * band * frame[0])))
    planes = specimens(fine, fine / frame[0] / stated.pupil_cycles)
    stated = repeated(stated, len(planes))

    def each(low: float, high: float) -> Tensor:
        return torch.tensor([spread(random, low, high) for _ in planes])

    def scattered(tensor: Tensor, sizes: Tensor) -> Tensor:
        return tensor + sizes.view(-1, *[1] * (tensor.ndim - 1)) * torch.randn(tensor.shape)

    # The microscope is known about as well as a calibration leaves it.
    orders, phase = 1 + torch.arange(stated.phase.shape[1]) // 3, stated.phase.clone()
    phase[:, DEFOCUS] = torch.randn(len(planes)) * (0.7 if stated.patterns.single else 0.35) * each(0.5, 3)
    stated = replace(stated, phase=phase, size=NA * each(0.004, 0.03), bandwidth=each(0.005, 0.025))
    actual = replace(
        stated,
        sines=scattered(stated.sines, NA * each(0.001, 0.012)),
        gains=scattered(stated.gains, each(0.002, 0.02)),
        phase=phase + scattered(0 * phase, each(0.005, 0.08)) / orders**2,
    )
    field = transmission(planes)
    optics = actual.optics(actual.grids(frame, frame, (fine, fine)), actual.windows(grid=frame))
    scene = _photographed(optics.intensities(field)[:, 0].clamp_min(0), each(1000, 40_000), spread(random, 1, 12))
    if sparse:
        measured = torch.rand_like(scene.amplitudes) < each(0.04, 0.25).view(-1, 1, 1, 1)
        scene = replace(scene, amplitudes=scene.amplitudes.where(measured, torch.nan))

    monitor, schedule = Monitor(propagates_interrupts=True), Schedule()
    stages = STAGES[:3] if setup.bright_field().all() else STAGES
    estimate = schedule.run(Estimate.first(scene, stated, 0), stages, LIGHT, monitor)
    problem = specimen_problem(estimate, estimate.grids(estimate.frames(), FINE), schedule)
    problem = replace(problem, guess=Descent(TotalVariation).improve(problem, monitor, 10))
    assert problem.specimen
    covered = problem.misfit.optics.coverage() > 0.25
    passed = to_image(to_spectrum(resample(field, problem.specimen.shape)) * covered)
    truth = replace(problem.specimen, planes=planes).resampled(problem.specimen.shape).moved_to(passed)
    return problem, truth.planes


def _photographed(intensities: Tensor, photons: Tensor, longest: float) -> Scene:
    """Intensities (batch, frames, rows, columns), with so many `photons` (batch,) in a bright pixel. Dim frames are
    exposed up to `longest` times as long as one bright LED would be."""
    brightest = intensities.amax((2, 3), keepdim=True)
    gains = photons.view(-1, 1, 1, 1) * (1.5 / brightest).clamp_max(longest).where(brightest < 1.5, 1.2 / brightest)
    counts = torch.poisson(gains * intensities) + 2 * torch.randn_like(intensities)
    lifted, floor = (counts + 4.4).clamp_min(0.1) / gains, 4.4 / gains[..., 0, 0]
    return Scene(lifted.sqrt(), floor, lifted.mean((2, 3)), floor / 4, periodic=True)
