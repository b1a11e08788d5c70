"""How the supervised generators are trained, on frames that are simulated as they are needed."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import l1_loss

from fpinv.capture import MIN_SIDE
from fpinv.devices import repeated
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.free_field import descended, plain_problem, with_all_frames
from fpinv.instruments.microscope.estimator.scene import Scene
from fpinv.instruments.microscope.estimator.schedule import OVERLAPPING, Schedule
from fpinv.instruments.microscope.geometry import Geometry
from fpinv.networks.generator import Generator, rms_unit
from fpinv.networks.thesis import discriminator
from fpinv.networks.unet import reduced_precision
from fpinv.physics.leds import Edge, Grids, MicroscopeModel
from fpinv.physics.optics import resample
from fpinv.priors.features import input_features
from fpinv.priors.tv import TotalVariation
from fpinv.setup import Setup
from fpinv.solvers.descent import Descent
from fpinv.solvers.driver import Monitor
from fpinv.solvers.supervised import geometry_of, rough_out, smoothing
from fpinv.training.images import augment, draw_patches, sometimes, uniform
from fpinv.training.loop import Recipe
from fpinv.training.pool import Pool
from fpinv.training.recipes import SAMPLES, frozen

FROM_THE_TRUTH = (4, 8)  # steps on the inner frames
POOL_PIXELS = {"cpu": 2**23, "cuda": 2**26}


def _errors(field: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Of fields (batch, 1, rows, columns): the amplitude's error, and the phase's in turns, less a global phase."""
    crossed = field * truth.conj()
    return field.abs() - truth.abs(), (
        crossed * crossed.sum((2, 3), keepdim=True).sgn().conj().detach() + 1e-3
    ).angle() / (2 * math.pi)


def _pictures(*fields: Tensor) -> Tensor:
    """Rows of amplitudes, then rows of phases, of fields (batch, 1, rows, columns)."""
    turned = [field[:SAMPLES] * field[:SAMPLES].mean((2, 3), keepdim=True).conj() for field in fields]
    return torch.cat(
        [field[:SAMPLES].abs() for field in fields] + [field.angle() / (2 * math.pi) + 0.5 for field in turned]
    )


def random_setup() -> Setup:
    """A microscope with 25 to 225 LEDs, of any usual sampling and overlap."""
    cycles, step, count = torch.rand(3).tolist()
    side = (5, 7, 7, 9, 11, 13, 15, 15, 15)[int(9 * count)]
    optics = {"wavelength_nm": 500, "na": 0.05, "magnification": 1, "pixel_um": 10 * (0.2 + 0.22 * cycles)}
    leds = {"height_mm": 100, "grid": [side, side], "pitch_mm": 5 * (0.42 + 0.28 * step)}
    return Setup.of({"frames": {"values": "intensity"}, "optics": optics, "leds": leds})


def random_fields(images: Tensor) -> Tensor:
    """Objects (batch, 1, size, size) from as many images: strong pairs, weak phases and weak amplitudes."""
    first, second = images, sometimes(0.15, images, images.roll(1, 0))
    floor = sometimes(
        0.6, uniform(images) * sometimes(0.3, 1 / uniform(images, 0.1, 1), uniform(images, 0, 0.6)), 0 * uniform(images)
    )
    depth = sometimes(0.55, uniform(images, -3, 3) * uniform(images).sqrt(), 2 * math.pi + 0 * uniform(images))
    return torch.polar(torch.lerp(first, torch.ones_like(first), floor.clamp_max(1)), depth * second)


class RefinerRecipe(Recipe):
    network: Generator
    batch, rate = 8, 6e-4

    def __init__(self, size: int, setup: Setup | None, width: int = 48) -> None:
        super().__init__()
        self.network, self.size, self.setup = Generator("unet", width), size, setup
        self.pool: Pool | None = None

    @torch.no_grad()
    def examples(self, images: Tensor) -> Tensor:
        """From images (batch, 1, size, size): the truth, a field, and its hints, as (batch, 12, size, size)."""
        setup, shape = self.setup or random_setup(), (self.size, self.size)
        frame = (max(MIN_SIDE, -(-self.size // (Geometry.of(setup).upsample + int(torch.rand(()) < 0.25)))),) * 2
        grids, truth = Grids(frame, frame, shape), random_fields(images)
        stated = replace(MicroscopeModel.of(setup, images.device), edge=Edge.SHARP)
        stated = repeated(stated, len(images))

        def scatter(tensor: Tensor, size: float, chance: float) -> Tensor:
            sizes = size * sometimes(chance, uniform(images), 0 * uniform(images)).view(-1, *[1] * (tensor.ndim - 1))
            return tensor + sizes * torch.randn_like(tensor)

        orders = torch.arange(stated.phase.shape[1], device=images.device)
        stated = replace(stated, phase=scatter(stated.phase, 0.6, 0.4) / (1 + orders // 3) ** 2)
        flawed = uniform(images)[..., 0] < 0.4
        sines = scatter(stated.sines, 0.3 / (stated.cycles_per_sine * frame[0]), 1).where(flawed, stated.sines)
        actual = replace(stated, sines=sines, phase=scatter(stated.phase, 0.02, 1).where(flawed[..., 0], stated.phase))
        intensities = actual.optics(grids).intensities(truth)[:, 0]
        bright = intensities.mean((2, 3), keepdim=True).amax(1, keepdim=True) + 1e-6
        truth, intensities = truth / bright.sqrt(), intensities / bright
        photons = (math.log(30) + math.log(2000) * uniform(images) ** 1.5).exp()
        stray, floor = sometimes(0.5, uniform(images, 0, 6), 0 * photons), uniform(images, 1.5, 4)
        noisy = uniform(images) < 0.7
        intensities = ((torch.poisson(photons * intensities + stray) + floor) / photons).where(noisy, intensities)
        present = torch.rand_like(intensities[..., :1, 0]) > 0.15 * sometimes(0.25, uniform(images), 0 * stray)[..., 0]
        background = (noisy * (stray + floor) / photons)[..., 0, 0].expand(-1, intensities.shape[1])
        amplitudes = intensities.sqrt().where(present[..., None], torch.nan)
        scene = Scene(amplitudes, background + 1e-9, intensities.mean((2, 3)), 0 * background, periodic=True)
        estimate, monitor = Estimate.first(scene, stated, 0), Monitor(propagates_interrupts=True)
        problem, inner = plain_problem(estimate, estimate.frames(), grids), estimate.frames(OVERLAPPING)
        # A short solve from the truth's inner band ends where a long one from nothing would.
        fitted = plain_problem(estimate, inner, estimate.grids(inner), truth)
        for steps in FROM_THE_TRUTH:
            fitted = descended(fitted, steps, monitor)
        fitted = replace(
            with_all_frames(estimate, grids, fitted.guess, Schedule(), monitor), strength=smoothing(problem)
        )
        fitted = replace(fitted, guess=Descent(TotalVariation).improve(fitted, monitor))
        rough, converged = (
            torch.cat([each.guess.real, each.guess.imag, input_features(each, before)], 1)
            for each, before in (rough_out(problem, monitor), (fitted, None))
        )
        return torch.cat([truth.real, truth.imag, sometimes(0.5, rough, converged)], 1).nan_to_num(0, 0, 0)

    def refresh(self, tiles: Tensor, step: int) -> None:
        batches, every = (8, 40) if tiles.is_cuda else (2, 10)
        if self.pool and step % every and (self.pool.added >= len(self.pool.lots) / 8 or step % 2):
            return
        lot = self.examples(augment(draw_patches(tiles, batches * self.batch, self.size), upright=False))
        self.pool = self.pool or Pool(POOL_PIXELS[tiles.device.type] // self.size**2, lot)
        self.pool.add(lot)

    def draw(self, tiles: Tensor) -> Tensor:
        assert self.pool
        return self.pool.draw(self.batch)

    def apply_to(self, examples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The truth, the given field and the network's, at the network's scale."""
        truth, field = (torch.complex(examples[:, at : at + 1], examples[:, at + 1 : at + 2]) for at in (0, 2))
        unit = rms_unit(field)
        with reduced_precision(examples.device):
            return truth / unit, field / unit, self.network.body(field / unit, examples[:, 4:])

    def forward(self, images: Tensor) -> Tensor:
        """Logarithms of mean errors, so that easy and hard examples count alike."""
        truth, _, field = self.apply_to(images)
        amplitude, phase = _errors(field, truth)
        phase = phase * (truth.abs() / 0.1).clamp_max(1)
        errors = [amplitude.abs(), amplitude.square(), phase.abs(), phase.diff(dim=2).abs(), phase.diff(dim=3).abs()]
        sizes = [error.mean((1, 2, 3)) ** exponent for error, exponent in zip(errors, (1, 0.5, 1, 1, 1), strict=True)]
        return (
            torch.stack(
                [share * (size + 0.003).log() for share, size in zip((0.5, 0.5, 1, 0.25, 0.25), sizes, strict=True)]
            )
            .sum(0)
            .mean()
        )

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        truth, given, field = self.apply_to(self.examples(images))
        (amplitude, phase), (given_amplitude, given_phase) = (
            [2 * error.abs().mean().item() for error in _errors(each, truth)] for each in (field, given)
        )
        scores = {
            "amplitude_l1": amplitude,
            "phase_l1": phase,
            "given_amplitude_l1": given_amplitude,
            "given_phase_l1": given_phase,
        }
        return scores, _pictures(truth, given, field)


class ThesisRecipe(Recipe):
    """100 x L1 plus a least-squares adversarial term, with the discriminator's loss halved."""

    network: Generator
    batch, rate, warmup = 3, 5e-4, 50
    capturable = False  # the branches pick their frames by lists on the host

    def __init__(self, architecture: str, size: int, setup: Setup, width: int = 16) -> None:
        super().__init__()
        upsample = Geometry.of(setup).upsample
        self.network, self.judges = (
            Generator(architecture, width, geometry_of(setup, upsample)),
            torch.nn.ModuleList(discriminator(width) for _ in range(2)),
        )
        frame = (max(8, size // upsample),) * 2
        self.size, self.setup = frame[0] * upsample, setup
        self.grids = Grids(frame, frame, (self.size, self.size))

    def generate(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From images (batch, 1, size, size): the targets and outputs (batch, 2, size, size), and the frames."""
        planes = torch.cat([images, images.roll(1, 0) if len(images) > 1 else images.mT], 1)
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            microscope = replace(MicroscopeModel.of(self.setup, images.device), edge=Edge.SHARP)
            frames = microscope.optics(self.grids).intensities(torch.polar(planes[:, :1], 2 * math.pi * planes[:, 1:]))[
                :, 0
            ]
        return 2 * planes - 1, self.network.body(frames), frames

    def judge(self, planes: Tensor) -> Tensor:
        return torch.cat(
            [judge(plane) for judge, plane in zip(self.judges, planes.split(1, 1), strict=True)], 1
        ).float()

    def forward(self, images: Tensor) -> Tensor:
        targets, outputs, _ = self.generate(images)
        with frozen(self.judges):
            fooling = (1 - self.judge(outputs)).square().mean()
        judging = (1 - self.judge(targets)).square().mean() + self.judge(outputs.detach()).square().mean()
        return 100 * l1_loss(outputs, targets) + fooling + judging / 2

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        """Beside the errors stand those of the upsampled centre frame, and of the best constant phase."""
        targets, outputs, frames = self.generate(images)
        inner = MicroscopeModel.of(self.setup, images.device).radii()[0].argmin()
        centre = resample(frames[:, inner, None].sqrt(), self.grids.shape).real
        amplitude, phase = (outputs - targets).abs().mean((0, 2, 3)).tolist()
        scores = {
            "amplitude_l1": amplitude,
            "phase_l1": phase,
            "centre_frame_l1": l1_loss(2 * centre - 1, targets[:, :1]).item(),
        }
        scores["constant_phase_l1"] = (targets[:, 1] - targets[:, 1].median()).abs().mean().item()
        return scores, (torch.cat([targets[:2], outputs[:2]]).flatten(0, 1)[:, None] + 1) / 2


class PublishedThesisRecipe(ThesisRecipe):
    """The thesis's sizes and schedule: epochs of 300 steps, and after 150 of them a tenth less every 10."""

    rate = 1.5e-5

    def __init__(self, architecture: str, size: int, setup: Setup, width: int = 96) -> None:
        super().__init__(architecture, size, setup, width)

    def rate_factor(self, step: int, progress: float) -> float:
        return 0.9 ** max(0, (step // 300 - 140) // 10)
