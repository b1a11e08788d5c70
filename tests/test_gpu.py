"""These skip without a GPU."""

import numpy as np
import pytest
import torch
from conftest import microscope_setup

import fpinv
from benchmarks import literal
from fpinv.devices import EAGER_CALLS, Replay
from fpinv.solvers import driver

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

CASES = [
    *(("face", {"prior": name}) for name in ("none", "tv", "dip", "decoder", "glow", "dcgan", "denoiser")),
    *(("face", {"method": name}) for name in ("iera", "copram", "block-copram", "invertible-ptych", "untrained-ptych")),
    *(("slide", {"prior": name}) for name in ("none", "tv", "dip", "glow", "denoiser", "supervised")),
    *(("slide", {"method": name}) for name in ("gs", "epry")),
]


@pytest.fixture
def replays(monkeypatch):
    """Every replay that the driver makes; any synchronisation in a step after the first is an error."""
    made = []

    class Strict(Replay):
        def __call__(self):
            if not self.calls:
                made.append(self)
            torch.cuda.set_sync_debug_mode("error" if self.stream and self.calls not in (0, EAGER_CALLS) else "default")
            try:
                super().__call__()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(driver, "Replay", Strict)
    return made


@pytest.mark.parametrize(("capture", "choice"), CASES, ids=str)
def test_a_step_never_synchronises_and_is_replayed_as_a_graph(request, replays, capture, choice):
    results = fpinv.solve([request.getfixturevalue(capture)] * 2, device="cuda", steps=20, **choice)
    assert replays[-1].graph is not None
    assert np.isfinite(results[1].amplitude).all()


@pytest.mark.parametrize(
    ("capture", "choice"),
    [("grey", {"prior": name}) for name in ("tv", "glow", "denoiser")]
    + [
        ("face", {"method": "iera"}),
        ("slide", {"prior": "tv"}),
        ("slide", {"prior": "supervised"}),
        ("slide", {"method": "epry"}),
    ],
    ids=str,
)
def test_the_gpu_agrees_with_the_cpu(request, capture, choice):
    cpu, gpu = (fpinv.solve(request.getfixturevalue(capture), device=device, **choice) for device in ("cpu", "cuda"))
    assert gpu.summary["psnr"] == pytest.approx(cpu.summary["psnr"], abs=0.1)


@pytest.mark.parametrize("tile", [None, 80])
def test_calibration_and_tiles(pictures, replays, tile):
    frames, truth = literal.flawed(pictures[0], pictures[1], seed=1, grid=7)
    result = fpinv.solve(fpinv.load(frames, microscope_setup()), device="cuda", upsample=4, tile=tile)
    assert result.summary["calibration"]["rotation_deg"] == pytest.approx(2.5, abs=0.3)
    assert literal.field_error(result.field, truth) < 0.2


def test_a_prior_that_reads_the_host_runs_eagerly(face, replays):
    class Chatty(fpinv.Prior):
        def __init__(self, problem):
            super().__init__()
            self.image = torch.nn.Parameter(problem.guess.clone())

        def forward(self):
            return self.image * (self.image.mean().item() > 0)

    result = fpinv.solve(face, Chatty, device="cuda", steps=50)
    assert replays[-1].graph is None
    assert result.losses[-1] < result.losses[0] / 2
