"""A field wider than one solve."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import TORCHRUN
from skimage import data

import fpinv
from benchmarks import literal
from fpinv.instruments.microscope.tiling.stitching import Layout, blended, match_phases
from fpinv.io.captures import save_capture
from fpinv.physics.pupil import DEFOCUS, defocus_modes

NEAR = literal.Microscope(grid=5, pitch_mm=3, height_mm=100, upsample=2)
OPTIONS = {"prior": "tv", "steps": 6, "tile": 80, "upsample": 2, "calibrate": False}
BASELINE = {"method": "gs", "steps": 1, "tile": 80, "upsample": 2}


@pytest.fixture(scope="module")
def wide(pictures):
    truth = literal.peer_field(pictures[0], pictures[1] / 2, 256)
    frames = literal.wide_frames(truth, NEAR, margin=48)
    return fpinv.load(frames, NEAR.setup()), truth


@pytest.fixture(scope="module")
def tiled(wide):
    return fpinv.solve(wide[0], **OPTIONS)


@pytest.mark.parametrize("size", [(200, 330), (70, 131), (64, 64)])
def test_stitching_undoes_any_offsets_and_ramps(size):
    planes = torch.stack([1 + torch.rand(size), 5 * torch.randn(size)])
    layout = Layout.of(size, 96, 24)
    y, x = layout.across(0)[:, None], layout.across(1)
    # A ramp that a whole row or column of tiles shares leaves no seam, and is left alone.
    down, across = 0.3 * torch.randn(2, *map(len, layout.starts))
    down, across = (down - down.mean(1, keepdim=True)).flatten(), (across - across.mean(0)).flatten()
    tiles = [planes[(..., *region)].clone() for region in layout.regions()]
    for index, tile in enumerate(tiles):
        tile[1] += 20 * torch.rand(1) + down[index] * y + across[index] * x
    whole = torch.cat(list(blended(layout, tiles.__getitem__, match_phases(layout, tiles.__getitem__))), 1)
    assert literal.field_error(torch.polar(*whole).numpy(), torch.polar(*planes).numpy(), border=0) < 0.02
    assert (whole[1] - planes[1]).std() < 0.3


def test_tiles_are_as_good_as_the_whole(wide, tiled):
    setup = wide[0].setup.changed(leds={"wavefront_radius_mm": 100})
    whole = fpinv.solve(replace(wide[0], setup=setup), "tv", upsample=2, steps=6, calibrate=False)
    assert tiled.summary["tiles"] == 4
    assert literal.amplitude_psnr(tiled.field, wide[1]) > literal.amplitude_psnr(whole.field, wide[1]) - 0.83  # 10%
    assert literal.field_error(tiled.field, wide[1]) < 0.2
    bright = wide[0].frames[12]
    assert np.linalg.norm(tiled.predict()[12] - bright) < 0.05 * np.linalg.norm(bright)


@pytest.mark.parametrize("radius_mm", [pytest.param(100, marks=pytest.mark.slow), None])
def test_a_symmetric_specimen_under_curved_light_is_not_taken_for_periodic(pictures, radius_mm):
    truth = np.pad(literal.peer_field(pictures[0], pictures[1] / 2, 128), (0, 128), "symmetric")
    setup = fpinv.Setup.of(NEAR.setup()).changed(leds={"wavefront_radius_mm": radius_mm})
    result = fpinv.solve(fpinv.load(literal.wide_frames(truth, NEAR, margin=48), setup), upsample=2)
    assert result.fits[0].edge == "soft"
    assert literal.field_error(result.field, truth) < 0.2


@pytest.mark.slow
def test_curved_light_that_grazes_the_pupil_at_the_corners_leaves_them_flat():
    near = literal.Microscope(grid=5, height_mm=40, pitch_mm=1.2)
    field = literal.peer_field(data.camera() / 255, data.gravel() / 255, 1280)
    setup = fpinv.Setup.of(near.setup()).changed(leds={"wavefront_radius_mm": 40})
    result = fpinv.solve(fpinv.load(literal.wide_frames(field, near)[:, 64:-64, 64:-64], setup), upsample=4)
    assert literal.field_error(result.field, field[256:-256, 256:-256], border=0) < 0.1


@pytest.mark.slow
def test_a_panel_that_was_calibrated_off_the_middle_is_reported_from_there(pictures):
    field = np.ones((256, 768), complex)
    field[:, :256] = literal.peer_field(pictures[0], pictures[1] / 2, 256)
    capture = fpinv.load(literal.wide_frames(field, replace(NEAR, offset_mm=(0.3, -0.2)), margin=48), NEAR.setup())
    found = fpinv.solve(capture, "tv", tile=200, upsample=2, steps=3).summary["calibration"]
    assert found["offset_mm"] == pytest.approx([0.3, -0.2], abs=0.1)  # the specimen lies 0.4 mm from the middle


def test_each_tile_finds_its_own_focus(pictures):
    field = literal.peer_field(pictures[0], pictures[1] / 2, 512)
    flat, bent = (
        replace(NEAR, height_mm=400, pitch_mm=12, defocus_um=z).frames(field)[:, 16:-16, 16:-16] for z in (0, 90)
    )
    flat[:, :96, :96] = bent[:, :96, :96]
    result = fpinv.solve(
        fpinv.load(flat, replace(NEAR, height_mm=400, pitch_mm=12).setup()), "tv", tile=96, upsample=2, steps=3
    )
    defocus = result.fits[0].tile_pupils[..., DEFOCUS] / float(defocus_modes(0.055, 0.53)[DEFOCUS])
    assert (defocus[0, 0], defocus[2, 2], defocus[0, 2]) == pytest.approx((90, 0, 0), abs=10)
    corner = np.s_[11, 8:56, 8:56]
    assert np.linalg.norm(result.predict()[corner] - flat[corner]) < 0.05 * np.linalg.norm(flat[corner])


def test_tiles_side_by_side_give_what_one_at_a_time_gives(wide, tiled, two_threads):
    callers = set()
    result = fpinv.solve(wide[0], callback=lambda _: callers.add(threading.get_ident()), **OPTIONS)
    assert torch.get_num_threads() == 2
    assert callers == {threading.get_ident()}
    assert literal.field_error(result.field, tiled.field) < 0.01


def test_tiles_in_a_batch_as_a_gpu_takes_them(wide, monkeypatch):
    alone = fpinv.solve(wide[0], "tv", tile=80, upsample=2, steps=2)
    monkeypatch.setattr("fpinv.instruments.microscope.tiling.tiles._batch_size", lambda *_: 3)
    together = fpinv.solve(wide[0], "tv", tile=80, upsample=2, steps=2)
    assert literal.field_error(together.field, alone.field) < 0.03
    assert np.allclose(together.fits[0].tile_pupils, alone.fits[0].tile_pupils, atol=0.02)


@pytest.mark.parametrize("value", [pytest.param(0, marks=pytest.mark.slow), np.nan])
def test_a_tile_that_shows_nothing_spoils_no_other(wide, value):
    frames = np.pad(wide[0].frames.astype(np.float32), [(0, 0), (0, 0), (84, 0)], constant_values=value)
    result = fpinv.solve(fpinv.load(frames, wide[0].setup), "tv", tile=80, upsample=2, steps=1)
    assert np.isfinite(result.field).all()
    assert np.corrcoef(result.amplitude[-100:, -100:].ravel(), abs(wide[1])[-100:, -100:].ravel())[0, 1] > 0.9


def test_an_interrupted_run_goes_on_from_its_finished_tiles(wide, tiled, tmp_path):
    shares = []
    first = fpinv.solve(
        wide[0], callback=lambda _: len(list(tmp_path.glob("[0-9]*"))) == 2, work_folder=tmp_path, **OPTIONS
    )
    assert first.stop_reason == "interrupted"
    assert np.isfinite(first.field).all()
    finished = first.summary["tiles_finished"]
    second = fpinv.solve(
        wide[0],
        callback=lambda progress: shares.append(progress.share * (progress.stage == "solving")),
        work_folder=tmp_path,
        **OPTIONS,
    )
    assert (finished, 0.5 in shares, 0.25 in shares) == (2, True, False)
    assert np.allclose(second.field, tiled.field, atol=1e-3)


def test_a_damaged_tile_is_solved_again(wide, tmp_path):
    options = BASELINE | {"work_folder": tmp_path}
    first = fpinv.solve(wide[0], **options)
    for file, length in zip(sorted(tmp_path.iterdir()), (0, 1000), strict=False):
        file.write_bytes(file.read_bytes()[:length])
    assert np.array_equal(fpinv.solve(wide[0], **options).field, first.field)


def test_tiles_do_not_curve_a_plane_wave(pictures):
    field = literal.peer_field(pictures[0], pictures[1] / 2, 320)
    capture = fpinv.load(
        literal.counts(NEAR.frames(field)[:, 16:-16, 16:-16], 9000, np.random.default_rng(0)), NEAR.setup()
    )
    result = fpinv.solve(capture, uncertainty=True, **OPTIONS)
    assert abs(result.corrected_setup.leds.wavefront_radius_mm or 1e9) > 500
    assert literal.field_error(result.field, field[32:-32, 32:-32]) < 0.15
    assert result.phase_deviation.shape == result.field.shape


def test_tiles_of_other_frames_are_never_reused(wide, tmp_path):
    fpinv.solve(wide[0], work_folder=tmp_path, **BASELINE)
    fpinv.solve(replace(wide[0], frames=wide[0].frames // 2), work_folder=tmp_path, **BASELINE)
    assert len(list(tmp_path.iterdir())) == 8


@pytest.mark.slow
def test_two_processes_give_what_one_gives(wide, tmp_path):
    save_capture(wide[0], tmp_path, False)
    options = [
        "solve",
        tmp_path,
        "--tile",
        "80",
        "--upsample",
        "2",
        "--no-calibrate",
        "--prior",
        "tv",
        "--steps",
        "2",
        "--device",
        "cpu",
        "-o",
    ]
    subprocess.run([*TORCHRUN, "-m", "fpinv", *options, tmp_path / "two"], check=True, timeout=300)
    one_thread = "import torch, fpinv.cli; torch.set_num_threads(1); fpinv.cli.main()"
    subprocess.run([sys.executable, "-c", one_thread, *options, tmp_path / "one"], check=True, timeout=300)
    assert np.array_equal(fpinv.load_result(tmp_path / "two").field, fpinv.load_result(tmp_path / "one").field)
    assert not (tmp_path / "two/.tiles").exists()
