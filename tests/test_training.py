"""Each recipe learns, and what it writes is what `weights` accepts."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import TORCHRUN, microscope_setup
from PIL import Image

import fpinv
from fpinv.networks.generator import Generator
from fpinv.networks.glow import Glow
from fpinv.networks.unet import GaussianDenoiser
from fpinv.networks.weights import shipped
from fpinv.solvers.supervised import geometry_of
from fpinv.training.drawings import drawings
from fpinv.training.images import read_tiles
from fpinv.training.loop import Budget, train
from fpinv.training.recipes import DCGANRecipe, DenoiserRecipe, GlowRecipe, PaperGlowRecipe
from fpinv.training.supervised import RefinerRecipe, ThesisRecipe

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pictures):
    path = tmp_path_factory.mktemp("pictures")
    for number, picture in enumerate(pictures):
        Image.fromarray((255 * picture[: 256 - 40 * number]).astype(np.uint8)).save(path / f"{number}.png")
    return path


@pytest.fixture(scope="module")
def tiles(folder):
    return read_tiles([folder], 32, False, 32, False)


def trained(recipe, tiles, path, steps, batch=8):
    """The validation after one step, and after all."""
    recipe.batch, recipe.warmup = batch, 5
    train(recipe, tiles, path, Budget(1), CPU)
    log = train(recipe, tiles, path, Budget(steps), CPU)
    return log[0], log[-1]


def test_glow(tiles, tmp_path, grey):
    first, last = trained(GlowRecipe(1, 16, False, depth=2, levels=2, width=16), tiles, tmp_path, 80)
    assert last["bits_per_value"] < first["bits_per_value"] - 0.5
    assert fpinv.solve(grey, "glow", weights=tmp_path, steps=30).summary["psnr"] > 28


def test_a_folded_glow_decodes_what_it_encodes():
    images = torch.rand(2, 1, 24, 40) / 20 + 0.4
    codes, log_det = Glow.load(shipped("glow-grey")).encode(images)
    decoded, back = Glow.load(shipped("glow-grey")).fold().decode(codes)
    assert torch.allclose(decoded, images, atol=1e-3)
    assert torch.allclose(back, -log_det, rtol=1e-3)


def test_the_paper_s_glow():
    recipe = PaperGlowRecipe(3, 64, True, width=8)
    assert (recipe.network.config["depth"], recipe.network.config["levels"]) == (32, 4)
    assert [recipe.rate * recipe.rate_factor(step, 0.9) for step in (4999, 20_000)] == pytest.approx([5e-5, 1e-4])


def test_denoiser(tiles, tmp_path, grey):
    first, last = trained(DenoiserRecipe(1, 16, 8), torch.cat([tiles, drawings(8, 32, 1)]), tmp_path, 100)
    assert last["psnr_at_0.1"] > first["psnr_at_0.1"] + 3
    assert fpinv.solve(grey, "denoiser", weights=tmp_path, steps=20).summary["psnr"] > 26


def test_dcgan(folder, tmp_path):
    recipe = DCGANRecipe(1, 8)
    recipe.rate = 3e-3
    dim = read_tiles([folder], 64, True, 64, False) // 4
    first, last = trained(recipe, dim, tmp_path, 80)
    assert last["psnr_of_fit"] > first["psnr_of_fit"] + 3


def test_the_generator_for_any_microscope(folder, tmp_path, slide):
    recipe = RefinerRecipe(64, fpinv.Setup.of(microscope_setup(5)), 8)
    first, last = trained(recipe, read_tiles([folder], 64, False, 64, False), tmp_path, 60, batch=4)
    assert last["amplitude_l1"] < min(first["amplitude_l1"], last["given_amplitude_l1"])
    assert fpinv.solve(slide, "supervised", weights=tmp_path).summary["residual"] < 0.01


@pytest.mark.parametrize("architecture", ["resnet", pytest.param("densenet", marks=pytest.mark.slow)])
def test_the_thesis_s_networks_keep_to_their_microscope(folder, tmp_path, slide, architecture):
    first, last = trained(
        ThesisRecipe(architecture, 48, slide.setup, 4),
        read_tiles([folder], 48, False, 64, False),
        tmp_path,
        120,
        batch=3,
    )
    assert last["amplitude_l1"] < 0.8 * first["amplitude_l1"]
    alone, refined = (
        fpinv.solve(slide, "supervised", weights=tmp_path, steps=steps).summary["residual"] for steps in (0, None)
    )
    assert refined < alone / 2
    noisy = replace(slide, frames=np.random.default_rng(0).poisson(60 * slide.frames + 3).astype(np.uint16))
    assert fpinv.solve(noisy, "tv", steps=1, calibrate=False).summary["cleaning"]["frames_with_only_noise"]
    assert np.isfinite(fpinv.solve(noisy, "supervised", weights=tmp_path, steps=0, calibrate=False).field).all()
    with pytest.raises(fpinv.InputError, match=r"na = 0\.055, not 0\.05"):
        fpinv.solve(replace(slide, setup=slide.setup.changed(optics={"na": 0.05})), "supervised", weights=tmp_path)
    with pytest.raises(fpinv.InputError, match="other LED positions"):
        fpinv.solve(replace(slide, setup=slide.setup.changed(leds={"pitch_mm": 5})), "supervised", weights=tmp_path)


@pytest.mark.parametrize(("architecture", "millions"), [("resnet", 2 * 41), ("densenet", 68)])
def test_the_thesis_s_sizes(architecture, millions):
    with torch.device("meta"):
        network = Generator(architecture, 96, geometry_of(fpinv.Setup.of(microscope_setup(15)), 4))
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(1e6 * millions, rel=0.15)


def test_a_killed_run_goes_on_from_its_checkpoint(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr("fpinv.training.loop.CHECKPOINT_SECONDS", 0)
    seen = []

    def killed(progress, _):
        seen.append(progress)
        if len(seen) == 4:
            raise SystemExit

    with pytest.raises(SystemExit):
        train(DenoiserRecipe(1, 8, 2), tiles, tmp_path, Budget(5), CPU, callback=killed)
    log = train(DenoiserRecipe(1, 8, 2), tiles, tmp_path, Budget(5), CPU, callback=killed)
    assert seen == pytest.approx([0, 0.2, 0.4, 0.6, 0.6, 0.8])
    assert [entry["step"] for entry in log] == [1, 2, 3, 4, 5]
    with pytest.raises(fpinv.InputError, match="choose another folder"):
        train(DenoiserRecipe(1, 8, 4), tiles, tmp_path, Budget(5), CPU)


@pytest.mark.slow
def test_two_processes_train_together(folder, tmp_path):
    options = [
        "--patches",
        "--size",
        "16",
        "--depth",
        "1",
        "--width",
        "4",
        "--batch",
        "4",
        "--steps",
        "6",
        "--device",
        "cpu",
        "-o",
        tmp_path,
    ]
    subprocess.run([*TORCHRUN, "-m", "fpinv", "train", "glow", folder, *options], check=True, timeout=200)
    assert json.loads((tmp_path / "log.json").read_text())[-1]["step"] == 6
    assert Glow.load(tmp_path).config["width"] == 4


def test_wrong_weights_are_named(tmp_path, grey):
    (tmp_path / "cut.safetensors").write_bytes(shipped("glow-grey").read_bytes()[:100_000])
    for weights, message in [
        (tmp_path / "cut.safetensors", "cut off"),
        (shipped("dcgan-faces"), "holds dcgan weights"),
        (shipped("glow-faces"), "3 channel"),
    ]:
        with pytest.raises(fpinv.InputError, match=message):
            fpinv.solve(grey, "glow", weights=weights)
    with pytest.raises(fpinv.InputError, match="between 1 and 256"):
        GaussianDenoiser(1, 10**6)


def test_shipped_weights_keep_to_their_budget_and_have_cards():
    files = list(shipped("any").parent.glob("*.safetensors"))
    assert len(files) == 7
    assert sum(file.stat().st_size for file in files) < 32e6
    assert all(file.stat().st_size < 15e6 and file.with_suffix(".md").is_file() for file in files)


def test_a_folder_goes_on_only_with_its_own_training(tiles, tmp_path):
    def attempt(tiles, steps, start=None):
        return train(DenoiserRecipe(1, 8, 2), tiles, tmp_path / "out", Budget(steps), CPU, start=start)

    for name in ("first", "second"):
        GaussianDenoiser(1, 2).save(tmp_path / name)
    attempt(tiles, 1, tmp_path / "first")
    with pytest.raises(fpinv.InputError, match="on other images"):
        attempt(tiles[1:], 1)
    for start in (tmp_path / "second", tmp_path / "out"):
        with pytest.raises(fpinv.InputError, match="did not start from these weights"):
            attempt(tiles, 1, start)
    attempt(tiles, 2)
    assert [entry["step"] for entry in attempt(tiles, 3, tmp_path / "first")] == [1, 2, 3]


def test_a_finished_training_says_so_and_never_learns_its_own_samples(run, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "images")
    command = ["train", "denoiser", "images", "--size", 8, "--width", 2, "--steps", 1, "-o", "images"]
    (tmp_path / "images/log.json").write_text("mine")
    assert "log.json: was not written by fpinv" in run(*command, fails=True)
    (tmp_path / "images/log.json").unlink()
    assert "already finished" not in run(*command)
    assert "already finished" in run(*command)


def test_a_finished_checkpoint_of_unknown_images_is_not_passed_off_as_trained(tiles, tmp_path):
    shutil.copy(Path(__file__).parent / "stored/v1/checkpoint.safetensors", tmp_path)
    with pytest.raises(fpinv.InputError, match="unknown images"):
        train(DenoiserRecipe(1, 8, 1), tiles, tmp_path, Budget(2), CPU)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_resumed_checkpoint_is_not_kept_mapped(tiles, tmp_path):
    """Windows could not replace it."""
    mapped = []
    for steps in (1, 2):
        train(
            *(DenoiserRecipe(1, 8, 2), tiles, tmp_path, Budget(steps), CPU),
            callback=lambda *_: mapped.append(str(tmp_path) in Path("/proc/self/maps").read_text()),
        )
    assert mapped == [False, False]


def test_deep_images_train_as_their_eight_bit_twins(pictures, tmp_path):
    eight = (255 * pictures[0][:32, :64]).round()
    twins = {"a.png": eight.astype("u1"), "b.png": (eight * 4095 / 255).round().astype("u2"), "c.tif": eight}
    for name, pixels in twins.items():
        Image.fromarray(pixels).save(tmp_path / name)
        assert np.array_equal(torch.cat(list(read_tiles([tmp_path / name], 32, False, 32, False)), 2)[0], eight)
