"""Options and the progress bar that the commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seed of all randomness.")]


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
