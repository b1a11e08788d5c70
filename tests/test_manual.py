"""The manual's commands and snippets, the examples, the wheel and the stored formats."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import fpinv
from fpinv import samples
from fpinv.cli import app
from fpinv.io.captures import save_capture
from fpinv.io.setups import read_setup, write_setup
from fpinv.networks.unet import GaussianDenoiser
from fpinv.setup import Cameras, Frames, Leds, Lens
from fpinv.training.drawings import drawings
from fpinv.training.loop import Budget, train
from fpinv.training.recipes import DenoiserRecipe

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored"
LONG_EXAMPLES = ("01", "03", "04")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/compare.md",
        "docs/few-frames.md",
        "docs/data.md",
        "docs/priors.md",
        "docs/reference.md",
        "docs/setup.md",
    ],
)
def test_a_page_s_commands_and_snippets_run(page, tmp_path, monkeypatch, slide):
    monkeypatch.chdir(tmp_path)
    save_capture(slide, tmp_path / "my_capture", False)
    Image.fromarray((255 * samples.face()).astype(np.uint8)).save("face.png")
    blocks, names = re.findall(r"```(sh|python|toml)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "toml":
            fpinv.Setup.of(tomllib.loads(code))
        else:
            for line in re.findall(r"^fpinv (.*)", code, re.MULTILINE):
                assert not app(shlex.split(line, comments=True), standalone_mode=False)


def test_every_key_of_the_setup_is_in_the_manual():
    page = (ROOT / "docs/setup.md").read_text("utf-8")
    assert all(f"`{key}`" in page for table in (Frames, Cameras, Lens, Leds) for key in table.model_fields)


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * path.stem.startswith(LONG_EXAMPLES))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_an_example_ends_in_a_figure(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert list(tmp_path.rglob("*.png"))


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"fpinv/py.typed", "fpinv/pretrained/glow-faces.md"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    code = "import fpinv.cli; assert 'site/fpinv' in fpinv.__file__; fpinv.cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, "-c", code, "solve", "--prior", "glow", "--steps", "5"],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    assert fpinv.load_result(tmp_path / "out/sample").summary["psnr"] > 35


def test_version_1_of_a_result_opens():
    result = fpinv.load_result(STORED / "v1/result.h5")
    assert (result.field.shape, result.summary["prior"], result.options["seed"]) == ((32, 32), "tv", 7)
    assert np.allclose(result.predict(), np.load(STORED / "v1/frames.npy"), atol=0.02)


@pytest.mark.parametrize("name", ["tiled", "calibrated", "cameras"])
def test_version_1_of_a_result_keeps_its_summary_and_its_prediction(name):
    result = fpinv.load_result(STORED / f"v1/{name}.h5")
    with h5py.File(STORED / f"v1/{name}.h5") as file:
        assert result.summary == json.loads(file["summary"][()])
    expected = np.load(STORED / f"v1/{name}-predicted.npy").astype(np.float32)
    assert np.linalg.norm(result.predict()[[0, 4]] - expected) < 0.005 * np.linalg.norm(expected)


def test_version_1_of_a_setup_opens_and_round_trips(tmp_path):
    setup = read_setup(STORED / "v1/setup.toml")
    assert (setup.frame_count, setup.optics.defocus_um) == (25, 10)
    write_setup(setup, tmp_path / "setup.toml")
    assert read_setup(tmp_path / "setup.toml") == setup


def test_version_1_of_weights_and_of_a_checkpoint_opens(tmp_path):
    assert GaussianDenoiser.load(STORED / "v1/weights.safetensors").config == {"channels": 1, "width": 1}
    shutil.copy(STORED / "v1/checkpoint.safetensors", tmp_path)
    log = train(DenoiserRecipe(1, 8, 1), drawings(4, 16, 1), tmp_path, Budget(3), torch.device("cpu"))
    assert [entry["step"] for entry in log] == [2, 3]
