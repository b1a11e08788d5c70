"""A loop, a forward model and a design of one's own; and deepinv's algorithms on our physics."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL_CAMERAS, microscope_setup, psnr

import fpinv
from fpinv import samples
from fpinv.io.captures import save_capture
from fpinv.problem import channels_last

EXAMPLE = Path(__file__).parents[1] / "examples/10_your_own_forward_model.py"
PATTERNS = microscope_setup(3, patterns=[[4], [0, 1, 2], [3, 5], [6, 7, 8, 0]])
SUMMING = microscope_setup(3) | {"optics": microscope_setup()["optics"] | {"pixel_fill": 1.0}}
INSTRUMENTS = pytest.mark.parametrize(
    "setup",
    [SMALL_CAMERAS, microscope_setup(3), PATTERNS, SUMMING],
    ids=["cameras", "microscope", "patterns", "pixels"],
)


def close(found, expected, share=1e-3):
    return (found - expected).norm() < share * expected.norm()


def test_a_loop_of_ones_own_starts_where_ours_do(grey):
    problem = fpinv.problem(grey)
    assert np.allclose(channels_last(problem.guess.clamp_min(0))[0], fpinv.solve(grey, "start").amplitude)
    problem = fpinv.problem(grey, settings={"warm_start": False})
    image = problem.guess.clone().requires_grad_()
    optimiser = torch.optim.Adam([image], 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        problem.misfit(image).sum().backward()
        optimiser.step()
    before, after = (psnr(channels_last(each.detach())[0], grey.truth) for each in (problem.guess, image))
    assert after > before + 3


def test_a_microscope_s_problem_is_fitted_already(slide):
    problem = fpinv.problem(slide, calibrate=False)
    assert problem.optics.intensities(problem.guess).shape == (1, 1, *slide.frames.shape)
    assert problem.misfit(problem.guess) < 1e-3 * problem.misfit(problem.guess.abs().mean().expand(problem.shape))


class Thin(fpinv.ForwardModel):
    steps = 10

    def __init__(self, problem):
        super().__init__()
        self.optics, self.image = problem.optics, torch.nn.Parameter(problem.guess.clone())

    def forward(self):
        return self.image

    def intensities(self):
        return self.optics.intensities(self.image[:, :, None].expand(-1, -1, self.optics.corners.shape[1], -1, -1))

    def maps(self):
        return {"twice": 2 * self.image.abs()}


@INSTRUMENTS
def test_a_thin_model_has_our_loss_and_its_gradient(setup):
    capture = fpinv.simulate(samples.photographs(32)["cat"], setup, ratio=0.3, noise=0.02, upsample=2)
    problem = fpinv.problem(capture, steps=0, calibrate=False)
    model = Thin(replace(problem, guess=problem.guess * (1 + 0.1 * torch.rand(problem.shape))))
    ours, modelled = problem.misfit(model()), problem.misfit.of_frames(model.intensities())
    assert close(modelled, ours)
    assert close(*(torch.autograd.grad(loss, model.image)[0] for loss in (modelled, ours)))


def test_a_model_s_maps_stop_when_its_item_does(grey):
    clean = fpinv.simulate(grey.truth, grey.setup)
    results = fpinv.solve(
        [grey, replace(grey, frames=grey.frames * 0 + clean.frames)],
        Thin,
        steps=80,
        settings={"optimiser": "lbfgs", "tolerance": 3e-3},
    )
    early = min(results, key=lambda each: len(each.losses))
    assert len(early.losses) < max(len(each.losses) for each in results)
    assert np.allclose(early.maps["twice"][early.amplitude > 0], 2 * early.amplitude[early.amplitude > 0])


@pytest.mark.parametrize("optimiser", ["adam", "lbfgs"])
def test_a_model_s_maps_are_those_of_its_result(grey, optimiser):
    result = fpinv.solve(grey, Thin, settings={"optimiser": optimiser})
    assert result.losses[-1] < 0.8 * result.losses[0]
    assert np.allclose(result.maps["twice"][result.amplitude > 0], 2 * result.amplitude[result.amplitude > 0])


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ({"intensities": lambda self: self.image}, "must be real, of shape"),
        ({"maps": lambda self: {"row": self.image[0]}}, "maps must be"),
        ({"stops_early": True}, "stops_early"),
    ],
)
def test_a_broken_model_is_named(grey, broken, message):
    with pytest.raises(fpinv.InputError, match=message):
        fpinv.solve(grey, type("Broken", (Thin,), broken))


def test_light_crosses_a_gap_at_its_led_s_angle():
    """Behind a clear slice, a tilted wave only gains a phase, and a small mark's shadow moves with the tilt."""
    through_slices = runpy.run_path(str(EXAMPLE))["through_slices"]
    optics = fpinv.optics(microscope_setup(3), (32, 32), 2)
    clear, marked = torch.ones(2, 1, 1, 64, 64)
    marked[..., 28:36, 28:36] = 0
    assert close(through_slices(clear, marked, optics), optics.intensities(marked))
    defocused = microscope_setup(3) | {"optics": microscope_setup()["optics"] | {"defocus_um": 300}}
    expected = torch.from_numpy(fpinv.simulate(marked, defocused, upsample=2).frames)
    assert close(through_slices(marked, clear, optics, gap_um=300)[0, 0], expected, 0.02)


def test_two_slices_beat_one(run, tmp_path, plain_report):
    names = runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert names["thick"].summary["psnr"] > names["thin"].summary["psnr"] + 3
    for name, other in (("front", "back"), ("back", "front")):
        own, crossed = (
            np.corrcoef(names["thick"].maps[name].ravel(), names[each].ravel())[0, 1] for each in (name, other)
        )
        assert own > 0.8 > 0.3 > crossed
    save_capture(names["capture"], tmp_path / "thick", False)
    run("solve", "thick", "--method", f"{EXAMPLE}:TwoSlices", "--steps", 3, "-o", "out")
    assert (tmp_path / "out/front.ome.tif").is_file()
    table = fpinv.compare(names["capture"], {"two": names["TwoSlices"]}, steps=3)
    assert table.methods == ["two"]


@pytest.mark.parametrize("setup", [SMALL_CAMERAS, PATTERNS], ids=["cameras", "microscope"])
@pytest.mark.parametrize("shape", [(1, 3, 33, 32), (33, 32)], ids=str)
def test_simulated_frames_keep_their_gradients(setup, shape):
    given = {"image": 0.3 + torch.rand(shape) / 2}
    given |= {"phase": torch.rand(shape) / 9, "brightness": 1 + torch.rand(9)} if "leds" in setup else {}
    options = {"setup": setup, "ratio": 0.5, "noise": 0.001, "upsample": 2}
    plain = fpinv.simulate(**given, **options)
    traced = fpinv.simulate(**{name: each.clone().requires_grad_() for name, each in given.items()}, **options)
    assert plain.tensor is None
    assert np.allclose(traced.frames, plain.frames, atol=1e-4, equal_nan=True)
    weights = torch.rand(plain.frames.shape).double()

    def total(**changed):
        capture = fpinv.simulate(**given | changed, **options)
        return (weights * (torch.from_numpy(capture.frames) if capture.tensor is None else capture.tensor)).nansum()

    for name, value in given.items():
        (gradient,) = torch.autograd.grad(total(**{name: (leaf := value.clone().requires_grad_())}), leaf)
        move = 1e-3 * gradient / gradient.abs().max()
        slope = (total(**{name: value + move}) - total(**{name: value - move})) / 2
        assert slope.item() == pytest.approx((gradient * move).sum().item(), rel=0.03)


def test_a_brightness_for_each_frame_makes_patterns_that_a_setup_states():
    image, levels = samples.photographs(32)["cat"], torch.tensor([[1.0] * 9, [0.5, 2, 0, 0, 0, 0, 0, 0, 0]])
    capture = fpinv.simulate(image, microscope_setup(3), upsample=2, brightness=levels.requires_grad_())
    assert np.allclose(capture.frames, fpinv.simulate(image, capture.setup, upsample=2).frames, atol=1e-5)
    capture.tensor[1].sum().backward()
    alone = fpinv.simulate(image, microscope_setup(3), upsample=2).frames
    assert np.allclose(levels.grad, [np.zeros(9), alone.sum((1, 2))], rtol=1e-4)
    for wrong in (torch.ones(8), -levels, 0 * levels):
        with pytest.raises(fpinv.InputError, match="brightness must"):
            fpinv.simulate(image, microscope_setup(3), brightness=wrong)


def test_the_gradient_knows_that_brighter_leds_have_more_shot_noise():
    level = torch.ones((), requires_grad=True)
    capture = fpinv.simulate(
        np.ones((128, 128)), microscope_setup(3), photons=50, upsample=2, brightness=level.expand(9)
    )
    (slope,) = torch.autograd.grad(capture.tensor[4].var(), level)
    assert slope.item() == pytest.approx(1 / 50, rel=0.1)


@INSTRUMENTS
def test_deepinv_s_starts_and_gradients_run_on_our_physics(setup):
    from deepinv.optim.phase_retrieval import spectral_methods

    physics = fpinv.to_deepinv(setup, (32, 32), None if "cameras" in setup else 2)
    image = torch.rand(1, 1, *physics.B.optics.shape).cfloat().requires_grad_()
    frames, stored = physics(image), torch.from_numpy(fpinv.simulate(image.detach().real, setup, upsample=2).frames)
    assert close(frames[0, 0], stored**2 if "cameras" in setup else stored)
    weights, frames = torch.rand_like(frames), frames.detach()
    assert close(physics.A_vjp(image, weights), torch.autograd.grad(physics(image), image, weights)[0])
    start = physics.A_dagger(frames, n_iter=3)
    assert start.shape == physics.A_adjoint(frames).shape == image.shape
    assert close(physics(start).sum(), frames.sum())
    if physics.B(start).shape == frames.shape:
        assert spectral_methods(frames, physics, n_iter=3).isfinite().all()


def test_deepinv_s_physics_moves_and_refuses_other_sizes():
    physics = fpinv.to_deepinv(PATTERNS, (16, 16), 2)
    for call, shape in ((physics, (1, 1, 16, 16)), (physics.A_adjoint, (1, 1, 9, 16, 16))):
        with pytest.raises(fpinv.InputError, match=r"must be \(batch, channel"):
            call(torch.ones(shape))
    assert physics.to("meta")(torch.ones(1, 1, 32, 32, device="meta")).shape == (1, 1, 4, 16, 16)
