"""The driver, the prior contract, the built-in priors and the baselines, on camera arrays."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SMALL_CAMERAS, Smooth, psnr
from scipy.ndimage import gaussian_filter

import fpinv
from benchmarks import literal
from fpinv import samples
from fpinv.methods import METHODS
from fpinv.problem import channels_first, channels_last
from fpinv.solvers import plug_and_play
from fpinv.solvers.copram import BASES
from fpinv.solvers.kicks import Kicks
from fpinv.solvers.lbfgs import BatchedLBFGS

CHOICES = [{"prior": name} for name in ("tv", "glow", "denoiser", "dip")] + [{"method": "copram"}]


def test_an_image_with_no_pixels_is_refused():
    with pytest.raises(fpinv.InputError, match="an image must be"):
        fpinv.simulate(np.zeros((64, 0)), "faces")


def test_lbfgs_solves_each_item_of_a_batch():
    point, targets = torch.zeros(3, 2, requires_grad=True), torch.tensor([1.0, -0.5, 1.5])
    optimiser = BatchedLBFGS([point], 60)
    for _ in range(200):
        loss = (targets - point[:, 0]) ** 2 + 100 * (point[:, 1] - point[:, 0] ** 2) ** 2
        optimiser.step(loss.detach(), torch.autograd.grad(loss.sum(), point))
    optimiser.settle()
    assert torch.allclose(point, torch.stack([targets, targets**2], 1), atol=1e-3)


@pytest.fixture(scope="module")
def start(face):
    return fpinv.solve(face, "start")


@pytest.mark.parametrize(
    ("prior", "steps", "gain"),
    [("tv", None, 3), ("glow", 20, 7), ("denoiser", 20, 8), ("dip", 40, 6), ("decoder", 40, 6)],
)
def test_each_prior_beats_its_start_on_a_face_from_three_percent(face, start, prior, steps, gain):
    """For all but `tv`, that is more than `tv` gains."""
    result = fpinv.solve(face, prior, steps=steps, init=start.amplitude)
    assert psnr(result.amplitude, face.truth) > psnr(start.amplitude, face.truth) + gain
    assert result.summary["psnr"] == pytest.approx(psnr(result.amplitude, face.truth), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "steps", "least"),
    [("none", None, 26), ("deep-ptych", 150, 15), ("invertible-ptych", 40, 18), ("untrained-ptych", 80, 18)],
)
def test_what_has_no_warm_start_recovers_the_face_too(face, name, steps, least):
    stages, options = set(), {"steps": steps, METHODS[name].role: name}
    assert fpinv.solve(face, callback=lambda now: stages.add(now.stage), **options).summary["psnr"] > least
    assert stages == {"solving"}


def test_glow_s_code_comes_with_its_result(face, start):
    result, glow = fpinv.solve(face, "glow", steps=3, init=start.amplitude), fpinv.network("glow-faces")
    decoded, _ = glow.decode(glow.split(channels_first(result.maps["code"])))
    assert psnr(channels_last(decoded)[0], result.amplitude.clip(0, 1)) > 70


def test_glow_on_a_benchmark_face(data):
    capture = fpinv.simulate(data / "images/faces/07.png", "faces", ratio=0.2, noise=0.05)
    tv = fpinv.solve(capture, "tv")
    assert fpinv.solve(capture, "glow", steps=40, init=tv.amplitude).summary["psnr"] > tv.summary["psnr"] + 1.2


def test_a_local_minimum_is_left_or_named(monkeypatch):
    bars = np.zeros((40, 40), np.float32)
    bars[4:19, 4:19], bars[22:37, 22:37] = np.arange(15) // 3 % 2 == 0, (np.arange(15) // 3 % 2 == 0)[:, None]
    capture = fpinv.simulate(
        bars, SMALL_CAMERAS | {"cameras": SMALL_CAMERAS["cameras"] | {"aperture_px": 11.7}}, ratio=0.012
    )
    monkeypatch.setattr(plug_and_play, "ROUNDS", (36, 36))
    options = {"init": np.roll(bars, 3, (0, 1)), "settings": {"first_sigma": 0.002}}
    escaped = fpinv.solve(capture, **options).summary
    monkeypatch.setattr(plug_and_play, "REPEATS", 0)
    stuck = fpinv.solve(capture, **options).summary
    assert escaped["psnr"] > 45 > 25 > stuck["psnr"]
    assert (escaped["notes"], stuck["notes"]) == ([], [plug_and_play.STUCK_NOTE])


def test_kicks_are_white_and_sum_to_zero():
    problem = fpinv.Problem(None, torch.zeros(1), None, None)
    kicks = Kicks(problem, (5000,), 20, 10)
    drawn = torch.stack([kicks(torch.tensor([count])) for count in range(20)])
    assert torch.allclose(drawn.std(1), torch.ones(20), atol=0.05)
    assert drawn.view(2, 10, -1).sum(1).abs().max() < 1e-4


def test_the_samples_spread_is_near_the_error(grey):
    result = fpinv.solve(grey, steps=60, settings={"spread": True})
    assert 0.85 < (abs(result.amplitude - grey.truth) < 2 * result.maps["amplitude_deviation"]).mean() < 0.99


@pytest.mark.parametrize("prior", ["tv", "glow", "denoiser"])
def test_priors_beat_no_prior_under_noise_at_an_odd_size(prior):
    capture = fpinv.simulate(samples.photographs(64)["astronaut"][:45, :37], SMALL_CAMERAS, ratio=0.2, noise=0.05)
    assert fpinv.solve(capture, prior, steps=40).summary["psnr"] > fpinv.solve(capture, "none").summary["psnr"] + 1.5


@pytest.mark.parametrize("prior", [pytest.param("dip", marks=pytest.mark.slow), "decoder"])
def test_a_network_alone_beats_its_start_and_stops_before_it_fits_the_noise(prior):
    """In the mean over images: on one so small, the noise and the processor's rounding decide half a decibel."""
    captures = [fpinv.simulate(each, SMALL_CAMERAS, ratio=0.2, noise=0.1) for each in samples.photographs(32).values()]
    pairs = [(fpinv.solve(each, prior, settings={"refit": False}), fpinv.solve(each, "start")) for each in captures[:3]]
    assert {result.stop_reason for result, _ in pairs} == {"converged"}
    assert np.mean([result.summary["psnr"] - start.summary["psnr"] for result, start in pairs]) > 0.3


@pytest.fixture(scope="module")
def companion():
    return fpinv.simulate(samples.photographs(32)["coffee"], SMALL_CAMERAS, ratio=0.1, seed=5)


@pytest.mark.parametrize("choice", CHOICES, ids=str)
def test_a_result_repeats_and_does_not_depend_on_its_companions(grey, companion, choice):
    alone, among = (fpinv.solve(each, steps=15, seed=3, **choice)[-1] for each in ([grey], [companion, grey]))
    assert np.array_equal(alone.amplitude, among.amplitude)


@pytest.mark.parametrize("choice", [*CHOICES, {"prior": Smooth}], ids=str)
def test_nothing_leaks_between_the_items_of_a_batch_as_a_gpu_takes_it(grey, companion, choice, monkeypatch):
    """Batches of one shape round alike, so their common item must come out the same to the bit."""
    monkeypatch.setattr("fpinv.api._batch_size", lambda *_: 2)
    losses = []
    among, beside = (
        fpinv.solve([other, grey], steps=15, callback=lambda now: losses.append(now.loss), **choice)[1]
        for other in (companion, replace(grey, frames=0.1 * grey.frames**2))
    )
    assert {len(loss) for loss in losses} == {2}
    assert np.array_equal(among.amplitude, beside.amplitude)
    assert among.summary["psnr"] == pytest.approx(fpinv.solve(grey, steps=15, **choice).summary["psnr"], abs=0.3)


def test_the_solver_never_sees_the_truth(grey):
    assert np.array_equal(
        fpinv.solve(grey, "tv").amplitude, fpinv.solve(replace(grey, truth=1 - grey.truth), "tv").amplitude
    )


@pytest.mark.parametrize("scale", [1e-12, 1e4, 1e12])
def test_the_result_has_the_frames_unit(grey, scale):
    result = fpinv.solve(fpinv.load(grey.frames * scale, SMALL_CAMERAS), "tv")
    assert psnr(result.amplitude / scale, grey.truth) == pytest.approx(fpinv.solve(grey, "tv").summary["psnr"], abs=0.5)


def test_counts_on_a_dark_level():
    truth = samples.photographs(32)["cat"]
    intensities = literal.camera_frames(truth, literal.camera_masks((32, 32), (9, 9), 9.4, 0.702)) ** 2
    frames = literal.counts(intensities, 40_000, np.random.default_rng(0), dark=300, read_noise=2)
    result = fpinv.solve(fpinv.load(frames, SMALL_CAMERAS | {"frames": {"values": "intensity"}}), "tv")
    assert psnr(result.amplitude / 200, truth) > 38
    assert np.median(abs(result.predict() - frames)) < 4


@pytest.mark.parametrize(("gain", "dark", "noise"), [(60_000, 0, 0), (60_000, 300, 0), (4000, 300, 20), (230, 0, 0)])
def test_amplitudes_saved_as_integers_give_what_floats_give(gain, dark, noise):
    exact = fpinv.simulate(samples.photographs(32)["cat"], SMALL_CAMERAS)
    frames = gain * exact.frames + np.random.default_rng(0).normal(0, noise, exact.frames.shape)
    floats, integers = (
        psnr(fpinv.solve(fpinv.load(each, SMALL_CAMERAS), "tv").amplitude / gain, exact.truth)
        for each in (frames, (frames + dark).round().astype(np.uint16))
    )
    assert integers > floats - (0.5 if gain > 255 else 2)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frames: frames + np.arange(81)[:, None, None],
        lambda frames: np.random.default_rng(0).random(frames.shape),
    ],
    ids=["drift", "noise"],
)
def test_frames_that_no_scene_explains_are_not_passed_off_as_a_result(grey, spoil):
    assert fpinv.solve(grey, "tv").verdict == "good"
    assert "poorly" in fpinv.solve(replace(grey, frames=spoil(grey.frames)), "tv").summary["notes"][0]


def test_iera_equals_the_published_algorithm(grey):
    masks, frames = literal.camera_masks((32, 32), (9, 9), 9.4, 0.702), np.nan_to_num(grey.frames)
    spectrum = np.fft.fft2(np.sqrt((frames**2).mean(0)))
    for _ in range(10):
        fields = frames * np.exp(1j * np.angle(np.fft.ifft2(masks * spectrum)))
        spectrum = np.fft.fft2(np.fft.ifft2((masks * np.fft.fft2(fields)).sum(0) / (masks.sum(0) + 2)).real)
    expected = abs(np.fft.ifft2(spectrum))
    found = fpinv.solve(grey, method="iera").amplitude
    assert psnr(found / found.max(), expected / expected.max()) > 35


def test_iera_takes_its_scale_from_the_frames():
    capture = fpinv.simulate(0.7 * samples.photographs(32)["cat"], SMALL_CAMERAS)
    assert fpinv.solve(capture, method="iera").summary["psnr"] > 30


@pytest.mark.parametrize("method", ["copram", "block-copram"])
def test_copram_recovers_a_sparse_scene(method):
    scene = np.zeros((32, 32), np.float32)
    scene[4:12, 8:16], scene[20:24, 16:28] = 0.9, 0.5
    assert fpinv.solve(fpinv.simulate(scene, SMALL_CAMERAS, ratio=0.1), method=method).summary["psnr"] > 28


def test_copram_needs_a_transform_for_a_photograph():
    capture = fpinv.simulate(samples.photographs(32)["cat"], SMALL_CAMERAS, ratio=0.1)
    pixel, *others = (fpinv.solve(capture, method="copram", settings={"basis": basis}) for basis in BASES)
    assert min(each.summary["psnr"] for each in others) > pixel.summary["psnr"] + 3
    assert np.count_nonzero(pixel.amplitude) == 32 * 32 / 4


def test_a_prior_of_ones_own(grey):
    plain = fpinv.solve(grey, Smooth)
    assert plain.summary["prior"] == "Smooth"
    assert plain.summary["psnr"] > fpinv.solve(grey, Smooth, steps=0).summary["psnr"] + 3
    heavy = fpinv.solve(grey, Smooth, settings={"weight": "1.0"})
    assert abs(np.diff(heavy.amplitude)).sum() < abs(np.diff(plain.amplitude)).sum() / 2


def test_a_denoiser_of_ones_own(grey):
    denoiser = fpinv.Denoiser(
        lambda image, sigma: gaussian_filter(image.numpy(), (0, 0, 1, 1)) if sigma > 0.05 else image
    )
    assert (
        fpinv.solve(grey, denoiser, steps=30).summary["psnr"] > fpinv.solve(grey, denoiser, steps=0).summary["psnr"] + 2
    )


def test_a_deepinv_denoiser(grey):
    from deepinv.models import TVDenoiser

    denoised = fpinv.solve(grey, fpinv.Denoiser(TVDenoiser(n_it_max=30)), steps=30)
    assert denoised.summary["psnr"] > fpinv.solve(grey, Smooth, steps=0).summary["psnr"] + 3


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self: self.image[..., 1:], "must return shape"),
        (lambda self: 1 / 0, "raised ZeroDivisionError"),
        (lambda self: self.image * torch.nan, "diverged"),
        (lambda self: self.image * 1j, "complex"),
    ],
)
def test_a_broken_prior_is_named(grey, forward, message):
    with pytest.raises(fpinv.InputError, match=message):
        fpinv.solve(grey, type("Broken", (Smooth,), {"forward": forward}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "glo"}, "unknown prior"),
        ({"prior": "epry"}, "is a method"),
        ({"prior": "tv", "method": "iera"}, "not both"),
        ({"prior": "dcgan"}, "makes only"),
        ({"prior": "supervised"}, "for LED-array"),
        ({"prior": "tv", "settings": {"wieght": 1}}, "no setting"),
        ({"prior": "tv", "settings": {"steps": "many"}}, "must be like"),
        ({"prior": "tv", "weights": "some"}, "takes no weights"),
        ({"steps": -1}, "between"),
        ({"strength": float("nan")}, "between"),
        ({"device": "cuda:99"}, "no such GPU"),
    ],
)
def test_bad_options_are_refused(grey, options, message):
    with pytest.raises(fpinv.InputError, match=message):
        fpinv.solve(grey, **options)


@pytest.mark.parametrize("stop", [lambda: True, lambda: signal.raise_signal(signal.SIGINT)], ids=["callback", "ctrl-c"])
def test_an_interrupted_solve_keeps_its_best_image(grey, stop):
    result = fpinv.solve(grey, Smooth, callback=lambda progress: progress.step == 40 and stop())
    assert (result.stop_reason, result.summary["steps"]) == ("interrupted", 40)
    assert result.summary["psnr"] > fpinv.solve(grey, Smooth, steps=0).summary["psnr"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_start_and_a_noise_level_can_be_given(grey):
    assert np.allclose(fpinv.solve(grey, "tv", steps=0, init=grey.truth).amplitude, grey.truth, atol=1e-5)
    assert fpinv.solve(grey, "tv", noise_level=0.5).summary["psnr"] < fpinv.solve(grey, "tv").summary["psnr"] - 3


def test_prediction_fills_in_what_was_not_measured(face):
    result = fpinv.solve(face, "tv")
    whole, predicted = fpinv.simulate(face.truth, "faces").frames, result.predict()
    assert np.linalg.norm(predicted - whole) < 0.01 * np.linalg.norm(whole)
    kept = ~np.isnan(face.frames)
    expected = np.linalg.norm((predicted - whole)[kept]) / np.linalg.norm(whole[kept])
    assert result.summary["residual"] == pytest.approx(expected, rel=0.01)
