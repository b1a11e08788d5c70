"""What a lab's microscope has and an ideal one lacks, simulated by code that shares nothing with the solver."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage

import fpinv
from benchmarks import literal
from fpinv.devices import CPU
from fpinv.instruments.microscope.calibration import field_map
from fpinv.instruments.microscope.calibration.brightfield import Alignment
from fpinv.instruments.microscope.calibration.probes import by_fit
from fpinv.instruments.microscope.cleaning import Cleaner
from fpinv.instruments.microscope.estimator.estimate import Estimate
from fpinv.instruments.microscope.estimator.flaws import LIGHT
from fpinv.instruments.microscope.estimator.schedule import Schedule
from fpinv.instruments.microscope.levelling import surface_of, thumbnail
from fpinv.physics.leds import MicroscopeModel
from fpinv.solvers.driver import Monitor

STATED = literal.Microscope(grid=5, upsample=3)
TRUE = replace(STATED, offset_mm=(0.7, -0.5), rotation_deg=1.5, defocus_um=120, whole_bins=False)
SIDE = 96  # of the simulated frames, whose middle half the camera sees


def middle(image):
    rows, columns = (slice(length // 4, -length // 4) for length in image.shape[-2:])
    return image[..., rows, columns]


def counts(intensities, photons=10_000):
    return literal.counts(intensities, photons, np.random.default_rng(0), 1, 100, 2)


def capture_of(field, microscope=TRUE, stated=STATED, photons=10_000):
    return fpinv.load(counts(middle(microscope.frames(field)), photons), stated.setup())


def error(result, field):
    return literal.field_error(result.field, middle(field), border=6)


def solve(capture, **options):
    return fpinv.solve(capture, "tv", upsample=3, **options)


def cell_phase(height, shift=0):
    """A smooth cell and two small ones, on bare glass."""
    y, x = np.indices((3 * SIDE,) * 2) - 1.5 * SIDE
    domes = [
        size * np.exp(-((((y - row) ** 2 + (x - column - shift) ** 2) / radius**2) ** 1.5))
        for size, row, column, radius in ((1, 5, 0, 26), (0.2, -45, 40, 7), (0.2, 45, -45, 8))
    ]
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=y.shape), 1.5)
    return sum(domes) * (height + 1.5 * np.roll(grain, shift, 1))


def curved(field, radius_mm):
    places = (np.arange(len(field)) - len(field) / 2) * STATED.pixel_um / 3
    return field * np.exp(1j * np.pi * (places[:, None] ** 2 + places**2) / (530 * radius_mm))


@pytest.fixture(scope="module")
def stain(pictures):
    density = abs(literal.peer_field(np.block([pictures[:2], pictures[1:]]), pictures[0], 3 * SIDE))
    return np.exp((1 - density) * (1.2j - 1))


@pytest.fixture(scope="module")
def morning(stain):
    return fpinv.calibrate(capture_of(stain))


@pytest.mark.parametrize(("height", "depths_of_field"), [(6, 0.5), (10, 0.5), (3, 4)])
def test_a_cell_has_its_true_height_on_glass_at_zero(height, depths_of_field):
    phase, microscope = cell_phase(height), replace(TRUE, defocus_um=175 * depths_of_field)
    result, phase = solve(capture_of(curved(np.exp(1j * phase), 200), microscope)), middle(phase)
    assert result.verdict == "good"
    assert result.phase[phase > 0.7 * height].mean() == pytest.approx(phase[phase > 0.7 * height].mean(), rel=0.12)
    assert np.percentile(abs(result.phase[phase < 0.01]), 95) < 0.2


@pytest.mark.parametrize(("side", "radius"), [(96, 0.5), (256, 0.4), (256, 0.7), (1024, 0.6)])
def test_levelling_takes_out_the_light_s_swell_and_leaves_a_large_cell(side, radius):
    y, x = np.meshgrid(*[np.linspace(-1, 1, 96)] * 2, indexing="ij")
    cell = 5 * (1 - (x**2 + y**2) / radius**2).clip(0) ** 2
    light = 0.4 * x + 0.5 * (x**2 + y**2) + 0.3 * x * y**2 + np.random.default_rng(0).normal(0, 0.01, x.shape)
    planes = torch.tensor(np.stack([1 + 0 * x, cell + light]))
    model = MicroscopeModel.of(fpinv.Setup.of(STATED.setup()), CPU)
    levelled = planes[1] - surface_of(thumbnail(planes), model, (side, side), 200).phase((96, 96))
    assert abs(levelled.numpy() - cell).max() < 0.15


def test_levelling_finds_the_glass_between_dense_stains():
    y, x = np.meshgrid(*[np.linspace(-1, 1, 192)] * 2, indexing="ij")
    cells = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 3) > -0.03
    planes = torch.tensor(np.stack([1 - 0.35 * cells, 0.4 * cells + 0.3 * (x**2 + y**2)]))
    model = MicroscopeModel.of(fpinv.Setup.of(STATED.setup()), CPU)
    levelled = planes[1] - surface_of(thumbnail(planes), model, (96, 96), None).phase((192, 192))
    assert abs(levelled.numpy()[~cells]).max() < 0.08


def test_light_that_would_converge_turns_the_phase_s_sign():
    near, phase = {"height_mm": 60, "pitch_mm": 1.8}, cell_phase(2)
    field = curved(np.exp(1j * phase), 60).conj()
    result = solve(capture_of(field, replace(STATED, **near, whole_bins=False), replace(STATED, **near)))
    assert "sign was turned" in result.notes[0]
    assert result.summary["calibration"]["wavefront_radius_mm"] == pytest.approx(60, rel=0.3)
    assert np.corrcoef(result.phase.ravel(), middle(phase).ravel())[0, 1] > 0.95


@pytest.mark.parametrize(("scatter", "turned"), [(0.05, True), (3, False)])
def test_only_probes_that_agree_turn_the_phase_s_sign(stain, monkeypatch, scatter, turned):
    def probe(self, cleaner, region, _):
        """As if the light converged from twice as near as the LEDs are; the corners' errors are a shear."""
        x, y = (1e-5 + self.microscope.curvature) * self.places([region])[0]
        pose = torch.stack([x + scatter * y, y + scatter * x, 0 * x, 0 * x])[None]
        return Alignment("as given", {"pose": pose, "defocus": torch.zeros(1), "phase": 0 * self.microscope.phase}, 1)

    monkeypatch.setattr(field_map, "PROBE_PX", 16)
    monkeypatch.setattr(field_map.FieldMap, "_probed", probe)
    assert ("sign was turned" in str(solve(capture_of(stain), steps=2).notes)) == turned


def test_frames_that_alias(stain):
    fine = replace(TRUE, upsample=1, pixel_um=TRUE.pixel_um / 3).frames(stain)
    binned = middle(np.roll(fine, (2, 2), (1, 2)).reshape(25, SIDE // 2, 6, SIDE // 2, 6).mean((2, 4)))
    capture = fpinv.load(counts(binned), replace(STATED, pixel_um=2 * STATED.pixel_um).setup())
    result = fpinv.solve(capture, "tv", upsample=6)
    assert result.corrected_setup.optics.pixel_fill == pytest.approx(1, abs=0.25)  # apodisation blurs alike
    assert error(result, stain) < 0.1


@pytest.mark.parametrize(("factor", "photons"), [(10, 3000), pytest.param(0.2, 40_000, marks=pytest.mark.slow)])
def test_exposures_that_are_not_stated(stain, factor, photons):
    times = np.where(np.hypot(*STATED.sines().T) < 0.061, 1, factor)[:, None, None]
    result = solve(fpinv.load(counts(middle(TRUE.frames(stain)) * times, photons), STATED.setup()))
    found = np.array(result.corrected_setup.frames.exposures_ms)
    assert found[0] / found[12] == pytest.approx(factor, rel=0.3)
    assert result.setup.frames.gamma == 1
    assert error(result, stain) < 0.09


@pytest.mark.parametrize(
    ("values", "gamma"), [("amplitude", 1.45), pytest.param("intensity", 0.7, marks=pytest.mark.slow)]
)
def test_a_camera_s_gamma_is_found(stain, values, gamma):
    light = literal.counts(middle(TRUE.frames(stain)), 20_000, np.random.default_rng(0), 1, 0, 0).astype(np.float32)
    frames = light ** (gamma / 2 if values == "amplitude" else gamma)
    result = solve(fpinv.load(frames, STATED.setup() | {"frames": {"values": values}}))
    assert result.setup.frames.gamma == pytest.approx(gamma, rel=0.08)
    assert error(result, stain) < 0.09
    assert np.linalg.norm(result.predict() - frames) < 0.04 * np.linalg.norm(frames)


def test_a_stated_dark_level_under_amplitudes_is_predicted_as_stored(stain, morning):
    frames = 100 * np.sqrt(middle(TRUE.frames(stain))) + 20
    setup = STATED.setup() | {"frames": {"values": "amplitude", "dark_counts": 20}}
    result = solve(fpinv.load(frames, setup), calibration=morning, steps=2)
    assert result.predict().mean((1, 2)) == pytest.approx(frames.mean((1, 2)), rel=0.08)


def test_new_frames_come_in_under_the_light_s_latest_curvature(stain):
    """A stale one would put a wrapped bowl into the specimen's phase."""
    capture, monitor = capture_of(stain, STATED), Monitor()
    first = Estimate.first(Cleaner.of(capture).scene([None], CPU), MicroscopeModel.of(capture.setup, CPU), 16)
    bent = first.refine(1, 6, LIGHT, monitor).changed(curvature=torch.tensor([2e-5]))
    widened = bent.extend_spectrum(2, monitor)
    assert widened.specimen.shape > bent.specimen.shape
    before, after = (thumbnail(each.seen()[0])[1] for each in (bent, widened))
    assert (after - before).abs().mean() < 0.05


def test_point_like_pixels_are_found_to_be(morning):
    assert morning.setup.optics.pixel_fill < 0.35


def test_frames_that_join_along_one_axis_only_are_not_periodic(stain):
    frames = STATED.frames(stain)
    for part, periodic in ((frames, True), (frames[:, :64], False), (frames[:, :, :64], False)):
        assert Cleaner.of(fpinv.load(counts(part), STATED.setup())).scene([None], CPU).periodic == periodic


@pytest.fixture(scope="module")
def starved(pictures):
    """A smooth field, in the unit of its counts, and a capture whose outer frames caught hardly a photon."""
    field = 15 * literal.peer_field(*(ndimage.gaussian_filter(each, 1) for each in pictures[:2]), 512)
    frames = literal.counts(literal.Microscope().frames(field), 1, np.random.default_rng(0))
    return field, fpinv.load(frames, literal.THESIS)


def test_frames_with_hardly_a_photon_do_not_hide_a_period(starved):
    assert Cleaner.of(starved[1]).scene([None], CPU).periodic


def test_frames_with_hardly_a_photon_do_not_fail_a_good_result(starved):
    field, capture = starved
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=field.shape), 0.5)
    result = fpinv.solve(capture, "none", init=field + 1.5 * grain, steps=0, calibrate=False, upsample=4)
    assert result.summary["check"]["unexplained"] < 0.05


def test_a_stain_under_one_bright_led_is_not_taken_for_clear(stain):
    wide = {"pitch_mm": 12}
    result = solve(capture_of(stain, replace(TRUE, **wide), replace(STATED, **wide)))
    found = result.summary["calibration"]
    assert (found["orientation"], found["defocus_um"]) == ("as given", pytest.approx(120, abs=20))


def test_an_aperture_that_is_far_smaller_than_stated(stain):
    result = solve(capture_of(stain, replace(TRUE, na=0.04)))
    assert result.summary["calibration"]["na"] == pytest.approx(0.04, rel=0.05)


@pytest.mark.slow
def test_intensities_that_were_called_amplitudes_are_mended(stain):
    capture = capture_of(stain)
    result = solve(replace(capture, setup=capture.setup.changed(frames={"values": "amplitude"})))
    assert 'values = "intensity"' in result.notes[0]
    assert error(result, stain) < 0.08


def test_a_dark_level_under_a_bright_field_alone():
    phase, small = cell_phase(3), {"grid": 3, "pitch_mm": 6.5}
    fine = replace(TRUE, **small, upsample=1, pixel_um=TRUE.pixel_um / 3).frames(np.exp(1j * phase))
    light = np.random.default_rng(0).poisson(20_000 * middle(ndimage.uniform_filter(fine, (1, 3, 3))[:, ::3, ::3]))
    setup, cell = replace(STATED, **small).setup(), middle(phase) > 1
    clean, result = (solve(fpinv.load((light / 50 + dark).round().astype(np.uint16), setup)) for dark in (0, 100))
    assert abs(clean.fits[0].background[:, 0].mean()) < 10
    assert 60 < result.fits[0].background[:, 0].mean() < 110
    assert result.phase[cell].mean() == pytest.approx(clean.phase[cell].mean(), rel=0.03)
    assert result.phase[cell].mean() == pytest.approx(middle(phase)[cell].mean(), rel=0.1)
    assert result.amplitude[cell].mean() == pytest.approx(result.amplitude[~cell].mean(), rel=0.03)


@pytest.mark.slow
def test_half_discs_that_are_stated_by_their_shape():
    phase, dense = cell_phase(3), replace(STATED, grid=12, pitch_mm=1.9, defocus_um=40, whole_bins=False)
    sines, frames = dense.sines() @ [1, 1j], middle(dense.frames(np.exp(1j * phase)))
    turns = (0, 180, 90, 270)
    halves = [frames[(abs(sines) < 0.055) & ((sines / 1j ** (turn / 90)).real > 0)].mean(0) for turn in turns]
    sources = [{"outer_sine": 0.055, "span_deg": 180, "towards_deg": turn} for turn in turns]
    result = solve(fpinv.load(counts(np.array(halves)), STATED.setup() | {"leds": {"sources": sources}}), steps=8)
    cell = middle(phase) > 1
    assert result.phase[cell].mean() == pytest.approx(middle(phase)[cell].mean(), rel=0.2)
    assert np.corrcoef(result.phase.ravel(), middle(phase).ravel())[0, 1] > 0.97


def test_half_discs_far_out_of_focus_are_doubted(stain):
    sines, frames = STATED.sines(), middle(replace(STATED, defocus_um=190, whole_bins=False).frames(stain))
    bright = np.hypot(*sines.T) < 0.055
    patterns = [np.flatnonzero(bright & (sines @ way >= 0)).tolist() for way in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    setup = fpinv.Setup.of(STATED.setup()).changed(leds={"patterns": patterns})
    result = solve(fpinv.load(counts(np.array([frames[each].mean(0) for each in patterns])), setup))
    assert result.summary["calibration"]["defocus_um"] == pytest.approx(190, rel=0.12)
    assert result.verdict == "doubtful"
    assert "refocus" in result.notes[0]


def patterned(field, microscope):
    """Eight frames for 25, in which the LEDs are driven unequally."""
    sines, random = STATED.sines(), np.random.default_rng(0)
    bright = np.hypot(*sines.T) < 0.055
    patterns = [np.flatnonzero(bright & (sines @ way >= 0)) for way in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    patterns += list(random.permutation(np.flatnonzero(~bright)).reshape(4, 4))
    levels, frames = [random.uniform(0.5, 1, len(each)) for each in patterns], middle(microscope.frames(field))
    sums = np.array([np.tensordot(level, frames[each], 1) for each, level in zip(patterns, levels, strict=True)])
    leds = {"patterns": [each.tolist() for each in patterns], "pattern_brightness": [list(each) for each in levels]}
    return fpinv.load(counts(sums, 5000), fpinv.Setup.of(STATED.setup()).changed(leds=leds))


@torch.no_grad()
@pytest.mark.parametrize("corner", [100, np.nan], ids=["black corner", "unmeasured corner"])
def test_short_fits_of_patterns_measure_the_light_s_curvature(monkeypatch, corner):
    beads = ndimage.gaussian_filter(np.random.default_rng(0).random((864, 864)) > 0.998, 2, output=float)
    capture = patterned(curved(np.exp(20j * beads), 100), replace(STATED, whole_bins=False))
    frames = capture.frames.astype(np.float32)
    frames[:, :56, :56] = corner
    cleaner = Cleaner.of(replace(capture, frames=frames))
    flat = field_map.FieldMap(MicroscopeModel.of(capture.setup, CPU), capture.size)
    monkeypatch.setattr(field_map, "PROBE_PX", 56)
    found = flat.refined(cleaner, cleaner.patch(56), partial(by_fit, light={}, schedule=Schedule(), monitor=Monitor()))
    assert float(found.microscope.curvature) == pytest.approx(1e-5, rel=0.2)


def test_patterns_calibrate_themselves_or_take_a_full_capture_s_calibration(stain, morning):
    capture = patterned(stain.T, TRUE)
    alone, told = solve(capture), solve(capture, calibration=morning)
    assert alone.summary["calibration"]["defocus_um"] == pytest.approx(120, abs=25)
    assert max(error(alone, stain.T), error(told, stain.T)) < 0.1


@pytest.mark.parametrize("method", ["gs", "epry"])
def test_the_baselines_converge_on_patterns(stain, method):
    result = fpinv.solve(patterned(stain, STATED), method=method, upsample=3)
    assert result.losses[-1] < result.losses[0] / 2
    assert error(result, stain) < 0.2


def test_a_calibration_is_reused_at_another_focus(stain, morning, tmp_path):
    capture = capture_of(stain.T, replace(TRUE, defocus_um=120 - 350))
    reused = solve(capture, calibration=morning.save(tmp_path))
    assert (reused.notes, reused.corrected_setup.optics.defocus_um) == ((), pytest.approx(-230, abs=10))
    assert error(reused, stain.T) < 1.1 * error(solve(capture), stain.T)
    by_setup = solve(replace(capture, setup=morning.setup), calibrate=False)
    assert literal.field_error(by_setup.field, reused.field) < 0.01


def test_a_microscope_that_has_moved_is_calibrated_anew(stain, morning):
    result = solve(capture_of(stain, replace(TRUE, offset_mm=(-0.9, 0.9))), calibration=morning)
    assert "has moved" in result.notes[0]
    assert error(result, stain) < 0.08


def test_another_microscope_s_calibration_is_refused(stain, morning):
    with pytest.raises(fpinv.InputError, match="the calibration is for wavelength_nm = 530"):
        solve(capture_of(stain, stated=replace(STATED, wavelength_um=0.63)), calibration=morning)


def test_a_blank_slide_takes_out_the_light_s_own_amplitude(stain):
    light = 1 + 0.25 * np.sin(np.indices(stain.shape)[1] * 4 * np.pi / len(stain)) + 0j
    capture = capture_of(stain * light)
    result = solve(capture, calibration=fpinv.calibrate(capture, capture_of(light)))
    assert error(result, stain) < 0.1 < error(result, stain * light)


def test_each_time_starts_from_the_last():
    phases = [cell_phase(3, shift) for shift in (0, 3, 6)]
    captures, steps = [capture_of(np.exp(1j * phase)) for phase in phases], []
    series = fpinv.load_series(np.stack([each.frames for each in captures]), STATED.setup())
    taken = [(len(steps), each) for each in fpinv.solve_series(series, "tv", upsample=3, callback=steps.append)]
    assert taken[2][0] - taken[1][0] < taken[0][0] / 2
    last, field = taken[2][1], np.exp(1j * phases[2])
    assert error(last, field) < 1.2 * error(solve(captures[2]), field)
    glass = middle(sum(phases)) < 0.01
    assert abs(last.phase - taken[0][1].phase)[glass].mean() < 0.03


def test_error_bars_are_of_the_error_s_size_and_grow_as_the_light_fades(stain, morning):
    sizes = []
    for photons in (3000, 60):
        result = solve(capture_of(stain, photons=photons), calibration=morning, uncertainty=True)
        found, truth = literal.align(result.field, middle(stain), 6)
        sizes.append(result.amplitude_deviation.mean() / result.amplitude.mean())
        assert 0.5 < sizes[-1] * abs(truth).mean() / (abs(found) - abs(truth)).std() < 2
        assert 0.5 < result.phase_deviation.mean() / np.angle(found / truth).std() < 2
    assert sizes[1] > 1.3 * sizes[0]


def test_a_camera_array_s_error_bars(grey):
    result = fpinv.solve(grey, "tv", uncertainty=True)
    assert 0.5 < result.amplitude_deviation.mean() / (result.field - grey.truth).std() < 2


def test_colours_are_unmixed_registered_and_each_keep_their_focus(stain):
    lengths, mixing = (0.63, 0.53, 0.47), [[1, 0.2, 0.02], [0.25, 1, 0.3], [0.02, 0.3, 1]]
    fields, focus = [np.roll(stain, shift, 1) for shift in (2, 0, -2)], (200, 120, 0)
    parts = zip(lengths, focus, fields, strict=True)
    frames = np.stack(
        [middle(replace(TRUE, wavelength_um=um, defocus_um=z).frames(field)) for um, z, field in parts], 3
    )
    setup = fpinv.Setup.of(STATED.setup()).changed(
        optics={"wavelength_nm": [630, 530, 470]}, frames={"crosstalk": mixing}
    )
    result = solve(fpinv.load(counts(frames @ np.transpose(mixing)), setup), steps=8)
    assert [each.optics.defocus_um for each in result.corrected_setup.by_wavelength()] == pytest.approx(focus, abs=20)
    assert np.corrcoef(result.amplitude[8:-8, 8:-8].reshape(-1, 3).T).min() > 0.95


def test_simulate_makes_frames_as_a_lab_gets_them(stain):
    capture = fpinv.simulate(middle(stain), STATED.setup(), upsample=3, lab=True)
    assert (capture.in_counts, capture.setup.frames.periodic) == (True, False)
    stated, calibrated = (error(solve(capture, calibrate=each), stain) for each in (False, True))
    assert calibrated < 0.09 < stated


def test_the_loss_reaches_the_calibration(stain):
    stages, seen = [], set()

    def loss(predicted, measured):
        seen.update(stages[-1:])
        return torch.square(predicted - measured) / 2

    solve(capture_of(stain), steps=1, loss=loss, callback=lambda progress: stages.append(progress.stage))
    assert "calibrating" in seen


def test_chrome_bars_out_of_focus_are_not_taken_for_a_clear_specimen():
    random, bars = np.random.default_rng(0), np.zeros((512, 512))
    for top, left in [(160, 170), (240, 290), (310, 180), (170, 300)]:
        bars[top : top + 40, left : left + 40] = np.arange(40) % 16 < 8
    field, microscope = 1 - 0.9 * ndimage.gaussian_filter(bars, 0.6), literal.Microscope(7, defocus_um=-450)
    frames = literal.counts(middle(replace(microscope, whole_bins=False).frames(field)), 5000, random)
    capture = fpinv.load(np.where(random.random(frames.shape) > 0.1, np.nan, frames), microscope.setup())
    assert error(fpinv.solve(capture, "tv", upsample=4), field) < 0.1
