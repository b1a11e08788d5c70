import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fpinv
from benchmarks import literal
from fpinv import samples
from fpinv.cli import main
from fpinv.io.captures import save_capture

if "PYTEST_XDIST_WORKER" in os.environ:  # threads of several processes would fight over the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]
SMALL_CAMERAS = {"frames": {"values": "amplitude"}, "cameras": {"grid": [9, 9], "aperture_px": 9.4, "overlap": 0.702}}


class Smooth(fpinv.Prior):
    weight, warm_start = 1e-3, False

    def __init__(self, problem):
        super().__init__()
        self.image = torch.nn.Parameter(problem.guess.clone())

    def forward(self):
        return self.image

    def penalty(self):
        return self.weight * self.image.diff().abs().sum((1, 2, 3))


def microscope_setup(grid=7, **leds):
    return {**literal.THESIS, "leds": {**literal.THESIS["leds"], "grid": [grid, grid], **leds}}


def psnr(image, truth):
    return -10 * np.log10(np.mean((np.clip(image, 0, 1) - truth) ** 2))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(autouse=True)
def seeded():
    """So that no test depends on those that its process ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real captures and benchmark images."""
    if not os.environ.get("FPINV_DATA"):
        pytest.skip("FPINV_DATA is not set")
    return Path(os.environ["FPINV_DATA"]).resolve()


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def pictures():
    return list(samples.photographs(256).values())


@pytest.fixture(scope="session")
def face():
    return fpinv.simulate(samples.face(), "faces", ratio=0.03)


@pytest.fixture(scope="session")
def grey():
    return fpinv.simulate(samples.photographs(32)["cat"], SMALL_CAMERAS, ratio=0.2, noise=0.02)


@pytest.fixture(scope="session")
def slide(pictures):
    """A small, clean, periodic capture that the product's own physics had no part in."""
    field = literal.peer_field(pictures[0], pictures[1], 96)
    frames = literal.Microscope(grid=7, upsample=3).frames(field).astype(np.float32)
    return fpinv.load(frames, microscope_setup(), field)


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Runs a command in a scratch folder. Returns what it printed, or with `fails` its one line of complaint."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["fpinv", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        printed = capsys.readouterr().out
        assert bool(exit_.value.code) == fails, exit_.value.code
        assert "\n" not in str(exit_.value.code)
        return exit_.value.code if isinstance(exit_.value.code, str) else printed

    return command


@pytest.fixture
def plain_report(monkeypatch):
    """Drawing takes longer than all the rest."""
    for drawing in ("figure.draw_report", "contact_sheet.draw_contact_sheet"):
        monkeypatch.setattr(f"fpinv.report.{drawing}", lambda *given: Image.new("L", (9, 9)).save(given[-1]))


@pytest.fixture
def saved(tmp_path, grey, slide):
    save_capture(grey, tmp_path / "grey", False)
    save_capture(slide, tmp_path / "slide", False)
    return tmp_path
