"""Designed patterns, and the priors and the baseline that solve them."""

import json

import numpy as np
import pytest
import torch
from conftest import microscope_setup
from scipy.ndimage import gaussian_filter

import fpinv
from fpinv.io.setups import read_setup
from fpinv.networks.weights import shipped
from fpinv.training import learned

SETUP = microscope_setup(7)


def detail_error(result, truth):
    """Within the band that the LEDs cover."""
    lens, leds = result.setup.microscope
    sines = np.fft.fftfreq(len(truth), result.pixel_um / lens.wavelengths_um[0])
    band = (abs((sines + 1j * sines[:, None])[..., None] - leds.directions() @ [1, 1j]) < lens.na).any(2)
    fields = result.field, np.fft.ifft2(np.fft.fft2(truth) * band)
    found, wanted = (field / gaussian_filter(field, 4, mode="wrap") - 1 for field in fields)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def beads():
    """Eight frames, with bare glass in the lower third."""
    y, x = np.indices((96, 96))
    centres = [(12, 14, 9), (16, 46, 7), (14, 76, 10), (40, 28, 8), (46, 58, 11), (42, 85, 6)]
    phase = sum(np.sqrt((r**2 - (y - top) ** 2 - (x - left) ** 2).clip(0)) for top, left, r in centres) / 8
    return fpinv.simulate(np.exp(1j * phase), fpinv.design(SETUP, 8), photons=1000, upsample=3)


def solved(capture, prior="auto", **options):
    return fpinv.solve(capture, prior, calibrate=False, upsample=3, **options)


@pytest.fixture(scope="module")
def plain(beads):
    return solved(beads, "tv")


def test_the_default_beats_total_variation_and_leaves_bare_glass_bare(beads, plain):
    result = solved(beads)
    assert result.summary["prior"] == "specimen"
    assert detail_error(result, beads.truth) < 0.9 * detail_error(plain, beads.truth)
    assert result.phase[68:90].std() < 1.2 * plain.phase[68:90].std()


def test_a_network_that_the_frames_contradict_is_overruled(beads, plain, tmp_path):
    network = fpinv.network("specimen")
    network.last[-1].weight.mul_(-4)
    network.save(tmp_path / "wrong.safetensors")
    assert np.allclose(solved(beads, weights=tmp_path / "wrong.safetensors").field, plain.field, atol=1e-4)


def test_the_network_is_left_out_where_frames_are_many_and_large(beads, plain, monkeypatch):
    monkeypatch.setattr("fpinv.solvers.learned.CHEAP_SAMPLES", 1000)
    assert np.array_equal(solved(beads, settings={"most_frames": 7}).field, plain.field)


@pytest.mark.parametrize("prior", ["denoiser", "supervised"])
def test_a_prior_for_photographs_beats_its_start_on_patterns(pictures, prior):
    first, second = (picture[80:176, 80:176] for picture in pictures[:2])
    capture = fpinv.simulate(0.4 + 0.6 * first, fpinv.design(SETUP, 12), second / 6, photons=1000, upsample=3)
    result, start = solved(capture, prior, steps=15), solved(capture, prior, steps=0)
    assert detail_error(result, capture.truth) < detail_error(start, capture.truth)


def test_dpc_finds_a_weak_phase_and_absorption_in_their_units():
    phase, absorption = gaussian_filter(np.random.default_rng(0).normal(size=(2, 96, 96)), (0, 3, 3), mode="wrap")
    capture = fpinv.simulate(np.exp(1j * phase - absorption / 2), fpinv.design(SETUP, 4), upsample=3)
    result = fpinv.solve(capture, method="dpc", upsample=3, settings={"phase_weight": 1e-4})
    assert detail_error(result, capture.truth) < 0.3
    assert result.amplitude.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("frames", [3, 4, 5, 13, 48, 49])
def test_a_design_has_its_frames_and_lights_no_led_twice(frames):
    designed = fpinv.design(SETUP, frames=frames)
    lit = [led for pattern in designed.leds.patterns for led in pattern]
    assert designed.frame_count == frames
    assert len(set(lit)) == len(lit) and (frames < 13 or len(lit) == 49)
    bright, times = designed.bright_field(), np.array(designed.frames.exposures_ms)
    assert bright.sum() >= 3 and (bright.all() or times[~bright].max() > times[bright].max())


def test_a_design_leaves_dead_leds_dark():
    designed = fpinv.design(read_setup(SETUP).changed(frames={"skip": [3, 23]}), 13)
    assert {led for pattern in designed.leds.patterns for led in pattern} == set(range(49)) - {3, 23}
    assert not designed.unused().any()


def test_design_writes_what_a_controller_and_a_solve_need(run, tmp_path):
    asked = ("design", "--setup", "microscope", "-o", "light", "--frames")
    assert "3 or more" in run(*asked, 1, fails=True) and "225 LEDs" in run(*asked, 226, fails=True)
    assert not (tmp_path / "light").exists()
    assert "Expect periods" in run(*asked, 5)
    setup, lines = read_setup("light/setup.toml"), (tmp_path / "light/patterns.csv").read_text().splitlines()[1:]
    assert [[int(led) for led in line.split(",")[2:]] for line in lines] == setup.leds.patterns
    assert [float(line.split(",")[1]) for line in lines] == setup.frames.exposures_ms
    assert "--overwrite" in run(*asked, 6, fails=True)


def test_a_lab_fine_tunes_on_its_results(run, tmp_path, monkeypatch, plain_report, plain, beads):
    for name, value in {"SIDE": 44, "TOGETHER": 1, "HELD_OUT": 1}.items():
        monkeypatch.setattr(learned, name, value)
    plain.save(tmp_path / "results/first")
    run("train", "specimen", "results", "--steps", 2, "--batch", 2, "-o", "own")
    own, start = (fpinv.network(each).state_dict() for each in ("own", shipped("specimen")))
    assert 0 < max(torch.dist(own[name], start[name], torch.inf) for name in own) < 0.01
    assert json.loads((tmp_path / "own/log.json").read_text())[-1]["error_left"] < 1.05
    assert solved(beads, weights=tmp_path / "own", steps=1).summary["prior"] == "specimen"
