"""Solving a series: streamed, resumed, shared out, and written as one image for all its times."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from acquisitions import write_mm_stack
from conftest import microscope_setup, summary
from test_outputs import described, overlapping_labels

import fpinv
from fpinv.io.setups import read_setup, write_setup
from fpinv.tools import series as solving
from fpinv.tools import series_folders

OPTIONS = {"method": "gs", "steps": 1, "upsample": 2}
QUICK = ("--method", "gs", "--steps", 1, "--upsample", 2)
SETUP = read_setup(microscope_setup(3))


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def stacks(pictures):
    """(2 positions, 4 times, frames, rows, columns) of a specimen that drifts."""
    amplitude, phase = (picture[100:132, 100:132] for picture in pictures[:2])
    fields = [np.roll((0.5 + amplitude) * np.exp(1j * phase), 2 * shift, 1) for shift in range(8)]
    return np.reshape([fpinv.simulate(field, SETUP, upsample=2).frames for field in fields], (2, 4, 9, 16, 16))


@pytest.fixture(scope="module")
def alone(stacks):
    return [[fpinv.solve(fpinv.load(frames, SETUP), **OPTIONS) for frames in times] for times in stacks]


@pytest.fixture
def lab(tmp_path, stacks):
    write_setup(SETUP, tmp_path / "setup.toml")
    tifffile.imwrite(tmp_path / "times.ome.tif", stacks[0], metadata={"axes": "TZYX", "TimeIncrement": 30})
    with tifffile.TiffWriter(tmp_path / "both.ome.tif") as file:
        for name, stack in zip("ab", stacks, strict=True):
            file.write(stack, metadata={"axes": "TZYX", "Name": name})
    return tmp_path


@pytest.fixture
def calls(monkeypatch, plain_report):
    """For each solve: the name of its capture, that of its time before, and whether it was given a calibration."""
    found, solve_time = [], solving.solve_time

    def watched(capture, job, previous, calibration):
        found.append(tuple(name and name.split(", ", 1)[1] for name in (capture.name, previous and previous.run.name)))
        found[-1] += (calibration is not None,)
        return solve_time(capture, job, previous, calibration)

    for module in (solving, series_folders):
        monkeypatch.setattr(module, "solve_time", watched)
    return found


def kill_after(count):
    def on_time(progress):
        if progress.done == count:
            raise Killed

    return on_time


def test_a_time_lapse_is_one_image_of_amplitude_and_one_of_phase(run, lab, alone, plain_report):
    printed = run("solve", "times.ome.tif", *QUICK, "-o", "out", "--optical-path", "--refocus", "0,9")
    assert "times       4 of 4, 30 s apart" in printed
    assert np.array_equal(tifffile.imread("out/amplitude.ome.tif"), [result.amplitude for result in alone[0]])
    assert np.array_equal(tifffile.imread("out/phase.ome.tif"), [result.phase for result in alone[0]])
    assert np.allclose(tifffile.imread("out/optical-path.ome.tif")[3], alone[0][3].phase * 530 / (2 * np.pi))
    assert tifffile.imread("out/z-stack.ome.tif").shape == (4, 2, 2, 32, 32)
    axes, _, image = described("out/phase.ome.tif")
    assert (axes, image["Pixels"]["TimeIncrement"], image["Pixels"]["PhysicalSizeX"]) == ("TYX", 30, 1.625)
    assert [time["residual"] for time in summary(lab / "out")["each_time"]] == [each.residual for each in alone[0]]
    assert np.array_equal(fpinv.load_result("out").field, alone[0][0].field)
    assert not (lab / "out/.tiles").exists()

    assert "kept" in run("solve", "times.ome.tif", *QUICK, "-o", "out", "--optical-path", "--refocus", "0,9")
    assert "--overwrite" in run("solve", "times.ome.tif", *QUICK, "-o", "out", "--zarr", fails=True)
    run("solve", "times.ome.tif", *QUICK, "-o", "out", "--zarr", "--overwrite")
    assert np.array_equal(zarr.open_array("out/phase.ome.zarr/0")[:, 0], [result.phase for result in alone[0]])


def test_each_time_is_given_the_one_before_and_the_first_one_s_calibration(lab, alone, calls):
    results = list(fpinv.solve_series(lab / "both.ome.tif", **OPTIONS))
    assert np.array_equal(results[6].field, alone[1][2].field)
    in_memory, calls[:] = list(calls), []
    fpinv.solve_into([lab / "both.ome.tif"], [lab / "out"], **OPTIONS)
    assert calls == in_memory
    assert calls[:2] + calls[4:6] == [
        ("a, time 0", None, False),
        ("a, time 1", "a, time 0", True),
        ("b, time 0", None, True),
        ("b, time 1", "b, time 0", True),
    ]
    assert sorted(path.name for path in (lab / "out").glob("[!.]*")) == ["a", "b", "contact-sheet.png"]
    assert np.array_equal(tifffile.imread(lab / "out/b/phase.ome.tif"), [result.phase for result in alone[1]])


def test_a_killed_series_goes_on_where_it_was(lab, alone, calls):
    with pytest.raises(Killed):
        fpinv.solve_into([lab / "both.ome.tif"], [lab / "out"], on_time=kill_after(6), numbered=True, **OPTIONS)
    calls.clear()
    seen = []
    tally = fpinv.solve_into([lab / "both.ome.tif"], [lab / "out"], on_time=seen.append, numbered=True, **OPTIONS)
    assert calls == [("b, time 2", "b, time 1", True), ("b, time 3", "b, time 2", True)]
    assert (tally.already_solved, tally.saved) == ([lab / "out/a"], [lab / "out/b"])
    assert [(each.done, each.total, each.seconds_left > 0) for each in seen] == [(3, 4, True), (4, 4, False)]
    assert np.array_equal(tifffile.imread(lab / "out/b/phase.ome.tif"), [result.phase for result in alone[1]])


def test_a_time_whose_frames_have_changed_is_solved_again(stacks, tmp_path, calls):
    with pytest.raises(Killed):
        fpinv.solve_into([stacks[0]], [tmp_path], setup=SETUP, on_time=kill_after(3), **OPTIONS)
    calls.clear()
    fpinv.solve_into([stacks[0, [0, 3, 2, 3]]], [tmp_path], setup=SETUP, **OPTIONS)
    assert [call[0] for call in calls] == ["time 1", "time 3"]
    with pytest.raises(fpinv.InputError, match="already holds a result"):
        fpinv.solve_into([stacks[0]], [tmp_path], setup=SETUP, **OPTIONS)


def test_an_interruption_saves_the_finished_times_and_spares_a_finished_result(stacks, tmp_path, calls):
    def interrupted(**more):
        calls.clear()
        return fpinv.solve_into(
            [stacks[0]], [tmp_path], setup=SETUP, callback=lambda _: len(calls) > 2, **OPTIONS, **more
        )

    assert interrupted().interrupted
    assert (summary(tmp_path)["stop_reason"], len(tifffile.imread(tmp_path / "phase.ome.tif"))) == ("interrupted", 2)
    assert not interrupted().interrupted  # only two were left
    assert interrupted(overwrite=True).saved == [tmp_path / "interrupted"]
    assert summary(tmp_path)["times_finished"] == 4


def test_a_time_that_cannot_be_solved_stops_no_other(run, lab, stacks, alone, calls):
    np.save("gap.npy", stacks[0] * np.array([1, 0, 1, 1], "f4")[:, None, None, None])
    for _ in range(2):
        assert 'the verdict is "failed"' in run("solve", "gap.npy", *QUICK, "-o", "out", fails=True)
    phase, found = tifffile.imread("out/phase.ome.tif"), summary(lab / "out")
    assert np.isnan(phase[1]).all()
    assert np.array_equal(phase[2], alone[0][2].phase)
    assert (len(calls), calls[2][:2], found["verdict"]) == (4, ("time 2", "time 0"), "failed")
    assert found["notes"][0].startswith("time 1: the frames hold no positive value")

    np.save("dark.npy", 0 * stacks[0])
    assert "no positive value" in run("solve", "dark.npy", *QUICK, "-o", "dark", fails=True)
    assert not (lab / "dark").exists()


def test_maps_and_the_worst_verdict_reach_a_series_files(stacks, tmp_path, monkeypatch, plain_report):
    verdicts = iter(["good", "doubtful", "doubtful", "good"])

    def judged(capture, job, *_):
        result, verdict = solving.solve_time(capture, job, None, None), next(verdicts)
        maps = {"phase": result.phase + 7, "phase_deviation": result.amplitude}
        return replace(result, maps=maps, findings={"verdict": verdict}, notes=("moved",) * (verdict != "good"))

    monkeypatch.setattr(series_folders, "solve_time", judged)
    assert not fpinv.solve_into([stacks[0]], [tmp_path], setup=SETUP, **OPTIONS).judged_failed
    assert (summary(tmp_path)["verdict"], summary(tmp_path)["notes"]) == ("doubtful", ["times 1 to 2: moved"])
    assert tifffile.imread(tmp_path / "phase.ome.tif").min() > np.pi
    assert np.array_equal(*(tifffile.imread(tmp_path / f"{name}.ome.tif") for name in ("phase-deviation", "amplitude")))


def test_no_time_stays_in_memory(stacks, tmp_path, monkeypatch, plain_report):
    alive, most = [], []

    def watched(capture, job, *given):
        most.append(sum(each() is not None for each in alive))
        alive.extend(map(weakref.ref, (capture.frames, result := solving.solve_time(capture, job, *given))))
        return result

    monkeypatch.setattr(series_folders, "solve_time", watched)
    fpinv.solve_into([stacks[0]], [tmp_path], setup=SETUP, **OPTIONS)
    assert most == [0] * 4


def test_no_label_of_a_contact_sheet_overlaps_another(stacks, tmp_path, monkeypatch):
    figures, setup = [], SETUP.changed(frames={"axes": ["position", "led"]})
    monkeypatch.setattr("fpinv.report.figure.save", lambda figure, path: figures.append(figure) or path.touch())
    monkeypatch.setattr("fpinv.report.figure.draw_report", lambda _, path: path.touch())
    frames = np.concatenate([stacks[0, :, :, :8], 0 * stacks[0, :1, :, :8], stacks[1, :2, :, :8]])
    fpinv.solve_into([frames], [tmp_path / "times"], setup=SETUP.changed(frames={"time_step_s": 100}), **OPTIONS)
    tally = fpinv.solve_into([frames[3:6]], [tmp_path / "positions"], setup=setup, **OPTIONS)
    assert [name for name, _ in tally.failures] == ["frames, position-1"]
    assert [overlapping_labels(figure) for figure in figures] == [[], []]
    assert "time 4, 6.67 min\nfailed" in [axes.get_title() for axes in figures[0].axes]
    assert "times" not in summary(tmp_path / "positions/position-2")


def test_three_files_on_the_command_line_are_one_capture(run, lab, stacks, alone, plain_report):
    write_setup(SETUP.changed(optics={"wavelength_nm": [630, 530, 470]}), lab / "setup.toml")
    for colour, name in enumerate(["red", "green", "blue"]):
        np.save(f"{name}.npy", stacks[0, colour : colour + 2])
    run("solve", "blue.npy", "green.npy", "red.npy", *QUICK, "-o", "out")
    assert np.array_equal(tifffile.imread("out/phase.ome.tif")[:, 1], [result.phase for result in alone[0][1:3]])
    assert tifffile.imread("out/colour.ome.tif").shape == (2, 32, 32, 3)


def test_two_processes_share_the_times_and_the_positions(lab, alone):
    meeting = (lab / "meeting").as_uri()
    code = f"""
import fpinv, json, sys, torch.distributed as dist
from fpinv.report import contact_sheet, figure
figure.draw_report = contact_sheet.draw_contact_sheet = lambda *given: given[-1].write_text("picture")
dist.init_process_group("gloo", "{meeting}", rank=int(sys.argv[1]), world_size=2)
for name in ("times", "both"):
    seen = []
    fpinv.solve_into([name + ".ome.tif"], [name], on_time=seen.append, device="cpu", **{OPTIONS})
    json.dump([each.name.split(", ", 1)[1] for each in seen], open(f"{{name}}{{dist.get_rank()}}.json", "w"))
dist.destroy_process_group()
"""
    processes = [subprocess.Popen([sys.executable, "-c", code, rank], cwd=lab) for rank in "01"]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert json.loads((lab / "times1.json").read_text()) == ["time 2", "time 3"]
    assert json.loads((lab / "both0.json").read_text()) == [f"a, time {time}" for time in range(4)]
    for folder, results in (("times", alone[0]), ("both/b", alone[1])):
        assert np.allclose(tifffile.imread(lab / folder / "phase.ome.tif"), [each.phase for each in results], atol=1e-5)
    assert not list(lab.glob("*/.tiles"))


def test_the_manual_s_day_runs(run, slide, plain_report):
    """The page's lines of TOML take the place of the marks that `init` has just written."""
    frames = (3000 * slide.frames + 100).astype(np.uint16)
    for name in ("morning", "cells", "slide"):
        Path(name).mkdir()
    for name in ("morning/a", "slide/red", "slide/green", "slide/blue"):
        tifffile.imwrite(f"{name}.tif", frames)
    for position in range(2):
        record = {"PixelSizeUm": 3.25, "PositionName": f"Pos{position}"}
        planes = [((0, led, time, position), frames[led], record) for time, led in np.ndindex(2 - position, 49)]
        write_mm_stack(Path(f"cells/cells_MMStack_Pos{position}.ome.tif"), planes, {})
    page = (Path(__file__).parents[1] / "docs/day.md").read_text("utf-8")
    for language, code in re.findall(r"```(sh|python|toml)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            for command in map(shlex.split, re.findall(r"^fpinv (.*)", code, re.MULTILINE)):
                run(*command, *(("--steps", 1) if command[0] == "solve" else ()))
        elif language == "toml":
            (setup,) = [file for file in Path().rglob("setup.toml") if '= "FILL IN"' in file.read_text()]
            for key, value in (pair for table in tomllib.loads(code).values() for pair in table.items()):
                setup.write_text(re.sub(rf'(?m)^{key} = .*"FILL IN"\]?', f"{key} = {value}", setup.read_text()))
        else:
            exec(code, {})
    assert all(Path(name).exists() for name in re.findall(r"`(results/.*?)`", page))
    assert tifffile.imread("results/cells/Pos0/phase.ome.tif").shape == (2, 96, 96)
