"""Argument parsing and progress. Heavy imports wait inside the commands, so that --help is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from fpinv.cli import solve, tools, train
from fpinv.errors import InputError, first_line

app = typer.Typer(
    help="Fourier ptychography: phaseless low-resolution frames in, one high-resolution image out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("fpinv"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for command in (solve.solve, tools.simulate, tools.inspect, tools.compare):
    app.command()(command)
app.add_typer(train.app, name="train")


def program() -> None:
    """`main` as the whole life of a process."""
    # Importing PyTorch makes a million lasting objects. Tracing them again and again is slow, and so is freeing them.
    gc.set_threshold(50_000)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare PyTorch's large arrays most page faults
    atexit.register(gc.freeze)
    main()


def main() -> None:
    try:
        app(prog_name="fpinv")
    except InputError as error:
        sys.exit(f"fpinv: {first_line(error)}")
    except (OSError, MemoryError, RuntimeError) as error:
        # PyTorch and HDF5 report these two as plain runtime errors.
        if "No space left" in str(error):
            sys.exit("fpinv: the disk is full; earlier results are whole, so free some space and run again")
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error):
            sys.exit("fpinv: out of memory; use a smaller --tile or --batch, a crop, or fewer captures at once")
        if isinstance(error, RuntimeError):
            raise
        sys.exit(f"fpinv: {first_line(error)}")
