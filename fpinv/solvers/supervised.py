"""`supervised`: a trained generator's output, moved until it agrees with the frames."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fpinv.errors import InputError
from fpinv.networks.generator import Generator, Refiner
from fpinv.networks.unet import reduced_precision
from fpinv.networks.weights import shipped
from fpinv.physics.optics import extend_into_margin, squared_norm
from fpinv.priors import Prior
from fpinv.priors.features import input_features
from fpinv.priors.pixels import Pixels
from fpinv.problem import Problem, per_item
from fpinv.setup import Setup
from fpinv.solvers import Needs
from fpinv.solvers.descent import Descent, descend
from fpinv.solvers.driver import Monitor, Step
from fpinv.solvers.projections import Sequential
from fpinv.solvers.warm_start import warm_up

RELAXATIONS = (2.2, 1.8, 1.0)  # overshooting settles a strong phase sooner; a plain pass then lowers the noise


def smoothing(problem: Problem) -> float:
    """The strength of the total variation under which a field is fitted before the generator sees it. Frames that
    are not periodic are real ones, with errors besides noise that it would take for detail."""
    return 0.5 if problem.misfit.optics.periodic else 0.8


def rough_out(problem: Problem, monitor: Monitor) -> tuple[Problem, Tensor]:
    """The problem after three passes, and its guess (batch, 1, rows, columns) before the last."""
    for relaxation in RELAXATIONS:
        before, after = problem.guess, Sequential(relaxation=relaxation).improve(problem, monitor, 1)
        problem = replace(problem, guess=after)
    return problem, before


def geometry_of(setup: Setup, upsample: int) -> dict[str, Any]:
    """What a generator that reads raw frames is tied to."""
    lens, leds = setup.microscope
    return {
        "frames": setup.frame_count,
        "wavelength_nm": lens.wavelength_nm,
        "na": lens.na,
        "sample_pixel_um": lens.sample_pixel_um,
        "sines": leds.directions().round(5).tolist(),
        "upsample": upsample,
        "bright": (leds.radii() < lens.na).tolist(),
    }


def _reflected(images: Tensor) -> Tensor:
    """(batch, channel, rows, columns), about the antidiagonal."""
    return images.mT.flip(2, 3)


def generate(generator: Generator, problem: Problem, before: Tensor | None, final: bool = True) -> Tensor:
    """The generator's field (batch, 1, rows, columns), from a guess and what `input_features` takes with it.
    A `final` one is the mean over two poses, in which some of the network's own error cancels."""
    body, optics, data = generator.to(problem.device).body, problem.misfit.optics, problem.misfit.data
    if isinstance(body, Refiner):
        hints = input_features(problem, before)
        with reduced_precision(problem.device):
            field = body(problem.guess, hints)
            return (field + _reflected(body(_reflected(problem.guess), _reflected(hints)))) / 2 if final else field
    if before is None:
        return problem.guess
    if data.pixels is not None or optics.frames != generator.config["geometry"]["frames"]:
        raise InputError("these weights need every frame whole; leave out --weights to use the shipped generator")
    amplitude, phase = ((body(data.amplitudes[:, 0].unflatten(2, optics.frame).square()) + 1) / 2).split(1, 1)
    field = extend_into_margin(torch.polar(amplitude, 2 * torch.pi * phase), optics.shape)
    # The network saw normalised frames, so it cannot know the unit.
    return (
        field * per_item(data.amplitudes.square().sum((1, 2, 3)) / optics.intensities(field).sum((1, 2, 3, 4))).sqrt()
    )


class NearGenerated(Pixels):
    """Frequencies that the frames hold firmly follow the frames; the others stay with the generator."""

    leeway = 0.01  # how far a pixel may stray from the generator's, at the cost of one noise variance

    def __init__(self, problem: Problem, generator: Generator) -> None:
        tie = problem.strength * (problem.noise / self.leeway) ** 2 * isinstance(generator.body, Refiner)
        super().__init__(replace(problem, guess=generate(generator, problem, None)), per_item(tie))
        self.tie = tie

    def penalty(self) -> Tensor:
        return self.tie * squared_norm(self.image - self.start) / 2


@dataclass(frozen=True)
class Supervised(Descent):
    """The generator corrects three sequential passes, which is the answer if no steps are asked for. That field is
    fitted to the frames, corrected again, and fitted once more near the correction."""

    prior: type[Prior] = NearGenerated
    network: Generator | None = None
    needs = Needs(real=False, weights=True, own_start=True)

    def load(self, weights: Path | None) -> Self:
        return replace(self, network=Generator.load(weights or shipped("supervised")))

    def check(self, setup: Setup, upsample: int) -> None:
        assert self.network
        own, trained = geometry_of(setup, upsample), self.network.config["geometry"]
        for key in own if trained else ():
            if key != "bright" and (
                np.shape(trained[key]) != np.shape(own[key]) or not np.allclose(trained[key], own[key], 0.01, 1e-4)
            ):
                difference = "other LED positions" if key == "sines" else f"{key} = {trained[key]}, not {own[key]}"
                raise InputError(
                    f"these weights were trained for {difference}; train on this setup, or leave out --weights"
                )

    def start(self, problem: Problem, monitor: Monitor) -> Problem:
        assert self.network
        final = problem.steps == 0
        return replace(problem, guess=generate(self.network, *rough_out(problem, monitor), final), fitted=final)

    def step(self, problem: Problem, monitor: Monitor) -> Step:
        if problem.steps == 0:
            return Step(problem.guess, 0)
        problem = warm_up(problem, monitor, smoothing(problem))
        return descend(problem, self.build(problem, self.network))
