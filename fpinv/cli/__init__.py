"""Argument parsing and progress. Heavy imports wait inside the commands, so that --help is instant."""

import sys

import typer

from fpinv.cli import train
from fpinv.errors import InputError, first_line

app = typer.Typer(
    help="Fourier ptychography: phaseless low-resolution frames in, one high-resolution image out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(train.app, name="train")


def main() -> None:
    try:
        app(prog_name="fpinv")
    except (InputError, OSError) as error:
        sys.exit(f"fpinv: {first_line(error)}")
