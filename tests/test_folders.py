"""Nothing is lost: not a result, a user's file, an input or finished work."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from conftest import SMALL_CAMERAS, microscope_setup, summary
from PIL import Image
from scipy.io import savemat
from test_cli import OWN_PRIOR

import fpinv
from fpinv import samples
from fpinv.files import claimed, written_together
from fpinv.io.captures import save_capture
from fpinv.io.setups import read_setup, write_setup

STORED = Path(__file__).parent / "stored/v1"
QUICK = ("--prior", "none", "--steps", 1, "--no-calibrate")
OPTIONS = {"prior": "none", "steps": 3, "calibrate": False}


@pytest.fixture(autouse=True)
def undrawn(request):
    if "drawn" not in request.node.name:
        request.getfixturevalue("plain_report")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_two_runs_never_share_a_folder(run, saved):
    with claimed(saved / "out/grey"):
        assert "another run" in run("solve", "grey", *QUICK, "-o", "out/grey", "--overwrite", fails=True)
        assert "out/grey-2" in run("solve", "grey", *QUICK)
    assert [path.name for path in (saved / "out").iterdir()] == ["grey-2"]


def test_a_result_that_arrives_during_a_solve_is_kept(grey, tmp_path):
    other = fpinv.solve(grey, method="iera")
    with pytest.raises(fpinv.InputError, match="already holds a result"):
        fpinv.solve_into([grey], [tmp_path], callback=lambda _: other.save(tmp_path, overwrite=True), **OPTIONS)
    assert summary(tmp_path)["method"] == "iera"


def test_an_interrupted_run_never_replaces_a_finished_result(grey, tmp_path):
    fpinv.solve_into([grey], [tmp_path], **OPTIONS)
    before = contents(tmp_path)
    tally = fpinv.solve_into([grey], [tmp_path], overwrite=True, callback=lambda _: True, **OPTIONS)
    assert (tally.interrupted, tally.saved) == (True, [tmp_path / "interrupted"])
    assert contents(tmp_path) == before | {"interrupted": False}
    assert summary(tmp_path / "interrupted")["stop_reason"] == "interrupted"


def test_only_the_same_command_replaces_an_interrupted_result(grey, tmp_path):
    fpinv.solve_into([grey], [tmp_path], callback=lambda _: True, **OPTIONS)
    with pytest.raises(fpinv.InputError, match="already holds a result"):
        fpinv.solve_into([grey], [tmp_path], seed=1, **OPTIONS)
    fpinv.solve_into([grey], [tmp_path], **OPTIONS)
    assert summary(tmp_path)["stop_reason"] != "interrupted"


def test_a_bad_capture_stops_no_other_and_the_same_command_goes_on(run, saved, grey, monkeypatch):
    monkeypatch.setattr("fpinv.tools.folders.MAX_OPEN", 2)
    for name in "abcd":
        save_capture(grey, saved / name, False)
    (saved / "a/frames.npy").write_bytes(b"cut off")
    np.save(saved / "b/frames.npy", np.zeros_like(grey.frames))
    (saved / "mine.py").write_text(OWN_PRIOR)  # which sees them in batches
    command = ["solve", *"abcd", "--prior", "mine.py:Mine", "--steps", 1, "-o", "out"]
    assert "2 of 4 captures failed" in run(*command, fails=True)
    done = {name: contents(saved / "out" / name) for name in sorted(path.name for path in (saved / "out").iterdir())}
    assert list(done) == ["c", "d"]

    for name in "ab":
        np.save(saved / name / "frames.npy", grey.frames)
    printed = run(*command)
    assert (printed.count("solved  "), printed.count("kept  ")) == (2, 2)
    assert all(contents(saved / "out" / name) == before for name, before in done.items())

    np.save(saved / "d/frames.npy", grey.frames / 2)
    assert "1 of 4 captures failed" in run(*command, fails=True)


def test_failures_are_listed_by_name(grey, tmp_path):
    tally = fpinv.solve_into([tmp_path / "gone", grey], [tmp_path / "a", tmp_path / "b"], **OPTIONS)
    assert ([name for name, _ in tally.failures], tally.saved) == ([str(tmp_path / "gone")], [tmp_path / "b"])


def test_waiting_tiles_outlast_other_solves(grey, slide, tmp_path):
    wide = replace(slide, frames=np.tile(slide.frames, (1, 1, 4)), truth=None)
    options = {"method": "gs", "steps": 1, "tile": 64, "calibrate": False}

    def waiting():
        return sorted(tmp_path.glob(".tiles/*/[0-9]*"))

    fpinv.solve_into([wide], [tmp_path], callback=lambda _: bool(waiting()), **options)
    first = waiting()
    assert 0 < len(first) < summary(tmp_path)["tiles"]
    fpinv.solve_into([grey], [tmp_path], **OPTIONS)
    fpinv.solve_into([replace(wide, frames=wide.frames / 2)], [tmp_path], overwrite=True, **options)
    assert waiting() == first
    fpinv.solve_into([wide], [tmp_path], overwrite=True, **options)
    assert not (tmp_path / ".tiles").exists()


def test_an_edited_setup_is_kept(run, saved):
    run("solve", "grey", *QUICK, "-o", "grey")
    edited = saved / "grey/setup-corrected.toml"
    edited.write_text(text := edited.read_text().replace("0.702", "0.7"))
    for _ in range(2):
        run("solve", "grey", *QUICK, "-o", "grey", "--overwrite")
    assert edited.read_text() == text
    assert sorted(path.stem for path in (saved / "grey").glob("*.toml")) == [
        "setup",
        "setup-corrected",
        "setup-corrected-2",
    ]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("report.png", ["solve", "grey", "--overwrite"]),
        ("summary.json", ["solve", "grey"]),
        ("truth.npy", ["simulate", "cat.png", "--setup", "faces"]),
        ("frames.npy", ["simulate", "cat.png", "--setup", "faces", "--overwrite"]),
        ("setup.toml", ["simulate", "cat.png", "--setup", "faces", "--overwrite"]),
        ("scores.csv", ["compare", "cat.png", "--methods", "iera"]),
        ("grid.png", ["compare", "cat.png", "--methods", "iera"]),
        ("inspection.png", ["inspect", "grey"]),
    ],
)
def test_a_user_s_file_is_never_replaced(run, saved, name, command):
    Image.fromarray((255 * samples.photographs(32)["cat"]).astype("u1")).save(saved / "cat.png")
    (saved / "out").mkdir()
    (saved / "out" / name).write_text("mine")
    assert f"{name}: was not written by fpinv" in run(*command, "-o", "out", fails=True)
    assert contents(saved / "out") == {name: b"mine"}


def test_an_input_is_never_replaced(run, saved, grey):
    tifffile.imwrite(saved / "amplitude.ome.tif", grey.frames)
    options = [*QUICK, "--overwrite", "-o"]
    assert "input" in run("solve", "amplitude.ome.tif", "--setup", "grey/setup.toml", *options, ".", fails=True)
    run("solve", "grey", *options, "out")
    assert "input" in run("solve", "grey", "--init", "out/amplitude.ome.tif", *options, "out", fails=True)
    assert "input" in run("simulate", "grey/truth.npy", "--setup", "faces", "--overwrite", "-o", "grey", fails=True)
    run("solve", "grey", "--setup", "out/setup.toml", *options, "out")
    assert (saved / "out/setup-corrected.toml").exists()


def test_a_simulation_may_go_beside_its_setup(run, saved):
    (saved / "new").mkdir()
    (saved / "new/setup.toml").write_text(text := "# mine\n" + (saved / "grey/setup.toml").read_text())
    run("simulate", "grey/truth.npy", "--setup", "new/setup.toml", "-o", "new")
    assert (saved / "new/setup.toml").read_text() == text
    assert fpinv.load(saved / "new").truth is not None


def test_a_simulated_cube_needs_no_guess(tmp_path):
    setup = SMALL_CAMERAS | {"cameras": {"grid": [3, 3], "aperture_px": 6, "overlap": 0.9}}  # all bright
    capture = fpinv.simulate(samples.photographs(9)["cat"], setup)
    save_capture(capture, tmp_path, False)
    assert np.array_equal(fpinv.load(tmp_path).frames, capture.frames)


def test_only_fpinv_s_stale_files_are_cleared(slide, tmp_path):
    result = fpinv.solve(slide, **OPTIONS)
    result.save(tmp_path, unwrap=True, refocus_um=[0])
    (tmp_path / "z-stack.ome.tif").write_text("mine")
    (tmp_path / ".writing-killed").mkdir()
    result.save(tmp_path, overwrite=True)
    left = contents(tmp_path)
    assert (left["z-stack.ome.tif"], {"phase-unwrapped.ome.tif", ".writing-killed"} & set(left)) == (b"mine", set())
    (tmp_path / "report.png").write_text("with my arrows")
    with pytest.raises(fpinv.InputError, match=r"report\.png: has changed"):
        result.save(tmp_path, overwrite=True)


def test_files_stay_fpinv_s_own_when_their_move_is_cut_off(tmp_path, monkeypatch):
    def write(text):
        with written_together(tmp_path) as scratch:
            for name in "ab":
                (scratch / name).write_text(text)

    write("first")
    move = Path.replace
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(Path, "replace", lambda file, to: sys.exit() if file.name == "b" else move(file, to))
        write("second")
    write("third")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["third"] * 2


def test_a_result_among_its_frames_is_not_taken_for_them(slide, tmp_path):
    four = slide.setup.changed(leds={"grid": [2, 2]})
    tifffile.imwrite(tmp_path / "scan.tif", slide.frames[[24, 25, 31, 32]], photometric="minisblack")
    fpinv.solve_into([tmp_path], [tmp_path], setup=four, unwrap=True, refocus_um=[0, 9], **OPTIONS)
    capture = fpinv.load(tmp_path)
    assert (capture.inputs[0].name, capture.setup.frame_count, capture.notes) == ("scan.tif", 4, ())


def test_a_result_s_setup_serves_only_its_own_frames(run, tmp_path, slide):
    variables = {"I_low": np.moveaxis(slide.frames, 0, 2), "na_calib": -slide.setup.leds.directions()}
    for name in ("a_g.mat", "a_r.mat"):
        savemat(tmp_path / name, variables | {"na_cal": 0.055, "mag": 2, "dpix_c": 6.5})
    np.save(tmp_path / "plain.npy", slide.frames)
    run("solve", "a_g.mat", *QUICK, "-o", ".")
    assert fpinv.load("a_r.mat").setup.optics.wavelength_nm == 632
    assert fpinv.load("a_r.mat", "setup.toml").setup.optics.wavelength_nm == 512.6
    assert Path("setup.toml") in fpinv.load("a_g.mat").inputs
    assert "belongs to another result" in run("solve", "plain.npy", fails=True)
    (tmp_path / "later").mkdir()
    for name in ("plain.npy", "setup.toml"):
        shutil.copy(name, "later")
    assert fpinv.load("later").setup.optics.wavelength_nm == 512.6


def test_a_result_s_setup_gives_way_to_the_user_s_and_to_a_resumed_solve(grey, tmp_path):
    (folder := tmp_path / "capture").mkdir()
    np.save(folder / "scan.npy", grey.frames)
    fpinv.solve_into([folder], [folder], setup=grey.setup, callback=lambda _: True, **OPTIONS)
    with pytest.raises(fpinv.InputError, match="--setup"):
        fpinv.load(folder)
    fpinv.solve_into([folder], [folder], setup=grey.setup, **OPTIONS)
    assert fpinv.load(folder).setup == grey.setup
    write_setup(mended := grey.setup.changed(cameras={"overlap": 0.7}), tmp_path / "setup.toml")
    assert fpinv.load(folder).setup == mended


def test_a_damaged_simulation_is_not_blamed_on_its_truth(saved):
    (saved / "grey/frames.npy").write_bytes(b"cut off")
    with pytest.raises(fpinv.InputError, match=r"frames\.npy: cannot be read"):
        fpinv.load(saved / "grey")


def folder_of_version_0_2(folder, setup_name="setup.toml", line_end="\n"):
    folder.mkdir(exist_ok=True)
    shutil.copy(STORED / "calibrated.h5", folder / "result.h5")
    result = fpinv.load_result(folder)
    write_setup(result.corrected_setup, folder / setup_name)
    text = (folder / setup_name).read_text()
    (folder / setup_name).write_text(text, newline=line_end)
    with h5py.File(folder / "result.h5", "r+") as file:
        file.attrs["setup_file"] = text if setup_name == "setup.toml" else ""
    (folder / "summary.json").write_text('{"stop_reason": "converged"}')
    for name in ("amplitude.ome.tif", "phase.ome.tif", "z-stack.ome.tif", "report.png"):
        (folder / name).write_text("old")
    return result


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("setup_name", ["setup.toml", "setup-corrected.toml"])
def test_a_result_folder_of_version_0_2_is_fpinv_s_own(run, saved, setup_name, line_end):
    folder_of_version_0_2(saved / "out", setup_name, line_end)
    np.save(saved / "out/other.npy", np.ones((9, 9, 9)))
    assert "--setup" in run("solve", "out/other.npy", fails=True)
    assert "--overwrite" in run("solve", "grey", "-o", "out", fails=True)
    run("solve", "grey", *QUICK, "-o", "out", "--overwrite")
    assert read_setup(saved / "out/setup.toml").cameras
    assert not {"setup-corrected.toml", "z-stack.ome.tif", "phase.ome.tif"} & set(contents(saved / "out"))


def test_an_edited_setup_of_version_0_2_is_kept(grey, tmp_path):
    folder_of_version_0_2(tmp_path, "setup-corrected.toml")
    write_setup(read_setup(microscope_setup()), tmp_path / "setup-corrected.toml")
    fpinv.solve_into([grey], [tmp_path], overwrite=True, **OPTIONS)
    assert read_setup(tmp_path / "setup-corrected.toml") == read_setup(microscope_setup())


def test_other_folders_of_version_0_2_are_fpinv_s_own(grey, tmp_path):
    save_capture(grey, tmp_path, False)
    (tmp_path / ".fpinv.json").unlink()
    save_capture(grey, tmp_path, True)
    (tmp_path / "table.md").write_text("Means over 3 images.\n")
    (tmp_path / "scores.csv").write_text("old")
    with written_together(tmp_path) as scratch:
        (scratch / "scores.csv").write_text("new")
    assert (tmp_path / "scores.csv").read_text() == "new"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_result_is_drawn_in_a_folder_whose_name_is_not_utf_8(grey, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    save_capture(grey, folder, False)
    np.save(folder / "dark.npy", np.zeros(grey.size))
    setup = folder / "setup.toml"
    setup.write_text(setup.read_text().replace("[frames]", '[frames]\ndark_file = "dark.npy"'))
    fpinv.solve_into([folder], [folder / "out"], **OPTIONS)
    assert fpinv.load_result(folder / "out").run.name.endswith("caf\ufffd")
    assert fpinv.load(folder, folder / "out/setup.toml").dark is not None


@pytest.mark.skipif(sys.platform == "win32", reason="has no limit on a file's size")
def test_a_write_that_fails_anywhere_leaves_nothing(tmp_path):
    code = """
import resource, sys, fpinv
result = fpinv.load_result(sys.argv[1])
for limit in range(60_000, 230_000, 40_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        result.save("out")
    except OSError:
        print("refused")
"""
    command = [sys.executable, "-c", code, STORED / "calibrated.h5"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (ended.stdout.split(), ended.stderr, contents(tmp_path)) == (["refused"] * 5, "", {})


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(27, "File too large"), "outgrew"),
        (OSError("12288 requested and 0 written"), "disk is full"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."), "out of memory"),
    ],
)
def test_a_lack_of_room_gets_one_line(run, saved, monkeypatch, error, message):
    def fail(*_):
        raise error

    monkeypatch.setattr("fpinv.tools.folders.solve_batch", fail)
    assert message in run("solve", "grey", *QUICK, "-o", "out", fails=True)
    assert not (saved / "out").exists()
