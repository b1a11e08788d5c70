"""`dip` and `decoder`: an untrained network's image, then free pixels that keep its edges."""

from dataclasses import dataclass, replace

from fpinv.priors.guided import GuidedVariation
from fpinv.problem import Problem
from fpinv.solvers.descent import Descent, descend
from fpinv.solvers.driver import Monitor, Outcome, drive

# As for at least so much noise, and for so many steps. The smoothing starts strong, to loosen wrong phases.
STAGES = ((0.0025, 80), (0.0006, 170))


@dataclass(frozen=True)
class Refitted(Descent):
    """In minutes, a network fits a real scene to about 35 dB, and clean frames hold far more than that."""

    def solve(self, problem: Problem, monitor: Monitor, stage: str = "solving") -> Outcome:
        prior = self.build(problem)
        outcome = drive(descend(problem, prior), monitor, stage)
        if problem.dtype.is_complex or problem.steps == 0 or not (prior.refit and prior.variation):
            return outcome
        image = outcome.estimate
        for noise, steps in STAGES:
            eased = replace(problem, guess=image, noise=problem.noise.clamp_min(noise), steps=steps)
            refitted = drive(descend(eased, GuidedVariation(eased, outcome.estimate)), monitor, "refitting")
            image = refitted.estimate
        return replace(outcome, estimate=image, reasons=(refitted if monitor.interrupted else outcome).reasons)
