"""`compare`: every row is there, nothing stale is reused, and all start alike."""

import csv
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SMALL_CAMERAS, microscope_setup
from test_solvers import Smooth

import fpinv
from benchmarks import literal
from fpinv import samples
from fpinv.cli import app
from fpinv.fingerprint import fingerprint
from fpinv.job import Job
from fpinv.options import Options
from fpinv.report.metrics import registered, scores
from fpinv.report.table import Condition, Score, Sweep
from fpinv.solvers.driver import Monitor

CAT = {"cat": samples.photographs(32)["cat"]}
ONE = (0.2, 0.05)


def compare(methods, **options):
    return fpinv.compare(CAT, methods, [], [0.05], setup=SMALL_CAMERAS, **options)


@pytest.fixture
def solves(monkeypatch):
    """The name of each method as it is run. No figures are drawn."""
    names, solve = [], Job.solve
    monkeypatch.setattr(Job, "solve", lambda job, problem: names.append(job.name) or solve(job, problem))
    monkeypatch.setattr(fpinv.Table, "save", lambda *_: None)
    return names


def shrinking(share):
    return fpinv.Denoiser(lambda image, sigma: share * image, warm_start=False)


def test_no_row_is_dropped():
    listed = compare([shrinking(1), shrinking(0.5), "iera", "iera"], steps=3)
    assert listed.methods == ["Denoiser", "Denoiser 2", "iera", "iera 2"]
    labelled = compare({"whole": shrinking(1), "half": shrinking(0.5)}, steps=3)
    assert labelled.mean("half", ONE) == listed.mean("Denoiser 2", "noise 5%") != labelled.mean("whole", ONE)


def test_all_rows_start_alike_and_pay_for_it():
    def idle(problem):
        yield problem.guess

    table = compare({"mine": idle, "cold": (idle, {"settings": {"warm_start": False}}), "tv": "tv@steps=2"})
    assert (table.methods[-1], table.apart) == ("start", ("cold",))
    assert table.mean("mine", ONE) == table.mean("start", ONE) > table.mean("cold", ONE) + 3
    start = table.mean("start", ONE, "steps")
    assert start > 20
    assert [table.mean(label, ONE, "steps") for label in ("mine", "cold", "tv")] == [start + 1, 1, start + 2]


def test_each_entry_has_its_own_options():
    cold = "tv@warm_start=false"
    written = {"prior": "tv", "strength": 30, "settings": {"warm_start": False}}
    table = compare([cold, f"strong={cold}@strength=30", written], steps=20)
    assert table.mean("strong", ONE) == table.mean("tv", ONE) < table.mean(cold, ONE) - 2


def test_repeats_give_error_bars():
    table = compare(["iera"], repeats=3)
    each = [score.psnr for score in table.scores]
    assert len(set(each)) == 3
    assert table.error("iera", ONE) == pytest.approx(np.std(each, ddof=1) / 3**0.5)
    assert f"{np.mean(each):.2f} ± {table.error('iera', ONE):.2f}" in str(table)
    assert each[0] == compare(["iera"]).mean("iera", ONE)


def test_only_what_is_unchanged_is_reused(solves, tmp_path):
    def run(share, init):
        solves.clear()
        table = compare({"mine": (shrinking(share), {"init": init}), "iera": "iera"}, steps=2, output=tmp_path)
        return table.mean("mine", ONE), list(solves)

    first, _ = run(1.0, CAT["cat"])
    assert run(1.0, CAT["cat"].copy()) == (first, [])
    for score, solved in (run(0.5, CAT["cat"]), run(1.0, CAT["cat"] / 2)):
        assert solved == ["Denoiser"]
        assert score < first


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:200], lambda old: old.replace(b": 1", b": 9")])
def test_a_damaged_score_is_solved_again(solves, tmp_path, damage):
    first = compare(["iera"], output=tmp_path).mean("iera", ONE)
    (file,) = (tmp_path / "solves").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert compare(["iera"], output=tmp_path).mean("iera", ONE) == first
    assert len(solves) == 2


FILES = {
    "helper": "WEIGHT = 1\ndef penalty(image):\n    return WEIGHT * image.sum()\n",
    "late": "def scale():\n    return 2\n",
    "parent": "import fpinv\nclass Parent(fpinv.Prior):\n    def __init__(self, problem):\n        self.size = 3\n",
    "mine": "from helper import penalty\nfrom parent import Parent\nclass Mine(Parent):\n    def penalty(self):\n"
    "        import late\n        return late.scale() * penalty(self.image)\n",
}


@pytest.mark.parametrize(("file", "old", "new"), [("helper", "1", "10"), ("late", "2", "20"), ("parent", "3", "30")])
def test_a_job_changes_with_any_code_that_it_reaches(tmp_path, monkeypatch, file, old, new):
    monkeypatch.syspath_prepend(tmp_path)

    def name(files):
        for module, source in files.items():
            (tmp_path / f"{module}.py").write_text(source)
        try:
            return Job.of(Options(f"{tmp_path / 'mine.py'}:Mine"), True, Monitor()).fingerprint()
        finally:
            for module in files:
                sys.modules.pop(module, None)

    assert name(FILES) == name(FILES) != name(FILES | {file: FILES[file].replace(old, new)})


def test_what_cannot_be_known_is_never_reused():
    network = torch.nn.Conv2d(1, 1, 3)
    before = fingerprint(network)
    assert before == fingerprint(pickle.loads(pickle.dumps(network))) is not None
    network.bias.data += 1
    assert fingerprint(network) != before
    reading = Options(fpinv.Denoiser(lambda image, sigma: image * torch.load("gain.pt")))
    first, second = (Job.of(reading, True, Monitor()) for _ in range(2))
    assert first.identity is None
    assert first.fingerprint() == first.fingerprint() != second.fingerprint()


@pytest.mark.parametrize("name", ["auto", "glow", "supervised", Smooth])
def test_ordinary_jobs_are_known(name):
    first, second = (Job.of(Options(name), True, Monitor()).identity for _ in range(2))
    assert first == second is not None


def test_a_microscope_s_sweeps(tmp_path):
    sweeps = {"photons": [30], "leds": [9], "frames": [8], "flaws": [0, 1]}
    images = {name: 0.3 + 0.7 * image for name, image in list(samples.photographs(72).items())[:1]}
    table = fpinv.compare(images, ["gs"], setup=microscope_setup(), output=tmp_path, steps=5, **sweeps)
    assert table.headings == ["30 photons", "9 LEDs", "8 frames", "flaws 0", "flaws 1"]
    for measure in ("psnr", "phase_psnr"):
        best = table.mean("gs", ("flaws", 0), measure)
        assert all(table.mean("gs", each, measure) < best - 1 for each in table.conditions if each != ("flaws", 0))
    assert (tmp_path / "phases.png").exists()


def test_captures_are_scored_on_frames_that_were_left_out(slide):
    shuffled = slide.frames.copy()
    shuffled[5::10] = shuffled[5::10, ::-1, ::-1]
    captures = {"slide": replace(slide, truth=None), "spoilt": replace(slide, frames=shuffled, truth=None)}
    table = fpinv.compare(captures, ["gs"], steps=5)
    assert table.mean("gs", "slide") > 0.9 > 0.4 > table.mean("gs", "spoilt")
    assert np.allclose(*(score.amplitude for score in table.scores), atol=0.02)
    assert "<img" in table._repr_html_()


def test_scores_are_taken_in_the_truth_s_unit(grey, slide):
    plain, counted = (fpinv.solve(replace(grey, frames=gain * grey.frames), "none").summary for gain in (1, 900))
    assert counted["unit"] == pytest.approx(900, rel=0.005)
    assert counted["psnr"] == pytest.approx(plain["psnr"], abs=0.3)
    found = scores(40j * slide.truth * np.exp(0.02j * np.pi * (-1) ** np.arange(96)), slide.truth)
    assert found["psnr"] > 100
    assert found["phase_psnr"] == pytest.approx(40, abs=0.01)


def test_a_ramp_and_a_shift_are_taken_out(slide):
    moved = np.roll(slide.truth, (2, -1), (0, 1)) * np.exp(2j * np.pi * 1.3 * np.arange(96) / 96)[:, None]
    assert literal.field_error(moved, slide.truth) < 0.01
    assert scores(registered(moved, slide.truth), slide.truth)["phase_psnr"] > 45


def test_labels_stay_text(tmp_path):
    label, field = "=$a_b$ & \\input{x} | <b>100%", np.zeros((8, 8))
    cells = [(label, 20.0), ("other", 10.0)]
    table = fpinv.Table(
        [
            Score(name, "one", condition, 0, {"psnr": psnr, "ssim": 0.5}, field)
            for name, psnr in cells
            for condition in (Condition(0.01, 0), Sweep("photons", 10.0))
        ],
        {"one": field},
    )
    table.save(tmp_path)
    escaped = r"=\$a\_b\$ \& \textbackslash{}input\{x\} \textbar{} \textless{}b\textgreater{}100\%"
    assert escaped + r" & $\mathbf{20.00}$ & $\mathbf{20.00}$ \\" in (tmp_path / "table.tex").read_text("utf-8")
    assert next(csv.DictReader((tmp_path / "scores.csv").read_text("utf-8").splitlines()))["method"] == "'" + label
    assert "<b>" not in table._repr_html_() + str(table).replace(r"\<b\>", "")
    assert len(repr(table)) < 80 > len(repr(table.scores[2]))


def test_tensors_may_have_their_channels_first(grey):
    batch = torch.from_numpy(np.stack([samples.face()[:32, :32], samples.face()[32:, 32:]])).permute(0, 3, 1, 2)
    assert np.array_equal(fpinv.simulate(batch[:1], SMALL_CAMERAS).truth, samples.face()[:32, :32])
    assert len(fpinv.compare(batch, ["iera"], [0.1], [], steps=1).truths) == 2
    for frames in (grey.frames[:, None], grey.frames[None], grey.frames[None, None]):
        assert np.array_equal(fpinv.load(torch.from_numpy(frames), SMALL_CAMERAS).frames, grey.frames, equal_nan=True)
    with pytest.raises(fpinv.InputError, match="not a batch of 2"):
        fpinv.simulate(batch, SMALL_CAMERAS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--leds 9", "needs a microscope"),
        ("--setup microscope --leds 2.5", "be whole"),
        ("--setup microscope --base lenses=1", "unknown quantity"),
        ("--setup microscope --base photons", "between"),
        ("--repeats 0", "repeats"),
        ("--ratios 2", "ratio must"),
        ("--methods tv@strength=much", "give a number"),
        ("--methods iera@warm_start=true", "start of its own"),
        ("--methods ,", "nothing to compare"),
    ],
)
def test_bad_comparisons_are_refused(arguments, message, tmp_path):
    with pytest.raises(fpinv.InputError, match=message):
        app(["compare", *arguments.split(), "-o", str(tmp_path)], standalone_mode=False)
