"""Solvers, losses, samplers and networks of one's own."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL_CAMERAS

import fpinv
from fpinv import samples
from fpinv.cli import app
from fpinv.io.captures import save_capture
from fpinv.networks.weights import SHIPPED
from fpinv.physics.misfit import LIKELIHOODS
from fpinv.physics.plain_loss import PlainLoss
from fpinv.priors.diffusion import DiffusionDenoiser
from fpinv.solvers.moments import Moments

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_admm_beats_its_start_from_the_command_line(grey, tmp_path):
    save_capture(grey, tmp_path / "grey", False)
    solver, loss = f"{EXAMPLES / '07_your_own_solver.py'}:admm", f"{EXAMPLES / '08_your_own_loss.py'}:huber"
    options = ["--method", solver, "--loss", loss, "--set", "rounds=8", "-o", str(tmp_path / "out")]
    app(["solve", str(tmp_path / "grey"), *options], standalone_mode=False)
    summary = fpinv.load_result(tmp_path / "out").summary
    assert (summary["steps"], summary["stop_reason"]) == (8, "converged")
    assert summary["psnr"] > fpinv.solve(grey, "start").summary["psnr"] + 0.2


def test_a_plain_loss_has_the_gradient_of_a_written_one():
    intensity, measured = torch.rand(2, 50) + 0.01
    plain = PlainLoss(lambda predicted, measured: (predicted - measured) ** 2 / 2)(intensity, measured)
    for ours, written in zip(plain, LIKELIHOODS["amplitude"](intensity.clone(), measured), strict=True):
        assert torch.allclose(ours, written, atol=1e-5)


def test_a_robust_loss_forgives_hot_pixels(grey):
    huber = runpy.run_path(str(EXAMPLES / "08_your_own_loss.py"))["huber"]
    hot = fpinv.load(grey.frames + (np.random.default_rng(0).random(grey.frames.shape) < 0.01), grey.setup, grey.truth)
    plain, robust = (fpinv.solve(hot, "start", loss=loss, noise_level=0.02).summary["psnr"] for loss in (None, huber))
    assert robust > plain + 6


def test_a_sampler_s_mean_and_deviation_are_kept(grey):
    def two(problem):
        yield from (0.9 * problem.guess, 1.1 * problem.guess)

    result = fpinv.solve(grey, fpinv.Sampler(two, warm_start=False))
    assert np.allclose(result.amplitude, result.centre_frame, atol=1e-5)
    assert np.allclose(result.maps["amplitude_deviation"], result.amplitude / 10, atol=1e-5)


def test_the_phase_that_all_pixels_share_is_no_deviation():
    moments = Moments(torch.ones(1, 1, 16, 16, dtype=torch.complex64))
    for count in range(1, 201):
        sample = torch.polar(1 + 0.05 * torch.randn(1, 1, 16, 16), count + 0.2 * torch.randn(1, 1, 16, 16))
        moments.add(sample, torch.tensor([1 / count]))
    assert [each.mean() for each in moments.deviations.values()] == pytest.approx([0.05, 0.2], rel=0.1)


def wrong_shape(problem):
    yield problem.guess[0]


def raising(problem):
    yield 1 / 0


def empty(problem):
    yield from ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": wrong_shape}, "must yield shape"),
        ({"method": raising}, "raising raised ZeroDivisionError"),
        ({"method": empty}, "yielded nothing"),
        ({"method": fpinv.Solver(lambda problem: problem.guess)}, "must yield"),
        ({"loss": lambda predicted, measured: (predicted - measured).sum()}, "unsummed"),
        ({"loss": lambda predicted: predicted}, "raised TypeError"),
        ({"loss": "hubris"}, "unknown likelihood"),
        ({"prior": "diffusion"}, "needs --weights"),
    ],
)
def test_a_broken_part_is_named(grey, options, message):
    with pytest.raises(fpinv.InputError, match=message):
        fpinv.solve(grey, init=grey.truth, **options)


def test_shipped_networks_load_by_name(grey):
    for file in SHIPPED.glob("*.safetensors"):
        assert file.stem.startswith(fpinv.network(file.stem).kind)
    named, usual = (fpinv.solve(grey, steps=2, init=grey.truth, weights=each) for each in ("denoiser-grey", None))
    assert np.array_equal(named.amplitude, usual.amplitude)
    with pytest.raises(fpinv.InputError, match="glow-faces"):
        fpinv.network("glow")


@pytest.fixture(scope="module")
def ddpm():
    pytest.importorskip("diffusers")
    try:
        return fpinv.from_diffusers("google/ddpm-cifar10-32")
    except fpinv.InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("colours", [1, 3])
def test_a_diffusion_model_denoises(ddpm, colours):
    clean = torch.from_numpy(samples.face()[:60:2, ::2]).permute(2, 0, 1)[None, :colours]
    with torch.no_grad():
        error = ddpm.function(clean + 0.1 * torch.randn_like(clean), 0.1) - clean
    assert error.std() < 0.07


def test_a_diffusion_model_is_a_prior(ddpm):
    capture = fpinv.simulate(samples.face()[::2, ::2], SMALL_CAMERAS, ratio=0.2, noise=0.1)
    start, sampled = (fpinv.solve(capture, prior, steps=16).summary["psnr"] for prior in ("start", ddpm))
    assert sampled > start + 0.2


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
def test_every_kind_of_prediction_gives_the_clean_image(prediction):
    diffusers = pytest.importorskip("diffusers")
    scheduler, clean = diffusers.DDPMScheduler(prediction_type=prediction), torch.rand(1, 1, 8, 8)
    noise, step = torch.randn_like(clean), torch.tensor([200])

    class Oracle(diffusers.UNet2DModel):
        def forward(self, noisy, at):
            assert torch.allclose(noisy, scheduler.add_noise(2 * clean - 1, noise, at[None]), atol=1e-5)
            velocity = scheduler.get_velocity(2 * clean - 1, noise, step)
            answers = {"epsilon": noise, "sample": 2 * clean - 1, "v_prediction": velocity}
            return diffusers.models.unets.unet_2d.UNet2DOutput(answers[prediction])

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    denoiser = DiffusionDenoiser(Oracle(in_channels=1, **blocks), scheduler)
    sigma = float(denoiser.levels[200]) / 2
    assert torch.allclose(denoiser(clean + sigma * noise, sigma), clean, atol=1e-4)
