"""`fpinv design`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fpinv.cli.common import Overwrite


def design(
    setup: Annotated[str, Option(help="The microscope's setup file, or the preset microscope.")],
    frames: Annotated[int, Option(help="How many frames a capture may take.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")],
    exposure_ms: Annotated[
        float | None, Option(help="What suits the axial LED alone. [default: the setup's, or 10]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose which LEDs to light in each of a few frames."""
    from fpinv.tools import designing

    designed = designing.design(setup, frames, exposure_ms)
    designing.save_design(designed, output, overwrite, setup)
    print(designing.expectation(designed))
    print(f"Open {output / designing.PICTURE_FILE}, and give {output / designing.LIST_FILE} to the LEDs' controller.")
    print(f"Next: fpinv solve DATA --setup {output / designing.FILE_NAME}")
