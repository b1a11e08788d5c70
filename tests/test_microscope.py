"""LED arrays as labs have them, simulated by code that shares nothing with the solver, and real ones."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from conftest import microscope_setup

import fpinv
from benchmarks import literal
from benchmarks.captures import glass_span, leave_out
from benchmarks.summed import ring_correlations, summed
from fpinv.io.images import read_image

SMALL = literal.Microscope(grid=7, upsample=3)


def error(result, truth):
    return literal.field_error(result.field, truth, border=6)


def amplitude_psnr(result, truth):
    return literal.amplitude_psnr(result.field, truth, border=6)


@pytest.fixture(scope="module")
def clean(slide):
    return fpinv.solve(slide)


@pytest.fixture(scope="module")
def lab(pictures):
    """A misplaced, defocused panel of uneven LEDs, a specimen wider than the frames, and a noisy camera."""
    mosaic = [np.block([[a, b], [b, a]]) for a, b in (pictures[:2], pictures[1:])]
    frames, truth = literal.flawed(*mosaic, seed=0, side=96, grid=7)
    return fpinv.load(frames, microscope_setup()), truth


@pytest.fixture(scope="module")
def mended(lab):
    return fpinv.solve(lab[0], upsample=4)


def test_a_capture_that_is_right_is_left_alone(slide, clean):
    assert clean.summary["calibration"] is None
    assert clean.field.shape == (96, 96)
    assert np.linalg.norm(
        clean.field - slide.truth * np.exp(-1j * np.angle(slide.truth.mean()))
    ) < 0.11 * np.linalg.norm(slide.truth)
    assert np.linalg.norm(clean.predict() - slide.frames) < 0.005 * np.linalg.norm(slide.frames)


@pytest.mark.parametrize("photons", [100, 5000])
def test_noise_alone_starts_no_calibration(slide, photons):
    frames, stages = literal.counts(slide.frames, photons, np.random.default_rng(0)), set()
    fpinv.solve(replace(slide, frames=frames), callback=lambda progress: stages.add(progress.stage))
    assert stages == {"starting", "solving", "refining"}


def test_a_slight_offset_in_a_periodic_simulation_is_mended(pictures):
    field = literal.peer_field(pictures[0], pictures[1], 192)
    frames = replace(SMALL, offset_mm=(0.2, 0.1), whole_bins=False).frames(field)
    result = fpinv.solve(fpinv.load(literal.counts(frames, 3000, np.random.default_rng(0)), microscope_setup()))
    assert result.summary["calibration"]["offset_mm"] == pytest.approx([0.2, 0.1], abs=0.08)
    assert error(result, field) < 0.1


def test_calibration_finds_the_flaws(lab, mended):
    found = mended.summary["calibration"]
    assert found["offset_mm"] == pytest.approx([1.2, 0.8], abs=0.12)
    assert found["rotation_deg"] == pytest.approx(2.5, abs=0.3)
    assert found["height_mm"] == pytest.approx(206, abs=2)
    assert found["defocus_um"] == pytest.approx(150, abs=6)
    assert mended.corrected_setup.optics.aberration_rad[2] == pytest.approx(0.8 / 6**0.5, abs=0.03)
    assert mended.summary["cleaning"]["dark_level"] == pytest.approx(105, abs=5)
    assert error(mended, lab[1]) < 0.11 < 0.3 < error(fpinv.solve(lab[0], upsample=4, calibrate=False), lab[1])


@pytest.mark.parametrize("specimen", ["thick cells", "a faint phase"])
def test_the_specimen_does_not_mislead_the_calibration(pictures, specimen):
    random = np.random.default_rng(3)
    faint = np.exp(0.2j * np.block([pictures[:2], pictures[1:]]))
    field = literal.cells(512, 3, random) if specimen == "thick cells" else faint
    microscope = literal.Microscope(grid=7, offset_mm=(0.8, -0.5), rotation_deg=1.5, defocus_um=40, whole_bins=False)
    intensities = microscope.frames(field)[:, 16:112, 16:112] * random.normal(1, 0.1, (49, 1, 1))
    result = fpinv.solve(
        fpinv.load(literal.counts(intensities, 3000, random, 5, 100, 2), microscope_setup()), upsample=4
    )
    assert result.summary["calibration"]["height_mm"] == pytest.approx(200, abs=6)
    assert result.summary["calibration"]["offset_mm"] == pytest.approx([0.8, -0.5], abs=0.15)
    assert error(result, field[64:448, 64:448]) < 0.13


@pytest.mark.parametrize("middle", [1, pytest.param(0.01, marks=pytest.mark.slow)], ids=["bare glass", "opaque"])
def test_a_specimen_that_is_not_in_the_middle_is_found(pictures, middle):
    field = np.full((256, 768), middle, complex)
    field[:, :256] = literal.peer_field(pictures[0], pictures[1], 256)
    microscope = literal.Microscope(5, 5, upsample=2, offset_mm=(0.9, -0.6), defocus_um=120, whole_bins=False)
    frames = literal.counts(microscope.frames(field)[:, 8:-8, 8:-8], 5000, np.random.default_rng(0), 3, 100, 2)
    capture = fpinv.load(frames, microscope.setup())
    summary = fpinv.solve(capture, steps=3).summary
    assert summary["calibration"]["defocus_um"] == pytest.approx(120, abs=10)
    assert summary["cleaning"]["dead_frames"] == []
    assert not fpinv.inspect(capture).mistakes


def test_borders_do_not_ring(lab, mended):
    found, truth = literal.align(mended.field, lab[1], border=0)
    errors = abs(abs(found) - abs(truth))
    assert np.r_[errors[:8], errors[-8:]].mean() < 2 * errors[40:-40].mean()


def test_the_corrected_setup_needs_no_calibration(lab, mended):
    again = fpinv.solve(fpinv.load(lab[0].frames, mended.corrected_setup), upsample=4, calibrate=False)
    assert error(again, lab[1]) < 1.25 * error(mended, lab[1])


@pytest.mark.parametrize(
    "turn",
    [lambda image: image[..., ::-1], pytest.param(lambda image: image.swapaxes(-1, -2), marks=pytest.mark.slow)],
    ids=["flipped", "transposed"],
)
def test_frames_that_lie_another_way(lab, mended, turn):
    result = fpinv.solve(replace(lab[0], frames=turn(lab[0].frames)), upsample=4)
    assert result.summary["calibration"]["orientation"] != "as given"
    assert error(result, turn(lab[1])) < 1.2 * error(mended, lab[1])


def test_a_dead_led_hot_pixels_and_saturation(lab, mended):
    frames = lab[0].frames.copy()
    frames[25] = np.random.default_rng(0).normal(103, 3, frames[25].shape)
    frames[:, [10, 50, 70], [60, 20, 80]] += 3000
    frames = np.minimum(frames, np.percentile(frames[24], 98).astype(frames.dtype))
    result = fpinv.solve(replace(lab[0], frames=frames), upsample=4)
    assert result.summary["cleaning"]["dead_frames"] == [25]
    assert result.summary["cleaning"]["saturation"] == frames.max()
    assert error(result, lab[1]) < 1.3 * error(mended, lab[1])


@pytest.mark.slow
def test_defocus_far_past_where_epry_gives_up(pictures):
    field = literal.peer_field(pictures[0], pictures[1], 288)
    capture = fpinv.load(replace(SMALL, defocus_um=700).frames(field), microscope_setup())
    result = fpinv.solve(capture, steps=7)
    assert result.summary["calibration"]["defocus_um"] == pytest.approx(700, abs=10)
    assert error(result, field) < 0.1 < 0.25 < error(fpinv.solve(capture, method="epry"), field)


@pytest.mark.slow
def test_epry_recovers_a_mild_aberration_that_gs_cannot(pictures):
    field = literal.peer_field(pictures[0], pictures[1], 192)
    capture = fpinv.load(replace(SMALL, astigmatism=0.8).frames(field), microscope_setup())
    gs, epry = (error(fpinv.solve(capture, method=method, steps=120), field) for method in ("gs", "epry"))
    assert epry < gs / 1.5
    result = fpinv.solve(capture, method="epry")
    assert result.amplitude.mean() == pytest.approx(abs(field).mean(), rel=0.03)
    assert np.angle(result.pupil[48, 85] / result.pupil[85, 48]) > 0.5
    expected = np.linalg.norm(np.sqrt(result.predict()) - np.sqrt(capture.frames)) / np.sqrt(capture.frames.sum())
    assert result.summary["residual"] == pytest.approx(expected, rel=0.05)


def test_gs_equals_the_literal_sequential_method(slide):
    expected = next(itertools.islice(SMALL.passes(slide.frames), 3, None))
    assert error(fpinv.solve(slide, method="gs", steps=4), expected) < 0.03


@pytest.mark.parametrize(
    ("prior", "gain"),
    [("auto", 3), ("denoiser", 3), ("supervised", 3), ("glow", 2), pytest.param("dip", 2, marks=pytest.mark.slow)],
)
def test_priors_beat_epry_with_few_photons(slide, prior, gain):
    capture = fpinv.load(literal.counts(slide.frames, 100, np.random.default_rng(0), 2, 100, 1), microscope_setup())
    result = fpinv.solve(capture, prior, steps={"dip": 60, "glow": 10, "denoiser": 6}.get(prior), calibrate=False)
    assert amplitude_psnr(result, slide.truth) > amplitude_psnr(fpinv.solve(capture, method="epry"), slide.truth) + gain


def test_the_generator_improves_on_the_passes_that_feed_it(pictures):
    field = (pictures[0] * np.exp(2j * np.pi * pictures[1]))[::2, ::2]
    capture = fpinv.load(literal.Microscope(grid=11).frames(field), microscope_setup(11), field)
    passes, alone, refined = (
        fpinv.solve(capture, upsample=4, **options).summary["amplitude_l1"]
        for options in ({"method": "gs", "steps": 3}, {"prior": "supervised", "steps": 0}, {"prior": "supervised"})
    )
    assert refined < alone < 0.75 * passes


def test_exposures_a_dark_frame_and_a_crop(slide, clean, tmp_path):
    random = np.random.default_rng(0)
    exposures = np.where(np.hypot(*SMALL.sines().T) < 0.055, 2, 30)
    dark = random.uniform(100, 400, (40, 45))
    frames = np.pad(slide.frames * 1e4 * exposures[:, None, None], [(0, 0), (3, 5), (6, 7)]) + dark
    np.save(tmp_path / "dark.npy", dark)
    how = {
        "values": "intensity",
        "exposures_ms": exposures.tolist(),
        "dark_file": str(tmp_path / "dark.npy"),
        "crop_px": [3, 6, 32, 32],
    }
    assert error(fpinv.solve(fpinv.load(frames, microscope_setup() | {"frames": how})), clean.field) < 0.01


def test_frames_that_are_left_out_are_predicted(slide):
    frames = slide.frames.copy()
    frames[[17, 26]] = np.nan
    by_nan = fpinv.solve(replace(slide, frames=frames))
    by_setup = fpinv.solve(replace(slide, setup=slide.setup.changed(frames={"skip": [17, 26]})))
    assert np.allclose(by_nan.field, by_setup.field, atol=1e-3)
    assert all(
        np.corrcoef(by_nan.predict()[index].ravel(), slide.frames[index].ravel())[0, 1] > 0.99 for index in (17, 26)
    )


def test_only_the_inner_leds(slide):
    result = fpinv.solve(replace(slide, setup=slide.setup.changed(leds={"max_sine": 0.07})), upsample=3)
    assert np.isfinite(result.frame_residuals).sum() == 21


def test_subsampled_pixels(slide, clean):
    frames = np.where(np.random.default_rng(0).random(slide.frames.shape) < 0.4, slide.frames, np.nan)
    assert (
        amplitude_psnr(fpinv.solve(replace(slide, frames=frames)), slide.truth) > amplitude_psnr(clean, slide.truth) - 2
    )


def test_several_leds_in_a_frame(slide, clean):
    order = np.argsort(np.hypot(*SMALL.sines().T), kind="stable")
    patterns = order[:9, None].tolist() + np.random.default_rng(0).permutation(order[9:]).reshape(-1, 2).tolist()
    frames = np.array([slide.frames[pattern].sum(0) for pattern in patterns])
    result = fpinv.solve(fpinv.load(frames, microscope_setup(patterns=patterns)))
    assert amplitude_psnr(result, slide.truth) > amplitude_psnr(clean, slide.truth) - 1.5


@pytest.mark.parametrize("layout", ["rgb", "in turn", "bayer"])
def test_colour(pictures, layout):
    lengths = [630, 530, 470]
    fields = [literal.peer_field(picture, pictures[0] / 2, 120) for picture in pictures]
    frames = np.stack(
        [replace(SMALL, wavelength_um=nm / 1e3).frames(field) for nm, field in zip(lengths, fields, strict=True)], 3
    )
    setup = fpinv.Setup.of(microscope_setup()).changed(optics={"wavelength_nm": lengths})
    if layout == "bayer":
        colour = np.tile([[0, 1], [1, 2]], (20, 20))
        frames, setup = (
            np.take_along_axis(frames, colour[None, ..., None], 3)[..., 0],
            setup.changed(frames={"bayer": "RGGB"}),
        )
    elif layout == "in turn":
        frames = np.concatenate(np.moveaxis(frames, 3, 0))
    result = fpinv.solve(fpinv.load(frames, setup), upsample=3, calibrate=False)
    assert result.predict().shape == (49, 40, 40, 3)
    for channel, field in enumerate(fields):
        assert abs(result.amplitude[..., channel] - abs(field)).mean() < (0.06 if layout == "bayer" else 0.03)


def test_a_batch_gives_what_each_gives_alone(slide, clean):
    other = replace(slide, frames=3 * SMALL.frames(slide.truth.T.conj()))
    assert np.array_equal(fpinv.solve([other, slide])[1].field, clean.field)


def test_refocusing_finds_a_plane_that_was_out_of_focus(clean):
    frequencies = np.fft.fftfreq(96, clean.pixel_um)
    lag = np.sqrt(0.53**-2 - frequencies**2 - frequencies[:, None] ** 2) - 1 / 0.53
    blurred = replace(clean, stored_field=np.fft.ifft2(np.fft.fft2(clean.field) * np.exp(2j * np.pi * 40 * lag)))
    errors = [abs(plane - clean.field)[16:-16, 16:-16].mean() for plane in blurred.refocus([-40, 0, 40])]
    assert errors[0] < errors[1] / 10


def test_unwrapping(clean):
    dome = 14 * np.exp(-((np.indices((96, 96)) - 48) ** 2).sum(0) / 500)
    assert np.allclose(replace(clean, stored_field=np.exp(1j * dome), maps={}).unwrapped_phase(), dome, atol=1e-4)


def test_resolution_falls_with_the_light(pictures):
    frames = SMALL.frames(literal.peer_field(pictures[0], pictures[1], 192))
    periods = []
    for photons in (30, 1e6):
        capture = fpinv.load(
            np.random.default_rng(0).poisson(frames * photons + 1).astype(np.float32), microscope_setup()
        )
        periods.append(fpinv.measure_resolution(capture, fpinv.solve(capture, calibrate=False))["resolution_um"])
    assert 0.53 / 0.182 <= periods[1] < 0.53 / 0.13
    assert periods[0] > 1.3 * periods[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optics": {"na": 0.2}}, "alias"),
        ({"leds": {"pitch_mm": 60}}, "do not overlap"),
        ({"leds": {"pitch_mm": 0.006}}, "one direction"),
        ({"optics": {"pixel_um": 0.1}}, "under two"),
        ({"frames": {"skip": list(range(48))}}, "one LED"),
    ],
)
def test_impossible_microscopes_are_refused(slide, change, message):
    with pytest.raises(fpinv.InputError, match=message):
        fpinv.solve(replace(slide, setup=slide.setup.changed(**change)))


@pytest.mark.parametrize("value", [0, np.nan, np.inf, -1, 7])
@pytest.mark.parametrize("name", ["slide", "grey"])
def test_frames_that_hold_nothing_are_refused(request, name, value):
    capture = request.getfixturevalue(name)
    with pytest.raises(fpinv.InputError, match=r"no positive|same value"):
        fpinv.solve(replace(capture, frames=np.full_like(capture.frames, value)))


def test_flat_frames_and_a_single_lit_one_are_refused(slide):
    with pytest.raises(fpinv.InputError, match="same value"):
        fpinv.solve(replace(slide, frames=0 * slide.frames + slide.frames[:, :1, :1]))
    with pytest.raises(fpinv.InputError, match="fewer than two"):
        fpinv.solve(replace(slide, frames=slide.frames * (np.arange(49) == 24)[:, None, None]))


@pytest.mark.parametrize(("prior", "settings"), [("none", {}), ("tv", {"tolerance": 1e-9})])
def test_free_pixels_do_not_go_on_to_fit_the_noise(slide, prior, settings):
    assert fpinv.solve(slide, prior, settings=settings).summary["steps"] <= 15


def test_a_quick_look_at_periodic_frames_builds_on_their_trial(pictures):
    field = literal.peer_field(pictures[0], pictures[1], 384)
    assert error(fpinv.solve(fpinv.load(SMALL.frames(field), microscope_setup()), steps=1), field) < 0.06


def test_an_interruption_keeps_what_calibration_had_found(lab):
    result = fpinv.solve(
        lab[0], upsample=4, callback=lambda progress: (progress.stage, progress.step) == ("calibrating", 15)
    )
    assert result.stop_reason == "interrupted"
    assert error(result, lab[1]) < 0.2


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_any_unit(slide, clean, scale):
    amplitude = fpinv.solve(replace(slide, frames=slide.frames * scale)).amplitude / scale**0.5
    assert np.linalg.norm(amplitude - clean.amplitude) < 0.02 * np.linalg.norm(clean.amplitude)


@pytest.mark.parametrize(
    ("name", "least"),
    [
        pytest.param("zuo_usaf", 0.833, marks=pytest.mark.slow),
        pytest.param("zheng_blood", 0.965, marks=pytest.mark.slow),
        pytest.param("elfpie_usaf", 0.795, marks=pytest.mark.slow),
        pytest.param("thu_ring", 0.275, marks=pytest.mark.slow),
        ("small_usaf", 0.56),
    ],
)
def test_real_captures_predict_frames_that_were_left_out(data, name, least):
    score, result = leave_out(fpinv.load(data / "captures" / name))
    assert score > least
    assert glass_span(result) < 0.4


@pytest.mark.slow
def test_a_real_capture_that_is_added_up_into_a_tenth_of_its_frames(data):
    capture = fpinv.load(data / "captures/zheng_blood")
    full = fpinv.solve(capture)
    for setup, least in ((capture.setup, (0.935, 0.81)), (full.setup, (0.97, 0.89))):  # as stored; without its gamma
        result = fpinv.solve(summed(replace(capture, setup=setup), 21), upsample=full.upsample)
        assert np.greater(ring_correlations(result, full), least).all()


@pytest.mark.slow
def test_direct_light_in_dark_patterns_does_not_throw_the_calibration(data):
    result = fpinv.solve(summed(fpinv.load(data / "captures/elfpie_usaf"), 21), steps=0)
    assert result.summary["check"]["unexplained"] < 0.2
    assert abs(result.summary["calibration"]["rotation_deg"]) < 2


@pytest.mark.slow
def test_a_real_capture_s_defocus_is_found(data):
    capture = fpinv.load(data / "captures/thu_ring")
    result = fpinv.solve(
        replace(capture, setup=capture.setup.changed(frames={"crop_px": [118, 118, 240, 240]})), steps=0
    )
    assert result.summary["calibration"]["defocus_um"] == pytest.approx(150, abs=12)


def test_a_truth_that_is_sampled_otherwise_is_still_scored(slide, clean):
    assert fpinv.solve(slide, upsample=4).summary["psnr"] == pytest.approx(clean.summary["psnr"], abs=0.5)


def test_a_dome_with_no_led_on_the_axis(pictures):
    rings = [
        radius * np.exp(2j * np.pi * np.arange(count) / count)
        for radius, count in ((0.052, 8), (0.085, 12), (0.12, 16))
    ]
    sines = np.concatenate(rings).view(float).reshape(-1, 2)
    dome = type("Dome", (literal.Microscope,), {"sines": lambda _: sines})(upsample=3, defocus_um=100, whole_bins=False)
    field = literal.peer_field(pictures[0], pictures[1], 384)
    capture = fpinv.load(dome.frames(field)[:, 32:96, 32:96], microscope_setup() | {"leds": {"sines": sines.tolist()}})
    result = fpinv.solve(capture, upsample=3)
    assert result.summary["calibration"]["defocus_um"] == pytest.approx(100, abs=15)
    assert error(result, field[96:288, 96:288]) < 0.15


def test_a_setup_that_does_not_fit_is_not_passed_off_as_a_result(slide):
    shuffled = slide.frames[np.random.default_rng(0).permutation(49)]
    assert "fits the frames poorly" in fpinv.solve(replace(slide, frames=shuffled), steps=2).summary["notes"][0]


@pytest.mark.parametrize(
    "kept", [0, pytest.param(1, marks=pytest.mark.slow)], ids=["four bright frames", "one bright frame"]
)
def test_calibration_with_every_other_led(pictures, kept):
    mosaic = [np.block([[a, b], [b, a]]) for a, b in (pictures[:2], pictures[1:])]
    frames, _ = literal.flawed(*mosaic, seed=1, grid=11)
    skip = [led for led in range(121) if led % 11 % 2 != kept or led // 11 % 2 != kept]
    found = fpinv.solve(
        fpinv.load(frames, fpinv.Setup.of(microscope_setup(11)).changed(frames={"skip": skip})), steps=0
    )
    assert found.summary["calibration"]["defocus_um"] == pytest.approx(-150, abs=20)
    assert found.summary["calibration"]["na"] == pytest.approx(0.055, rel=0.02)


@pytest.mark.parametrize("number", [3, pytest.param(13, marks=pytest.mark.slow)])
def test_a_strong_phase_is_not_taken_for_a_flawed_microscope(data, number):
    amplitude, phase = (read_image(data / f"images/photos/{each % 16:02}.png") for each in (number, number + 8))
    frames = literal.Microscope(grid=7).frames(amplitude * np.exp(2j * np.pi * phase))
    assert fpinv.solve(fpinv.load(frames, microscope_setup()), steps=0).summary["calibration"] is None
