"""What can be known of a GPU's solve without one."""

import numpy as np
import pytest
import torch
from conftest import Smooth
from pretend_gpu import pretended

import fpinv
from benchmarks import literal

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU has its own tests")


@pytest.mark.parametrize(("frames", "options"), [(None, {"uncertainty": True}), (None, {"tile": 64}), (6, {})], ids=str)
def test_a_lab_s_capture_keeps_to_its_device(pictures, monkeypatch, frames, options):
    field, setup = literal.peer_field(*pictures[:2], 160)[:80], literal.Microscope(grid=5).setup()
    capture = fpinv.simulate(field, fpinv.design(setup, frames) if frames else setup, upsample=2, lab=True)
    with pretended(monkeypatch):
        result = fpinv.solve(capture, device="cuda", steps=11, **options)
    assert result.summary["device"] == "cuda"
    assert literal.field_error(result.field, capture.truth, border=6) < 0.2
    assert np.isfinite(result.predict()).all()


@pytest.mark.parametrize(
    ("penalty", "fault"),
    [
        (lambda image: image.sum() * torch.ones(1), "mixes devices"),
        (lambda image: image.sum().item(), "within a graph"),
    ],
)
def test_the_pretence_finds_faults(grey, monkeypatch, penalty, fault):
    class Faulty(Smooth):
        capturable, optimiser = True, "lbfgs"

        def penalty(self):
            return penalty(self.image)

    with pretended(monkeypatch), pytest.raises(fpinv.InputError, match=fault):
        fpinv.solve(grey, Faulty, device="cuda", steps=20)


def test_a_solver_may_end_between_the_driver_s_looks(grey, monkeypatch):
    def thrice(problem):
        yield from (share * problem.guess for share in (0.8, 0.9, 1))

    with pretended(monkeypatch):
        result = fpinv.solve(grey, method=fpinv.Solver(thrice, warm_start=False), device="cuda")
    assert (len(result.losses), result.stop_reason) == (3, "converged")
