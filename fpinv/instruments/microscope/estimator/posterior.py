"""One descent on the objective, over the specimen and some flaws."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from fpinv.instruments.microscope.estimator.flaws import Flaws, surprise
from fpinv.physics.information import probe, probing
from fpinv.physics.misfit import Misfit
from fpinv.physics.specimen import Specimen, transmission
from fpinv.priors.coupled import CoupledVariation
from fpinv.problem import Effort, Problem
from fpinv.solvers.descent import QuasiNewton

TOLERANCE = 1e-3  # nats for each sample, in a step
MEMORY = 12  # the flaws add a dozen soft directions, which a longer memory learns
# Beyond a bin, the pupil's edge is far softer than its slope says.
SOFTER = {"pose": 0.15, "na": 0.15, "size": 1.0}
ALIKE = ("sines", "phase", "stray")  # the entries along their last axis share their probes
OCCAM, OCCAM_REACH = 2.3, 0.3  # how many times the evidence's pull counts, and over how many radians it holds

# From flaws and a misfit to that misfit under those flaws, and the light's phase (batch, 1, rows, columns).
Applying = Callable[[Flaws, Misfit], tuple[Misfit, Tensor | None]]


class Posterior(CoupledVariation):
    """Each flaw is in a unit in which the posterior is about as curved as along the specimen's modes."""

    def __init__(
        self,
        specimen: Specimen,
        misfit: Misfit,
        start: Flaws,
        spreads: Flaws,
        tempering: Tensor,
        apply: Applying,
        low: float,
    ) -> None:
        """The flaws that have `spreads` are free, and their prior counts `tempering` (batch,) times. `low` is as for
        `probe`."""
        self.misfit, self.start, self.names, self.apply_flaws = misfit, start, list(spreads), apply
        self.spreads, self.flaws, self.tempering = self._packed(spreads), self._packed(start), tempering
        white, leaf = probing(misfit), self.flaws.clone().requires_grad_()
        information, (by_flaws,) = probe(
            lambda planes: self.evaluate(planes, leaf, white)[1], specimen.planes, low, leaf
        )
        super().__init__(replace(specimen, information=information))
        named = {
            name: SOFTER.get(name, 1) * (each.mean(-1, keepdim=True).expand_as(each) if name in ALIKE else each)
            for name, each in self._unpacked(by_flaws).items()
        }
        self.units = self.spreads * (self._packed(named) * self.spreads**2 + tempering[:, None]).rsqrt()
        self.changes, self.pull = nn.Parameter(torch.zeros_like(self.units)), torch.zeros_like(self.units)

    def _packed(self, flaws: Flaws) -> Tensor:
        """The free ones: (batch, count)."""
        return torch.cat([flaws[name].reshape(len(flaws[name]), -1) for name in self.names], 1)

    def _unpacked(self, packed: Tensor) -> Flaws:
        parts = zip(self.names, packed.split([self.start[name][0].numel() for name in self.names], 1), strict=True)
        return {**self.start, **{name: part.view_as(self.start[name]) for name, part in parts}}

    def evaluate(self, planes: Tensor, flaws: Tensor, misfit: Misfit) -> tuple[Tensor, Tensor]:
        """The field (batch, 1, rows, columns) and the misfit (batch,) of a specimen's `planes` (batch, 2, rows,
        columns), under the free `flaws` (batch, count)."""
        misfit, wavefront = self.apply_flaws(self._unpacked(flaws), misfit)
        field = transmission(planes, wavefront)
        return field, misfit(field)

    def count_occam(self, names: tuple[str, ...]) -> None:
        """Let these flaws feel the slope of the evidence's log determinant. Without it, few frames prefer too sharp
        a focus, under which a smoother specimen explains them. It is the slope of the misfit that a draw from the
        posterior leaves against the specimen's own frames."""
        misfit, planes, leaf = self.misfit, self.specimen.planes, self.flaws.clone().requires_grad_()
        exact, size = misfit.exact_for(self.specimen.field()), 0.3  # small enough to be linear
        draw = self.change(torch.randn(self.modes[:1].shape, generator=torch.Generator().manual_seed(0)).to(planes))
        with torch.enable_grad():
            loss = torch.cat([self.evaluate(planes + sign * size * draw, leaf, exact)[1] for sign in (1, -1)]).sum()
            (slopes,) = torch.autograd.grad(loss / (2 * size**2), leaf)
        self.pull = OCCAM * slopes * self._packed({key: each * 0 + (key in names) for key, each in self.start.items()})

    def objective(self) -> tuple[Tensor, Tensor]:
        moves = self.units * self.changes
        field, misfit = self.evaluate(self.synthesise(), self.flaws + moves, self.misfit)
        occam = (self.pull * OCCAM_REACH * (moves / OCCAM_REACH).tanh()).sum(1)
        return field, misfit + self.penalty() + self.tempering * surprise(self.flaws + moves, self.spreads) + occam

    def found(self) -> tuple[Flaws, Specimen]:
        return self._unpacked(self.flaws + self.units * self.changes), replace(self.specimen, planes=self.synthesise())


class PosteriorDescent(QuasiNewton):
    """Stops when the objective all but ceases to fall."""

    def __init__(self, posterior: Posterior, steps: int, samples: Tensor) -> None:
        """`samples` (batch,) counts the measured pixels."""
        self.posterior, self.samples = posterior, samples
        problem = Problem(posterior.misfit, posterior.specimen.field(), samples, Effort(steps, TOLERANCE))
        super().__init__(problem, posterior, steps, memory=MEMORY if "pose" in posterior.names else None, opening=2)

    def objective(self) -> tuple[Tensor, Tensor]:
        return self.posterior.objective()

    def gain(self, image: Tensor) -> Tensor:
        return ((self.loss - self.optimiser.loss) / self.samples).abs()
