"""`fpinv solve`."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fpinv.cli.common import Device, Overwrite, Seed, Settings, SetupFile, listed, numbers, progress_bar, settings_from
from fpinv.errors import InputError, first_line

if TYPE_CHECKING:
    from fpinv.result import Result
    from fpinv.solvers.driver import Progress
    from fpinv.tools.series_folders import SeriesProgress

INTERRUPTED = 130


def solve(
    data: Annotated[
        list[Path] | None,
        Argument(help="Folders or files of frames, each a capture or a series. With none, a sample is simulated."),
    ] = None,
    setup: SetupFile = None,
    prior: Annotated[
        str,
        Option(
            help="auto, none, tv, specimen, dip, decoder, glow, dcgan, denoiser, diffusion, supervised, start "
            "or module:Class."
        ),
    ] = "auto",
    method: Annotated[
        str | None,
        Option(
            help="iera, copram, block-copram, gs, epry, dpc, invertible-ptych, untrained-ptych, deep-ptych "
            "or module:name."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Folder to write. [default: a new one in out/]")
    ] = None,
    device: Device = "auto",
    seed: Seed = 0,
    steps: Annotated[
        int | None, Option(help="The most steps that the prior or method takes. A few give a quick look.")
    ] = None,
    weights: Annotated[Path | None, Option(help="Weights from `fpinv train`.")] = None,
    truth: Annotated[Path | None, Option(help="An image to score against. No solver sees it.")] = None,
    calibrate: Annotated[bool, Option(help="Refine a microscope's LEDs and pupil.")] = True,
    calibration: Annotated[
        Path | None,
        Option(help="Reuse the folder that `fpinv calibrate` wrote, or a result's. Focus is still refined."),
    ] = None,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Also write each pixel's error bars.")] = False,
    upsample: Annotated[int | None, Option(help="The result's pixels for each of a frame's.")] = None,
    overwrite: Overwrite = False,
    noise_level: Annotated[
        float | None, Option(help="The deviation of a measured amplitude. [default: estimated]")
    ] = None,
    strength: Annotated[float, Option(help="Multiplies the prior's weight.")] = 1.0,
    init: Annotated[Path | None, Option(help="An image to start from.")] = None,
    settings: Settings = None,
    loss: Annotated[str | None, Option(help="amplitude, poisson or module:function.")] = None,
    tile: Annotated[
        int | None, Option(help="A tile's side in the frames' pixels. [default: up to 320, above 500]")
    ] = None,
    unwrap: Annotated[bool, Option("--unwrap", help="Also write the unwrapped phase.")] = False,
    refocus: Annotated[
        str | None, Option(metavar="Z,Z,...", help="Also write a z-stack, at these micrometres.")
    ] = None,
    optical_path: Annotated[bool, Option("--optical-path", help="Also write the optical path, in nanometres.")] = False,
    zarr: Annotated[bool, Option("--zarr", help="Write the images as OME-Zarr, not OME-TIFF.")] = False,
    frc: Annotated[bool, Option("--frc", help="Measure the resolution from two halves of the data.")] = False,
) -> None:
    """Reconstruct an image from frames. The exit status is 1 if a verdict is "failed"."""
    from fpinv.io.captures import are_colours
    from fpinv.report.folder import summary_in
    from fpinv.samples import sample_capture
    from fpinv.tools.folders import solve_into

    distances, changes = numbers(refocus, "--refocus") if refocus else [], settings_from(settings)
    captures: list[Any] = [data] if data and are_colours(data, setup) else data or []
    names = _names([data[0].resolve().parent] if captures != data else data) if data else ["sample"]
    folders = [output] if output and len(names) == 1 else [(output or Path("out")) / name for name in names]
    with progress_bar() as show:
        progress = _Progress(show)
        tally = solve_into(
            captures or [sample_capture(method or prior, setup, seed)],
            folders,
            setup=setup,
            truth=truth,
            numbered=not output,
            overwrite=overwrite,
            unwrap=unwrap,
            refocus_um=distances,
            optical_path=optical_path,
            zarr=zarr,
            frc=frc,
            callback=progress.step,
            on_time=progress.time,
            on_saved=_print_summary,
            prior=prior,
            method=method,
            device=device,
            seed=seed,
            steps=steps,
            weights=weights,
            calibrate=calibrate,
            calibration=calibration,
            uncertainty=uncertainty,
            upsample=upsample,
            noise_level=noise_level,
            strength=strength,
            init=init,
            tile=tile,
            settings=changes,
            loss=loss,
        )
    for folder in tally.already_solved:
        _print_lines([*_verdict(summary_in(folder)), ("kept", f"{folder}, which holds this result already")])
    _print_lines([("open", sheet) for sheet in tally.overviews])
    for name, error in tally.failures:
        line = first_line(error)
        print(f"fpinv: {line}" if line.startswith(name) else f"fpinv: {name}: {line}", file=sys.stderr)
    if tally.interrupted:
        best = f"the best image so far is in {tally.saved[-1]}" if tally.saved else "nothing was saved"
        later = ", and the same command goes on" if progress.series else ""
        print(f"fpinv: interrupted; {best}{later}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    if tally.failures:
        count = max(len(names), len([*tally.failures, *tally.saved, *tally.already_solved]))
        raise InputError(f"{len(tally.failures)} of {count} captures failed; mend them, and run this again")
    if failed := tally.judged_failed:
        more = f" and {len(failed) - 1} more" if failed[1:] else ""
        raise InputError(f'{failed[0]}{more}: the verdict is "failed"; the notes in summary.json say why')


@dataclass
class _Progress:
    """A series' is shown in the bar or, where there is no terminal to draw one, in a line for each capture."""

    show: Callable[[str, float, str], None]
    series: "SeriesProgress | None" = None

    def step(self, progress: "Progress") -> None:
        if (series := self.series) and series.done < series.total:
            self.show(progress.stage, series.done / series.total, self._remark(series))
        else:
            self.show(progress.stage, progress.share, f"loss {progress.loss.mean():.4g}")

    def time(self, series: "SeriesProgress") -> None:
        self.series = series
        self.show(
            "saving" if series.done == series.total else "reading", series.done / series.total, self._remark(series)
        )
        if not sys.stderr.isatty():
            verdict = f" ({series.summary['verdict']})" if "verdict" in series.summary else ""
            print(f"{series.name}{verdict}: {self._remark(series)}\n", end="", file=sys.stderr, flush=True)

    @staticmethod
    def _remark(series: "SeriesProgress") -> str:
        from fpinv.report.series import duration

        return f"{series.done} of {series.total} done, about {duration(round(series.seconds_left))} left"


def _names(data: list[Path]) -> list[str]:
    """Each capture's stem; where stems clash, with its folder's name before it."""
    paths = [path.resolve() for path in data]
    stems = [path.name if path.is_dir() else path.stem for path in paths]
    counts = Counter(stem.lower() for stem in stems)
    names = [
        f"{path.parent.name}-{stem}" if counts[stem.lower()] > 1 else stem
        for path, stem in zip(paths, stems, strict=True)
    ]
    if len({name.lower() for name in names}) < len(names):
        raise InputError("two of the captures would be written to one folder; rename one, or solve them apart")
    return names


def _print_summary(result: "Result", folder: Path) -> None:
    from fpinv.report.folder import REPORT_FILE, summary_in
    from fpinv.report.series import SHEET_FILE, duration

    summary = summary_in(folder)
    name = ", ".join(summary[key] for key in ("name", "position") if key in summary)
    lines = {
        "solved": f"{name} with {summary.get('prior') or summary['method']} on {summary['device']}: "
        f"{summary['steps']} steps ({summary['stop_reason']}), {summary['solve_seconds']:.1f} s",
        "image": " x ".join(map(str, result.stored_field.shape))
        + (f", pixels of {result.pixel_um:.4g} um" if result.pixel_um else ""),
        "fit": f"residual {summary['residual']:.3g}, noise level {summary['noise_level']:.3g}",
    }
    if "times" in summary:
        step = f", {duration(summary['time_step_s'])} apart" if summary["time_step_s"] else ""
        lines["times"] = f"{summary['times_finished']} of {summary['times']}{step}"
    if "psnr" in summary:
        lines["score"] = f"PSNR {summary['psnr']:.2f} dB, SSIM {summary['ssim']:.4f}"
    lines |= {topic: said for topic in ("cleaning", "calibration") if (said := listed(summary.get(topic) or {}))}
    if "resolution_um" in summary:
        lines["resolution"] = f"periods down to {summary['resolution_um']:.3g} um"
    notes = [("note", note) for note in summary.get("notes", [])]
    picture = folder / (SHEET_FILE if "times" in summary else REPORT_FILE)
    _print_lines([*_verdict(summary), *notes, *lines.items(), ("open", picture)])


def _verdict(summary: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [("verdict", summary["verdict"])] if "verdict" in summary else []


def _print_lines(lines: list[tuple[str, object]]) -> None:
    """At once, so that no other process's come between them."""
    print("".join(f"{topic:<12}{text}\n" for topic, text in lines), end="", flush=True)
