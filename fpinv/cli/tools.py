"""`fpinv simulate`, `fpinv inspect` and `fpinv compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fpinv.cli.common import Device, Overwrite, Seed, Settings, SetupFile, numbers, progress_bar, settings_from


def simulate(
    image: Annotated[Path, Argument(help="The scene, or a field's amplitude.", show_default=False)],
    setup: Annotated[str, Option(help="A setup file, or a preset: standard, faces or microscope.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")],
    phase: Annotated[Path | None, Option(help="A field's phase; white is 2 pi.")] = None,
    ratio: Annotated[float, Option(help="The share of the pixels to keep.")] = 1.0,
    noise: Annotated[float, Option(help="The deviation of Gaussian noise on the amplitude.")] = 0.0,
    photons: Annotated[float | None, Option(help="Add shot noise, with this many photons in a white pixel.")] = None,
    upsample: Annotated[int | None, Option(min=1, help="How much smaller a microscope's frames are.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make the frames that an instrument would measure."""
    from fpinv import simulation
    from fpinv.io.captures import save_capture

    capture = simulation.simulate(image, setup, phase, ratio, noise, photons, upsample, seed)
    save_capture(capture, output, overwrite)
    print(
        f"Wrote {capture.frames.shape[0]} frames of {capture.size[0]} x {capture.size[1]}. Next: fpinv solve {output}"
    )


def inspect(
    data: Annotated[Path, Argument(help="A folder or a file of frames.", show_default=False)],
    setup: SetupFile = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")] = Path("out"),
) -> None:
    """Check a capture against its setup. The exit status is 1 if the setup needs mending."""
    from fpinv.io.captures import load
    from fpinv.tools import inspection

    found = inspection.inspect(load(data, setup))
    picture = found.save(output)
    print(found, f"Open {picture}", sep="\n")
    if found.mistakes:
        raise typer.Exit(1)


def compare(
    images: Annotated[list[Path] | None, Argument(help="Image files or folders. With none, bundled ones.")] = None,
    methods: Annotated[
        str, Option(help="Priors and baselines; name@key=value changes a setting.")
    ] = "iera,tv,glow,auto",
    prior: Annotated[
        list[str] | None, Option(help="Add a prior of your own, as module:Class or file.py:Class.")
    ] = None,
    ratios: Annotated[str, Option(help="Shares of the pixels to keep, without noise.")] = "0.01,0.02,0.03,0.05,0.1",
    noises: Annotated[str, Option(help="Noise levels, each at --noise-ratio.")] = "0.01,0.025,0.05,0.075,0.1",
    noise_ratio: Annotated[float, Option(help="The share of the pixels that the noisy conditions keep.")] = 0.2,
    setup: Annotated[
        str | None, Option(help="A setup file or preset. [default: the paper's, scaled to each image]")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder to write; a second run goes on from it.")] = Path(
        "out/compare"
    ),
    steps: Annotated[int | None, Option(help="The most steps that any method takes.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Score methods x conditions x images, as tables and figures."""
    from fpinv.tools import comparison

    with progress_bar() as show:
        scores = comparison.compare(
            images,
            [name.strip() for name in methods.split(",") if name.strip()] + (prior or []),
            numbers(ratios, "--ratios"),
            numbers(noises, "--noises"),
            noise_ratio,
            setup,
            output,
            progress=lambda name, done: show(name, done, ""),
            steps=steps,
            device=device,
            seed=seed,
            settings=settings_from(settings),
        )
    print(scores, f"Open {output / 'curves.png'} and {output / 'grid.png'}", sep="\n")
