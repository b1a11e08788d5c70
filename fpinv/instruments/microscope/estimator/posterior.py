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
ALIKE = ("sines", "phase", "stray")  # the entries along their last axis share their probes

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
            name: each.mean(-1, keepdim=True).expand_as(each) if name in ALIKE else each
            for name, each in self._unpacked(by_flaws).items()
        }
        self.units = self.spreads * (self._packed(named) * self.spreads**2 + tempering[:, None]).rsqrt()
        self.changes = nn.Parameter(torch.zeros_like(self.units))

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

    def objective(self) -> tuple[Tensor, Tensor]:
        flaws = self.flaws + self.units * self.changes
        field, misfit = self.evaluate(self.synthesise(), flaws, self.misfit)
        return field, misfit + self.penalty() + self.tempering * surprise(flaws, self.spreads)

    def found(self) -> tuple[Flaws, Specimen]:
        return self._unpacked(self.flaws + self.units * self.changes), replace(self.specimen, planes=self.synthesise())


class PosteriorDescent(QuasiNewton):
    """Stops when the objective all but ceases to fall."""

    def __init__(self, posterior: Posterior, steps: int, samples: Tensor) -> None:
        """`samples` (batch,) counts the measured pixels."""
        self.posterior, self.samples = posterior, samples
        problem = Problem(posterior.misfit, posterior.specimen.field(), samples, Effort(steps, TOLERANCE))
        super().__init__(problem, posterior, steps, memory=MEMORY if "pose" in posterior.names else None)

    def objective(self) -> tuple[Tensor, Tensor]:
        return self.posterior.objective()

    def gain(self, image: Tensor) -> Tensor:
        return ((self.loss - self.optimiser.loss) / self.samples).abs()
