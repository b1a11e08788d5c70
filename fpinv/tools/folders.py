"""`fpinv.solve_into`: solving into folders, on one process or on all that `torchrun` started."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fpinv.api import solve_each
from fpinv.capture import Capture
from fpinv.devices import choose_device, process_group, rank_and_world
from fpinv.errors import InputError
from fpinv.instruments import instrument_of
from fpinv.options import Options
from fpinv.report.folder import check_folder
from fpinv.result import Result
from fpinv.solvers.driver import Callback, Monitor
from fpinv.tools.resolution import measure_resolution

WORK_FOLDER = ".tiles"


def solve_into(
    captures: Sequence[Capture],
    folders: Sequence[str | Path],
    *,
    overwrite: bool = False,
    unwrap: bool = False,
    refocus_um: Sequence[float] = (),
    frc: bool = False,
    callback: Callback | None = None,
    on_saved: Callable[[Result, Path], object] | None = None,
    **options: Any,
) -> bool:
    """Solve each capture and save it in its folder. Returns whether all were finished, and none interrupted.

    Finished tiles wait in the first folder, so the same call resumes an interrupted one. Under `torchrun`, the
    processes share the captures or, if there is one, its tiles. `options` are those of `solve`.
    """
    chosen, places = Options(**options), [Path(folder) for folder in folders]
    for folder in places:
        check_folder(folder, overwrite)
    if (unwrap or len(refocus_um) or frc) and not all(instrument_of(each.setup).complex_object for each in captures):
        raise InputError("--unwrap, --refocus and --frc need a microscope's capture; leave them out")
    monitor = Monitor(callback)
    with process_group(choose_device(chosen.device)), monitor.catching_interrupts():
        for index, result in _this_process_s_results(captures, places, chosen, monitor):
            if frc and not monitor.interrupted:
                result = replace(result, findings={**result.findings, **measure_resolution(captures[index], result)})
            result.save(places[index], overwrite, unwrap, refocus_um)
            if on_saved:
                on_saved(result, places[index])
            if monitor.interrupted:
                break
    return not monitor.interrupted


def _this_process_s_results(
    captures: Sequence[Capture], folders: list[Path], options: Options, monitor: Monitor
) -> Iterator[tuple[int, Result]]:
    """The waiting tiles are cleared once the last result has been taken."""
    (rank, world), share_tiles = rank_and_world(), len(captures) == 1
    mine = [0] if share_tiles else list(range(rank, len(captures), world))
    if not mine:
        return
    options = replace(options, work_folder=folders[mine[0]] / WORK_FOLDER, shared=share_tiles)
    for index, result in solve_each([captures[index] for index in mine], options, monitor):
        if share_tiles and rank:
            return
        yield mine[index], result
    shutil.rmtree(folders[mine[0]] / WORK_FOLDER, ignore_errors=True)
