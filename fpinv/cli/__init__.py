"""Argument parsing and progress. Heavy imports wait inside the commands, so that --help is instant."""

import atexit
import errno
import gc
import io
import logging
import os
import re
import sys
from typing import Annotated

import typer

from fpinv.cli import design, solve, tools, train
from fpinv.errors import NO_ROOM, InputError, first_line

# PyTorch raises a plain runtime error: on a GPU, on Linux and macOS, and on Windows.
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad.alloc")
SHORT_WRITE = re.compile(r"No space left|\d+ requested and \d+ written")  # PyTorch and NumPy give no error number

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


for command in (solve.solve, tools.init, tools.simulate, tools.inspect, tools.calibrate, tools.compare):
    app.command()(command)
app.command()(design.design)
app.add_typer(train.app, name="train")


def program() -> None:
    """`main` as the whole life of a process."""
    # Importing PyTorch makes a million lasting objects. Tracing them again and again is slow, and so is freeing them.
    gc.set_threshold(50_000)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare PyTorch's large arrays most page faults
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold what the terminal cannot show
    for library in ("tifffile", "imagecodecs"):  # what matters of their warnings is refused in one line
        logging.getLogger(library).addHandler(logging.NullHandler())
    main()


def main() -> None:
    try:
        app(prog_name="fpinv")
    except InputError as error:
        sys.exit(f"fpinv: {first_line(error)}")
    except (OSError, MemoryError, RuntimeError) as error:
        if (number := getattr(error, "errno", None)) in NO_ROOM or SHORT_WRITE.search(str(error)):
            cause = NO_ROOM.get(number or 0, "the disk is full, or limits a file's size")
            sys.exit(f"fpinv: {cause}; earlier results are whole, so make room and run again")
        if isinstance(error, MemoryError) or number == errno.ENOMEM or OUT_OF_MEMORY.search(str(error)):
            sys.exit("fpinv: out of memory; use a smaller --tile or --batch, a crop, or fewer captures at once")
        if isinstance(error, RuntimeError):
            raise
        sys.exit(f"fpinv: {first_line(error)}")
