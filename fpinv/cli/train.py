"""`fpinv train`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from fpinv.cli.common import Device, Seed, progress_bar
from fpinv.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from fpinv.training.loop import Recipe

DEFAULT_MINUTES = 10

app = typer.Typer(help="Train a prior on your own images. Run it again to resume.", no_args_is_help=True)

Images = Annotated[list[Path], Argument(help="Folders of images, or image files.", show_default=False)]
Output = Annotated[Path | None, Option("--output", "-o", help="Folder to write. [default: out/KIND]")]
Steps = Annotated[int | None, Option(min=1, help="Stop after this many steps in all.")]
Minutes = Annotated[float | None, Option(min=0.001, help=f"Stop after this long. [default: {DEFAULT_MINUTES}]")]
Batch = Annotated[int | None, Option(min=1, help="Images a step, for each process.")]
Rate = Annotated[float | None, Option(min=1e-9, help="Peak learning rate.")]
Width = Annotated[int | None, Option(min=1, help="Channels inside the network.")]
Size = Annotated[int, Option(min=8, max=1024, help="Side of the training images or patches, in pixels.")]
Sheet = Annotated[int | None, Option(min=8, help="Each file is a sheet of square images of this side.")]
Grey = Annotated[bool, Option("--grey", help="Convert colour images to grey.")]
Weights = Annotated[Path | None, Option(help="Start from these weights, to fine-tune them.")]
Drawings = Annotated[float, Option(min=0, max=1, help="Add this share of random text, bars and shapes.")]


@app.command()
def glow(
    images: Images,
    output: Output = None,
    steps: Steps = None,
    minutes: Minutes = None,
    size: Size = 64,
    patches: Annotated[bool, Option("--patches", help="Learn patches, not whole images: serves any size.")] = False,
    preset: Annotated[Literal["small", "paper"], Option(help="paper: K = 32, L = 4, rate 1e-4.")] = "small",
    depth: Annotated[int | None, Option(min=1, help="Steps on each scale (K).")] = None,
    levels: Annotated[int | None, Option(min=1, help="Scales (L).")] = None,
    width: Width = None,
    batch: Batch = None,
    rate: Rate = None,
    sheet: Sheet = None,
    grey: Grey = False,
    drawings: Drawings = 0.0,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """A normalising flow, for --prior glow."""
    from fpinv.training.images import read_tiles
    from fpinv.training.recipes import GlowRecipe, PaperGlowRecipe

    tiles = read_tiles(images, size, not patches, sheet, grey)
    recipe = PaperGlowRecipe if preset == "paper" else GlowRecipe
    sizes = _given(depth=depth, levels=levels, width=width)
    _train(
        lambda: recipe(tiles.shape[1], size, not patches, **sizes),
        *(tiles, drawings, output, steps, minutes, batch, rate, device, seed),
    )


@app.command()
def dcgan(
    images: Images,
    output: Output = None,
    steps: Steps = None,
    minutes: Minutes = None,
    width: Width = None,
    batch: Batch = None,
    rate: Rate = None,
    sheet: Sheet = None,
    grey: Grey = False,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """A generator of 64 x 64 images, for --prior dcgan."""
    from fpinv.training.images import read_tiles
    from fpinv.training.recipes import DCGANRecipe

    tiles = read_tiles(images, DCGANRecipe.size, True, sheet, grey)
    _train(
        lambda: DCGANRecipe(tiles.shape[1], **_given(width=width)),
        *(tiles, 0.0, output, steps, minutes, batch, rate, device, seed),
    )


@app.command()
def denoiser(
    images: Images,
    output: Output = None,
    steps: Steps = None,
    minutes: Minutes = None,
    size: Size = 64,
    width: Width = None,
    batch: Batch = None,
    rate: Rate = None,
    sheet: Sheet = None,
    grey: Grey = False,
    drawings: Drawings = 0.0,
    weights: Weights = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """A Gaussian denoiser, for --prior denoiser."""
    from fpinv.training.images import read_tiles
    from fpinv.training.recipes import DenoiserRecipe

    tiles = read_tiles(images, size, False, sheet, grey)
    _train(
        lambda: DenoiserRecipe(tiles.shape[1], size, **_given(width=width)),
        *(tiles, drawings, output, steps, minutes, batch, rate, device, seed, weights),
    )


@app.command()
def supervised(
    images: Images,
    setup: Annotated[str | None, Option(help="The microscope's setup file or preset. [default: random ones]")] = None,
    architecture: Annotated[
        Literal["unet", "resnet", "densenet"], Option(help="unet serves any microscope; the thesis's two need --setup.")
    ] = "unet",
    preset: Annotated[Literal["small", "thesis"], Option(help="thesis: its sizes and its schedule.")] = "small",
    output: Output = None,
    steps: Steps = None,
    minutes: Minutes = None,
    size: Size = 256,
    width: Width = None,
    batch: Batch = None,
    rate: Rate = None,
    sheet: Sheet = None,
    drawings: Drawings = 0.0,
    weights: Weights = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """A generator of a microscope's field, for --prior supervised."""
    from fpinv.io.setups import read_setup
    from fpinv.training.images import read_tiles
    from fpinv.training.supervised import PublishedThesisRecipe, RefinerRecipe, ThesisRecipe

    microscope, sizes = read_setup(setup) if setup else None, _given(width=width)

    def build() -> "Recipe":
        if architecture == "unet" and preset == "small":
            return RefinerRecipe(size, microscope, **sizes)
        if architecture == "unet" or microscope is None:
            raise InputError("the thesis's networks need --architecture resnet or densenet, and a --setup")
        return (PublishedThesisRecipe if preset == "thesis" else ThesisRecipe)(architecture, size, microscope, **sizes)

    tiles = read_tiles(images, size, False, sheet, True)
    _train(build, tiles, drawings, output, steps, minutes, batch, rate, device, seed, weights)


@app.command()
def specimen(
    sources: Annotated[
        list[Path], Argument(help="Your result folders, to fine-tune on; or else photographs.", show_default=False)
    ],
    output: Output = None,
    steps: Steps = None,
    minutes: Minutes = None,
    width: Width = None,
    batch: Batch = None,
    rate: Rate = None,
    sheet: Sheet = None,
    weights: Annotated[Path | None, Option(help="Start from these. [default: for results, the shipped ones]")] = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """A microscope's prior, for --prior specimen. It also learns from cells, beads and targets that it draws."""
    from fpinv.networks.weights import shipped
    from fpinv.training.images import read_tiles
    from fpinv.training.learned import FINE_TUNING_RATE, PHOTOGRAPH_PX, SpecimenRecipe
    from fpinv.training.results import read_specimens, result_files

    if files := result_files(sources):
        tiles, weights = read_specimens(files), weights or (None if width else shipped("specimen"))
    else:
        tiles = read_tiles(sources, PHOTOGRAPH_PX, False, sheet, True)
    rate = rate or (FINE_TUNING_RATE if weights else None)
    _train(
        lambda: SpecimenRecipe(tiles.shape[-1], **_given(width=width)),
        *(tiles, 0.0, output, steps, minutes, batch, rate, device, seed, weights),
    )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _train(
    build: Callable[[], "Recipe"],
    tiles: "Tensor",
    drawn_share: float,
    output: Path | None,
    steps: int | None,
    minutes: float | None,
    batch: int | None,
    rate: float | None,
    device: str,
    seed: int,
    weights: Path | None = None,
) -> None:
    import torch

    from fpinv.devices import choose_device
    from fpinv.networks.weights import FILE_NAME
    from fpinv.training.drawings import drawings
    from fpinv.training.loop import Budget, train

    torch.manual_seed(seed)
    recipe = build()
    recipe.batch, recipe.rate = batch or recipe.batch, rate or recipe.rate
    if count := round(drawn_share * len(tiles)):
        tiles = torch.cat([tiles, drawings(count, tiles.shape[-1], tiles.shape[1])])
    folder = output or Path("out", recipe.network.kind)
    budget = Budget(steps, minutes or (None if steps else DEFAULT_MINUTES))
    shares = []

    def report(done: float, loss: float) -> None:
        shares.append(done)
        show("training", done, f"loss {loss:.4f}")

    with progress_bar() as show:
        log = train(recipe, tiles, folder, budget, choose_device(device), seed, report, weights)
    if log and os.environ.get("RANK", "0") == "0":
        if not shares:
            print("This training had already finished. To go on, give more --steps or --minutes.")
        print(", ".join(f"{name} {value:.5g}" for name, value in log[-1].items()))
        print(f"Weights: {folder / FILE_NAME}")
