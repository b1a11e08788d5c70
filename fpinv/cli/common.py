"""Options and the progress bar that the commands share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Option

from fpinv.errors import InputError

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seed of all randomness.")]
SetupFile = Annotated[str | None, Option(help="A setup file or preset. [default: setup.toml in or beside DATA]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a prior's or method's setting.")
]


def settings_from(pairs: list[str] | None) -> dict[str, str]:
    if bad := [pair for pair in pairs or [] if "=" not in pair]:
        raise InputError(f"--set {bad[0]}: write it as KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or [])}


def numbers(text: str, option: str) -> list[float]:
    """From text like 0.01,0.02 or 1%,2%."""
    try:
        values = [
            float(part.strip().removesuffix("%")) / (100 if "%" in part else 1)
            for part in text.split(",")
            if part.strip()
        ]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} {text}: give numbers with commas between them")
    return values


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, str], None]]:
    """Yields a function of a title, the share that is done and a remark."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    title, remark = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[remark]}"))
    columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), remark)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1.001, remark="")  # a finished task's clock would stop
        yield lambda text, done, note: bar.update(task, description=text, completed=done, remark=note)


def listed(found: Mapping[str, Any]) -> str:
    """In one line, without what is empty or zero."""
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in found.items() if value
    )
