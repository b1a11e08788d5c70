"""`fpinv init`, `fpinv simulate`, `fpinv inspect`, `fpinv calibrate` and `fpinv compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fpinv.cli.common import Device, Overwrite, Seed, Settings, SetupFile, listed, numbers, progress_bar, settings_from


def init(
    data: Annotated[Path, Argument(help="A folder or a file of frames.", show_default=False)],
    output: Annotated[
        Path | None, Option("--output", "-o", help="File to write. [default: setup.toml in or beside DATA]")
    ] = None,
) -> None:
    """Write a first setup.toml, with what the files reveal."""
    import tomllib

    from fpinv.io.setups import UNFILLED, unfilled_keys
    from fpinv.tools.first_setup import write_first_setup

    path = write_first_setup(data, output)
    keys = unfilled_keys(tomllib.loads(path.read_text("utf-8")))
    todo = f' In it, replace "{UNFILLED}" with the value of {", ".join(keys)}.' if keys else ""
    print(f"Wrote {path}.{todo}\nNext: fpinv inspect {data}{f' --setup {path}' if output else ''}")


def simulate(
    image: Annotated[Path, Argument(help="The scene, or a field's amplitude.", show_default=False)],
    setup: Annotated[str, Option(help="A setup file, or a preset: standard, faces or microscope.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")],
    phase: Annotated[Path | None, Option(help="A field's phase; white is 2 pi.")] = None,
    ratio: Annotated[float, Option(help="The share of the pixels to keep.")] = 1.0,
    noise: Annotated[float, Option(help="The deviation of Gaussian noise on the amplitude.")] = 0.0,
    photons: Annotated[float | None, Option(help="Add shot noise, with this many photons in a white pixel.")] = None,
    upsample: Annotated[int | None, Option(min=1, help="How much smaller a microscope's frames are.")] = None,
    lab: Annotated[bool, Option("--lab", help="As a lab gets them: counts, real borders, a misaligned panel.")] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make the frames that an instrument would measure."""
    from fpinv import simulation
    from fpinv.io.captures import save_capture

    capture = simulation.simulate(image, setup, phase, ratio, noise, photons, upsample, seed, lab)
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
    from fpinv.io.captures import load_series
    from fpinv.tools import inspection

    series = load_series(data, setup)
    found = inspection.inspect(series.capture())
    picture = found.save(output)
    if len(series) > 1:
        print(f"{series.name} holds {series.extent}; this is the first capture.")
    print(found, f"Open {picture}", sep="\n")
    if found.mistakes:
        raise typer.Exit(1)


def calibrate(
    data: Annotated[
        Path, Argument(help="A folder or a file of frames, of any specimen with detail.", show_default=False)
    ],
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")],
    setup: SetupFile = None,
    blank: Annotated[Path | None, Option(help="Frames of bare glass, to take out the light's own unevenness.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Measure a microscope once, for `fpinv solve --calibration`."""
    from fpinv.instruments.microscope.calibration.setups import changes
    from fpinv.io.calibrations import check_unused
    from fpinv.tools import calibrating

    check_unused(output, overwrite)
    with progress_bar() as show:
        found = calibrating.calibrate(
            data, blank, setup=setup, device=device, callback=lambda progress: show(progress.stage, progress.share, "")
        )
    found.save(output, overwrite)
    for stated, channel in zip(found.stated.by_wavelength(), found.channels, strict=True):
        print(f"{stated.microscope[0].wavelength_nm:g} nm: {listed(changes(stated, channel))}")
    print(*(f"note: {note}" for note in found.notes), f"Next: fpinv solve DATA --calibration {output}", sep="\n")


def compare(
    images: Annotated[
        list[Path] | None,
        Argument(help="Image files or folders, or real captures. [default: bundled images]"),
    ] = None,
    methods: Annotated[
        str,
        Option(
            help="Priors and baselines, each as [label=]name[@key=value...]. "
            "The usual are iera,gs,tv,glow,auto; for a microscope, gs,epry,auto,supervised."
        ),
    ] = "usual",
    prior: Annotated[
        list[str] | None, Option(help="Add a prior or a solver of your own, as module:name or file.py:name.")
    ] = None,
    ratios: Annotated[
        str | None, Option(help="Shares of the pixels to keep, without noise. [default: 0.25% to 10%]")
    ] = None,
    noises: Annotated[str | None, Option(help="Noise levels, each at --noise-ratio. [default: 1% to 10%]")] = None,
    noise_ratio: Annotated[float, Option(help="The share of the pixels that the noisy conditions keep.")] = 0.2,
    photons: Annotated[str, Option(help="Photons in a white pixel. [a microscope's default: 100,1000,10000]")] = "",
    leds: Annotated[str, Option(help="Numbers of a microscope's LEDs, from the axis outwards.")] = "",
    frames: Annotated[str, Option(help="Numbers of frames, among which all the LEDs are shared.")] = "",
    flaws: Annotated[str, Option(help="Multiples of a lab's usual misalignment, which the solvers are not told.")] = "",
    base: Annotated[
        list[str] | None,
        Option(metavar="QUANTITY=VALUE", help="What holds while another is swept. [default: photons=10000]"),
    ] = None,
    phase_rad: Annotated[float, Option(help="A microscope's image takes the next one as a phase of this range.")] = 1.5,
    repeats: Annotated[int, Option(help="Draw masks, noise and flaws so many times, for error bars.")] = 1,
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

    pairs = (pair.partition("=") for pair in base or [])
    with progress_bar() as show:
        scores = comparison.compare(
            images,
            [name.strip() for name in methods.split(",") if name.strip()] + (prior or []),
            None if ratios is None else numbers(ratios, "--ratios"),
            None if noises is None else numbers(noises, "--noises"),
            noise_ratio,
            setup,
            output,
            progress=lambda name, done: show(name, done, ""),
            repeats=repeats,
            photons=numbers(photons, "--photons"),
            leds=numbers(leds, "--leds"),
            frames=numbers(frames, "--frames"),
            flaws=numbers(flaws, "--flaws"),
            base={key: next(iter(numbers(value, f"--base {key}")), math.nan) for key, _, value in pairs},
            phase_rad=phase_rad,
            steps=steps,
            device=device,
            seed=seed,
            settings=settings_from(settings),
        )
    print(scores, scores.caption, f"Open {output / 'curves.png'} and {output / 'grid.png'}", sep="\n")
