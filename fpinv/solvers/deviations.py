"""Error bars for any method, from draws of a Gaussian posterior about its answer.

Each draw solves the problem again, with noise added to the frames and to the prior. The prior lets slopes vary as
much as the answer's own do nearby, so the draws differ most where there is detail that the frames do not hold.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fpinv.physics.information import probing
from fpinv.physics.optics import blur, frequencies
from fpinv.physics.specimen import transmission
from fpinv.priors import Prior
from fpinv.priors.coupled import COST, CoupledVariation, mixed, slopes
from fpinv.priors.pixels import Pixels
from fpinv.priors.tv import NOISE_FLOOR, ROUNDING
from fpinv.problem import Problem, per_item
from fpinv.solvers.descent import QuasiNewton
from fpinv.solvers.driver import Monitor, drive

DRAWS, STEPS = 6, 14
SIZE = 0.25  # of a draw, so that the frames stay linear in it
POOLING = 1.0  # the blur of the variances: in pixels of a camera array, and about a period of a microscope's detail
# Where the frames settle nearly all, the error is mostly what the model lacks. So a specimen's amplitude and phase are
# widened by up to these factors, until so much of the detail is guessed. All three were set on simulated microscopes.
WIDENING, NOISE_LIMITED = (1.9, 3.0), 0.25

Map = Callable[[Tensor], Tensor]


class _Draw(Prior):
    optimiser, tolerance, capturable = "lbfgs", 0.0, True

    def __init__(
        self, body: Prior, change: Callable[[], Tensor], render: Map, roughness: Map, pull: Tensor, shift: Tensor
    ) -> None:
        super().__init__()
        self.body, self.change, self.render, self.roughness, self.pull, self.shift = (
            body,
            change,
            render,
            roughness,
            pull,
            shift,
        )
        self._stride = body._stride or 1.0
        for parameter in body.parameters():
            parameter.data.zero_()

    def forward(self) -> Tensor:
        self.moved = self.change()
        return self.render(self.moved)

    def penalty(self) -> Tensor:
        rough = (self.roughness(self.moved) - self.shift).square().flatten(1).sum(1) / 2
        return rough - (self.pull * self.moved).flatten(1).sum(1)


def _draws(
    problem: Problem, body: Prior, change: Callable[[], Tensor], render: Map, roughness: Map, monitor: Monitor
) -> Tensor:
    """Changes (DRAWS, batch, planes, rows, columns). `change` makes one from the parameters of `body`; `render` takes
    it to an object, and `roughness` to values that the prior holds to the noise's deviation."""
    none, random, size = torch.zeros_like(change()), problem.generator(), SIZE * per_item(problem.noise)
    problem = replace(problem, misfit=problem.misfit.exact_for(render(none)))
    white, draws = probing(problem.misfit, problem.seed), []
    for _ in range(DRAWS):
        with torch.enable_grad():
            (pull,) = torch.autograd.grad(white(render(leaf := none.clone().requires_grad_())).sum(), leaf)
        shift = torch.randn(roughness(none).shape[1:], generator=random).to(none.device)
        step = QuasiNewton(problem, _Draw(body, change, render, roughness, size * pull, size * shift), STEPS)
        drive(step, monitor, "sampling")
        step.optimiser.settle()
        draws.append(change() / SIZE)
    return torch.stack(draws)


def _pooled(draws: Tensor, sigma: float) -> Tensor:
    return blur(draws.square().mean(0), sigma).clamp_min(0).sqrt()


def specimen_deviations(
    problem: Problem, seen: Map, pupil_cycles: float, guessed: Tensor, monitor: Monitor
) -> dict[str, Tensor]:
    """Of the problem's specimen, apart from the phase's offset and ramp over the part that is `seen`. The
    frames leave the share `guessed` (batch,) of its detail to the prior."""
    specimen = problem.specimen
    assert specimen
    weight, fineness = problem.noise**2 / COST, specimen.fineness

    def whitened(planes: Tensor) -> Tensor:
        return torch.cat(slopes(mixed(specimen.whitening, planes)), 1)

    squared = blur(whitened(specimen.planes).square().sum(1, keepdim=True), 1.0).clamp_min(0)
    roots = (per_item(weight / fineness) * (squared + per_item(specimen.rounding / fineness) ** 2).rsqrt()).sqrt()
    body = CoupledVariation(specimen, weight)
    draws = _draws(
        problem,
        body,
        lambda: body.change(body.modes),
        lambda change: transmission(specimen.planes + change, specimen.wavefront),
        lambda change: roots * whitened(change),
        monitor,
    )
    y, x = torch.meshgrid(
        *(torch.arange(length, device=draws.device) / length for length in specimen.shape), indexing="ij"
    )
    ramps = torch.stack([torch.ones_like(x), y, x])
    mix = seen(draws[:, :, 1]).flatten(2) @ torch.linalg.pinv(seen(ramps).flatten(1))
    draws[:, :, 1] -= torch.tensordot(mix, ramps, 1)
    amplitude, phase = _pooled(draws, POOLING * fineness / (4 * pupil_cycles)).split(1, 1)
    lacking = per_item((1 - guessed / NOISE_LIMITED).clamp(0, 1))
    amplitude, phase = (
        each * (1 + (most - 1) * lacking) for each, most in zip((amplitude, phase), WIDENING, strict=True)
    )
    return {"amplitude_deviation": amplitude, "phase_deviation": phase}


def scene_deviations(problem: Problem, monitor: Monitor) -> dict[str, Tensor]:
    """Of a real scene, which is the problem's guess."""
    problem = replace(problem, noise=problem.noise.clamp_min(NOISE_FLOOR))
    squared = blur(torch.stack(slopes(problem.guess)).square().mean(0), 1.0).clamp_min(0) + ROUNDING**2
    roots = per_item(problem.noise) * (2 * squared).rsqrt()
    steepness = (2 * torch.pi * frequencies(problem.misfit.optics.shape, problem.device)).square().clamp_max(6)
    body = Pixels(problem, roots.square().mean((1, 2, 3), keepdim=True) * steepness)
    draws = _draws(
        problem,
        body,
        lambda: body() - problem.guess,
        lambda change: problem.guess + change,
        lambda change: torch.cat([roots * each for each in slopes(change)], 1),
        monitor,
    )
    return {"amplitude_deviation": _pooled(draws, POOLING)}
