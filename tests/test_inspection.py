"""`inspect` names the mistake and the line that mends it, and finds none in a setup that is right."""

import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import microscope_setup

import fpinv
from benchmarks import literal

REAL = ["zuo_usaf", "elfpie_usaf", "thu_ring", "bu_algae"]


@pytest.fixture(scope="module")
def capture(pictures):
    mosaic = [np.block([[a, b], [b, a]]) for a, b in (pictures[:2], pictures[1:])]
    return fpinv.load(literal.flawed(*mosaic, seed=0, side=96, grid=9)[0], microscope_setup(9))


def mistake(capture, **change):
    (found,) = fpinv.inspect(replace(capture, setup=capture.setup.changed(**change))).mistakes
    return found


def test_what_calibration_mends_is_no_mistake(capture):
    found = fpinv.inspect(capture)
    assert not found.mistakes
    assert float(re.search(r"defocus is (\d+)", str(found))[1]) == pytest.approx(150, abs=15)


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"leds": {"order": "spiral"}}, 'order = "rows"'),
        ({"leds": {"order": "snake"}}, 'order = "rows"'),
        ({"leds": {"pitch_mm": 0.006}}, "pitch_mm = 6"),
        ({"leds": {"height_mm": 20}}, "height_mm = 200"),
        pytest.param({"optics": {"pixel_um": 3.25}}, "pixel_um = 6.", marks=pytest.mark.slow),
        pytest.param({"optics": {"pixel_um": 13}}, "pixel_um", marks=pytest.mark.slow),
        pytest.param({"frames": {"values": "amplitude"}}, 'values = "intensity"', marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_mistakes(capture, change, line):
    assert line in mistake(capture, **change)


@pytest.mark.slow
def test_amplitudes_taken_for_intensities(capture):
    assert 'values = "amplitude"' in mistake(replace(capture, frames=np.sqrt((capture.frames - 100.0).clip(0))))


@pytest.mark.slow
def test_the_toggles_that_it_names_undo_a_turn(capture):
    for frames in (capture.frames[..., ::-1], capture.frames.swapaxes(1, 2), np.rot90(capture.frames, axes=(1, 2))):
        keys = re.search(r"toggle (.*) under", str(fpinv.inspect(replace(capture, frames=frames))))[1].split(" and ")
        mended = fpinv.load(frames, capture.setup.changed(frames=dict.fromkeys(keys, True)))
        assert "toggle" not in str(fpinv.inspect(mended))


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_captures_are_in_order(data, name):
    assert not fpinv.inspect(fpinv.load(data / "captures" / name)).mistakes


@pytest.mark.slow
def test_a_real_camera_s_gamma(data):
    assert "gamma = 1." in mistake(fpinv.load(data / "captures/zheng_blood"))


def test_real_amplitudes_taken_for_intensities(data):
    assert 'values = "amplitude"' in mistake(fpinv.load(data / "captures/zuo_usaf"), frames={"values": "intensity"})
