"""`specimen`: a fit under total variation, then turns of a trained network and of the frames."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from fpinv.networks.specimen import SpecimenNetwork
from fpinv.networks.weights import shipped
from fpinv.physics.information import laplacian
from fpinv.physics.optics import blur
from fpinv.physics.specimen import transmission
from fpinv.priors.coupled import mixed, slopes
from fpinv.priors.tied import Tied
from fpinv.priors.tv import TotalVariation
from fpinv.problem import Problem, per_item
from fpinv.solvers import Method, Needs
from fpinv.solvers.descent import Descent, QuasiNewton
from fpinv.solvers.driver import Monitor, Outcome, Step, drive

ROUNDS = 2  # a third gains 1%
STIFFNESS = 10.0  # of the tie in a refit, in the unit of `Rounds.whitening`
REFIT_STEPS = 4
LAST_SHARE = 0.5  # of a last refit, which gives back to a textured specimen what the network took for noise
WILD = 5.0  # radians, of the phase's second differences
PLAUSIBLE = 1.5  # noise variances for each frequency: about so much worse may the truth fit than a fit does
CHEAP_SAMPLES = 2**21
COARSE = 4.0  # pixels: the network is not shown what is smoother, as the phase has no bound there


def _tame(phase: Tensor) -> Tensor:
    """From 1 down to 0 (batch, 1, rows, columns) near pixels whose `phase` jumps, as it may where a real specimen is
    opaque. The network would take the jumps for structure."""
    bends = phase.roll(1, 2) + phase.roll(-1, 2) + phase.roll(1, 3) + phase.roll(-1, 3) - 4 * phase
    return (1 - 40 * blur((bends.abs() > WILD).float(), COARSE)).clamp(0, 1)


class Rounds(Step):
    """Each step refits the specimen to the frames, and has the network correct that. The frames have the last word."""

    capturable = False

    def __init__(self, problem: Problem, network: SpecimenNetwork, steps: int = ROUNDS) -> None:
        super().__init__(problem.guess, steps)
        assert problem.specimen and problem.specimen.information is not None
        self.problem, self.network, self.round = problem, network.to(problem.device), 0
        self.start = self.specimen = problem.specimen.moved_to(problem.guess)
        down, across = slopes(mixed(self.start.whitening, self.start.planes))
        size = (2 * (down.square() + across.square()).mean((1, 2, 3))).sqrt().clamp_min(1e-6)
        self.whitening = self.start.whitening / size[:, None, None]  # (batch, 2, 2): to slopes of about 1
        self.colouring = torch.linalg.inv_ex(self.whitening).inverse
        self.trust = min(1.0, problem.strength) * _tame(self.start.planes[:, 1:])
        self.stiffness = STIFFNESS * problem.noise**2 + 1e-12
        squared = laplacian(self.start.shape, problem.device)
        self.fine = 1 - torch.exp(-squared * COARSE**2 / 2)
        # What the frames say of each whitened plane, and so the share of each frequency that they leave open.
        first, second = self.colouring.unbind(1)
        entries = torch.stack([first**2, second**2, 2 * first * second], 2)
        said = torch.einsum("bpe,beyx->bpyx", entries, problem.specimen.information).clamp_min(0)
        self.open = 1 / (1 + said / per_item(self.stiffness))
        self.light = self.start.planes[:, :1].square().mean((2, 3), keepdim=True).sqrt() + 1e-6
        matrix = self.colouring.flatten(1)[:, [0, 2, 3]] / torch.cat(
            [self.light.view(-1, 1), first.new_ones(len(first), 2)], 1
        )
        contrast = matrix.norm(dim=1, keepdim=True)
        self.facts = torch.cat([2 * self.open.mean((2, 3)) - 1, contrast.log() / 2 + 1, (matrix / contrast)[:, :2]], 1)

    def _refitted(self, steps: int) -> Tensor:
        """The field (batch, 1, rows, columns)."""
        descent = QuasiNewton(self.problem, Tied(self.specimen, self.whitening, self.stiffness), steps)
        field = drive(descent, Monitor(propagates_interrupts=True)).estimate
        self.loss.copy_(descent.loss)
        return field

    def refit(self) -> Tensor:
        """Move the specimen towards the frames. Returns what the network reads: (batch, INPUTS, rows, columns)."""
        before, self.specimen = self.specimen.planes, self.specimen.moved_to(self._refitted(REFIT_STEPS))
        planes = self.specimen.planes
        spectra = rfft2(mixed(self.whitening, planes)) * self.fine
        facts = torch.cat([self.facts, torch.full_like(self.facts[:, :1], min(self.round, ROUNDS - 1) - 1)], 1)
        return torch.cat(
            [
                irfft2(spectra, self.start.shape) / 2,
                irfft2(spectra * self.open, self.start.shape) * 2,
                mixed(self.whitening, planes - before) * 6,
                mixed(self.whitening, before - self.start.planes) * 4,
                2 * (planes[:, :1] / self.light - 1),
                facts[..., None, None].expand(-1, -1, *self.start.shape),
            ],
            1,
        )

    @torch.no_grad()
    def correct(self, hints: Tensor) -> None:
        """`hints` are what `refit` returned."""
        planes = self.specimen.planes + self.trust * mixed(self.colouring, self.network(hints))
        self.specimen, self.round = replace(self.specimen, planes=planes), self.round + 1
        self.estimate.copy_(transmission(planes, self.specimen.wavefront))

    def __call__(self) -> None:
        self.correct(self.refit())
        if self.round == self.steps:
            self.estimate.lerp_(self._refitted(REFIT_STEPS - 1), LAST_SHARE)
            self.estimate.lerp_(self.problem.guess, per_item(self._contradicted()).to(self.estimate.dtype))

    @torch.no_grad()
    def _contradicted(self) -> Tensor:
        """From 0 to 1 (batch,): how clearly the estimate fits the frames worse than its start and their noise allow."""
        misfit = self.problem.misfit
        frequencies = (misfit.optics.coverage() > 0.25).sum((1, 2, 3))
        rise = 2 * (misfit(self.estimate) - misfit(self.problem.guess)) / (frequencies * self.problem.noise**2)
        return (rise / PLAUSIBLE - 1).nan_to_num(1).clamp(0, 1)


@dataclass(frozen=True)
class Learned(Method):
    """Total variation alone serves where the problem has no specimen, and where its frames are both many and large:
    those leave a prior little to do, and make each refit slow."""

    most_frames: int = 40
    network: SpecimenNetwork | None = None
    role = "prior"
    needs = Needs(real=False, light=True, coupled=True, weights=True, warm_start=False)

    def load(self, weights: Path | None) -> Self:
        return replace(self, network=SpecimenNetwork.load(weights or shipped("specimen")))

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        assert self.network
        first, optics = Descent(TotalVariation).solve(problem, monitor, stage), problem.misfit.optics
        plenty = optics.frames > self.most_frames and optics.frames * math.prod(optics.frame) > CHEAP_SAMPLES
        if problem.specimen is None or problem.steps == 0 or plenty or monitor.interrupted:
            return first
        rounds = Rounds(replace(problem, guess=first.estimate), self.network, min(ROUNDS, problem.steps_or(ROUNDS)))
        last = drive(rounds, monitor, "refining")
        reasons = last.reasons if monitor.interrupted else first.reasons
        return replace(first, estimate=last.estimate, reasons=reasons)
