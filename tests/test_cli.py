"""The commands, as a user types them."""

import csv
import json
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import numpy as np
import pytest
import tifffile
from conftest import summary
from PIL import Image

import fpinv
from fpinv import samples
from fpinv.networks.weights import shipped

OWN_PRIOR = """
import torch, fpinv

class Mine(fpinv.Prior):
    steps = 20

    def __init__(self, problem):
        super().__init__()
        self.image = torch.nn.Parameter(problem.guess.clone())

    def forward(self):
        return self.image
"""


def test_help_imports_nothing_heavy():
    code = "import sys, fpinv.cli; assert not {'torch', 'numpy', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo(run, tmp_path):
    assert "out/sample/report.png" in run("solve", "--prior", "glow", "--steps", 20)
    assert summary(tmp_path / "out/sample")["psnr"] > 35
    assert "out/sample-2/report.png" in run("solve", "--method", "iera")


def test_simulate_then_solve_in_an_awkward_folder(run, tmp_path):
    Image.fromarray((255 * samples.face()).astype(np.uint8)).save(tmp_path / "face.png")
    folder = tmp_path / "é [a] $x_{$"
    run("simulate", "face.png", "--setup", "faces", "--ratio", 0.05, "--noise", 0.01, "-o", folder)
    run("solve", folder / "frames.npy", "--prior", "tv", "--truth", "face.png", "-o", folder / "out")
    assert {path.name for path in (folder / "out").iterdir()} == {
        ".fpinv.json",
        "amplitude.ome.tif",
        "result.h5",
        "summary.json",
        "report.png",
        "setup.toml",
    }
    amplitude = tifffile.imread(folder / "out/amplitude.ome.tif")
    assert (amplitude.dtype, amplitude.shape) == (np.float32, (64, 64, 3))
    assert abs(amplitude - samples.face()).mean() < 0.02
    assert summary(folder / "out").keys() >= {
        "prior",
        "device",
        "steps",
        "stop_reason",
        "solve_seconds",
        "residual",
        "psnr",
        "ssim",
    }


def test_a_microscope_s_files(run, saved, slide):
    run("solve", "slide", "-o", "out", "--unwrap", "--refocus", "-20,0,20", "--frc")
    result = fpinv.load_result(saved / "out")
    assert np.array_equal(tifffile.imread(saved / "out/phase.ome.tif"), result.phase)
    assert np.linalg.norm(result.predict() - slide.frames) < 0.01 * np.linalg.norm(slide.frames)
    assert np.allclose(tifffile.imread(saved / "out/z-stack.ome.tif")[1, 0], result.amplitude, atol=1e-5)
    with tifffile.TiffFile(saved / "out/amplitude.ome.tif") as tiff:
        assert tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]["PhysicalSizeX"] == pytest.approx(
            3.25 / 3
        )
    assert 2.9 < summary(saved / "out")["resolution_um"] < 8
    run("solve", "grey", "--prior", "tv", "-o", "out", "--overwrite")
    assert not (saved / "out/phase.ome.tif").exists()


def test_several_captures_each_get_a_folder(run, saved):
    run("solve", "grey/frames.npy", "slide/frames.npy", "--prior", "tv", "-o", "out")
    assert [summary(saved / "out" / name)["name"] for name in ("grey-frames", "slide-frames")] == [
        "grey/frames.npy",
        "slide/frames.npy",
    ]


def test_nothing_is_overwritten_unasked(run, saved):
    setup = (saved / "slide/setup.toml").read_bytes()
    run("solve", "slide", "-o", "slide")
    assert "--overwrite" in run("solve", "slide", "-o", "slide", fails=True)
    run("solve", "slide", "-o", "slide", "--overwrite")
    assert (saved / "slide/setup.toml").read_bytes() == setup
    assert (saved / "slide/setup-corrected.toml").exists()


def test_a_full_disk_leaves_the_earlier_result_whole(run, saved, monkeypatch):
    run("solve", "grey", "--prior", "tv", "-o", "out")
    before = {path.name: path.read_bytes() for path in (saved / "out").iterdir()}

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("fpinv.report.figure.draw_report", full)
    assert "disk is full" in run("solve", "grey", "--prior", "none", "-o", "out", "--overwrite", fails=True)
    assert {path.name: path.read_bytes() for path in (saved / "out").iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no such file"),
        (["grey", "-o", "grey/frames.npy/out"], "cannot be written"),
        (["grey", "--set", "rate"], "KEY=VALUE"),
        (["grey", "--setup", "microscope"], "81 frames"),
        (["grey", "--prior", "missing:Prior"], "cannot load prior"),
        (["grey", "--prior", "glow", "--weights", "grey/frames.npy"], "cannot be read"),
        (["grey", "--prior", "tv", "--truth", "slide/truth.npy"], "truth has shape"),
        (["grey", "--unwrap"], "need a microscope"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, saved, arguments, message):
    assert message in run("solve", *arguments, fails=True)
    assert not (saved / "out").exists()


@pytest.mark.parametrize("name", ["mine:Mine", "mine.py:Mine"])
def test_a_prior_of_ones_own(run, saved, name):
    (saved / "mine.py").write_text(OWN_PRIOR)
    run("solve", "grey", "--prior", name, "--set", "steps=7", "-o", "out")
    assert (summary(saved / "out")["prior"], summary(saved / "out")["steps"]) == (name, 7)


def test_ctrl_c_saves_the_best_image_so_far(saved):
    (saved / "mine.py").write_text(
        OWN_PRIOR.replace("return self.image", "open('running', 'w').close()\n        return self.image")
    )
    command = [
        sys.executable,
        "-m",
        "fpinv",
        "solve",
        "grey",
        "--prior",
        "mine:Mine",
        "--steps",
        "1000000",
        "-o",
        "out",
    ]
    with subprocess.Popen(command, cwd=saved, stderr=subprocess.PIPE, text=True) as process:
        while not (saved / "running").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert (process.returncode, summary(saved / "out")["stop_reason"]) == (130, "interrupted")


def test_compare_writes_its_tables_and_resumes(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_PRIOR)
    Image.fromarray((255 * samples.photographs(32)["cat"]).astype(np.uint8)).save(tmp_path / "=1+$a_$.png")
    arguments = [
        "compare",
        "=1+$a_$.png",
        "--methods",
        "iera,tv",
        "--prior",
        "mine.py:Mine",
        "--ratios",
        "3%,0.1",
        "--noises",
        "0.05",
    ]
    first = run(*arguments)
    rows = list(csv.DictReader((tmp_path / "out/compare/scores.csv").read_text().splitlines()))
    assert len(rows) == 12  # with the start
    assert rows[0]["image"] == "'=1+$a_$"
    assert all(float(tv["psnr"]) > float(iera["psnr"]) + 8 for iera, tv in zip(rows[:3], rows[3:6], strict=True))
    assert {"table.md", "curves.png", "grid.png"} <= {path.name for path in (tmp_path / "out/compare").iterdir()}

    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/compare/solves").iterdir()}
    assert run(*arguments) == first
    (tmp_path / "mine.py").write_text(OWN_PRIOR.replace("20", "2"))
    assert run(*arguments) != first
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())


def test_compare_has_images_of_its_own():
    assert len(fpinv.compare(methods=["iera"], ratios=[0.1], noises=[]).scores) == 3


def test_training_can_start_from_shipped_weights(run, tmp_path):
    Image.fromarray((255 * samples.photographs(64)["cat"]).astype(np.uint8)).save(tmp_path / "cat.png")
    options = ["train", "denoiser", "cat.png", "--sheet", 32, "--size", 16, "--steps", 1, "--weights"]
    run(*options, shipped("denoiser-grey"), "-o", "tuned")
    assert json.loads((tmp_path / "tuned/log.json").read_text())[0]["psnr_at_0.1"] > 24
    assert "same channels (3)" in run(*options, shipped("denoiser-colour"), "-o", "wrong", fails=True)


def test_the_process_ends_with_all_that_it_printed():
    printed = subprocess.run([sys.executable, "-m", "fpinv", "--version"], capture_output=True, text=True, check=True)
    assert printed.stdout == version("fpinv") + "\n"


def test_inspect(run, saved):
    assert "agree" in run("inspect", "slide", "-o", "out")
    assert (saved / "out/inspection.png").exists()
    assert "20.0% of the pixels" in run("inspect", "grey")
    setup = saved / "slide/setup.toml"
    setup.write_text(setup.read_text() + 'order = "spiral"\n')
    assert 'order = "rows"' in run("inspect", "slide", fails=True)
