"""Methods are values: they compose, and behave the same by name and as objects."""

from dataclasses import dataclass

import numpy as np
import pytest
import tifffile
from test_solvers import Smooth

import fpinv
from fpinv.methods import METHODS
from fpinv.priors.tv import TotalVariation


@pytest.mark.parametrize("name", ["grey", "slide"])
def test_a_built_in_prior_is_the_same_by_name_and_as_an_object(request, name):
    capture = request.getfixturevalue(name)
    by_name, *others = (fpinv.solve(capture, prior, steps=5) for prior in ("tv", TotalVariation, METHODS["tv"]))
    assert all(np.array_equal(other.field, by_name.field) and other.summary["prior"] == "tv" for other in others)


def test_a_user_s_prior_has_the_warm_start_unless_it_declines(face):
    cold, warm = (
        fpinv.solve(face, prior, steps=20, settings={"rate": 1e-4})
        for prior in (Smooth, type("Warm", (Smooth,), {"warm_start": fpinv.Prior.warm_start}))
    )
    assert warm.summary["prior"] == "Warm"
    assert warm.summary["psnr"] > cold.summary["psnr"] + 10


def test_no_prior_means_no_start_under_one():
    assert not isinstance(METHODS["none"], fpinv.WarmStarted)


def test_a_method_s_maps_reach_the_files(grey, tmp_path):
    @dataclass(frozen=True)
    class Halving(fpinv.Method):
        share: float = 0.5
        needs = fpinv.Needs(warm_start=False)

        def step(self, problem, monitor):
            step = fpinv.Step(problem.guess, 0)
            step.maps["share"] = self.share * problem.guess
            return step

    result = fpinv.solve(grey, method=Halving, settings={"share": "0.25"})
    result.save(tmp_path)
    assert np.allclose(tifffile.imread(tmp_path / "share.ome.tif"), result.centre_frame / 4)
    assert np.array_equal(fpinv.load_result(tmp_path).maps["share"], result.maps["share"])


def test_a_summary_survives_its_file(slide, tmp_path):
    result = fpinv.solve(slide, steps=2)
    assert fpinv.load_result(result.save(tmp_path)).summary == result.summary
