"""What a solve gives back: a `Solution`, with the verbs that users call on it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from fpinv.files import written_together
from fpinv.io import results, setups
from fpinv.io.ome import write_ome, write_z_stack
from fpinv.microscope.afterwards import refocused, unwrapped
from fpinv.solution import Solution


class Result(Solution):
    @classmethod
    def of(cls, solution: Solution) -> Self:
        return cls(**vars(solution))

    def predict(self) -> np.ndarray:
        """The frames (frames, rows, columns[, 3]) that the result implies, as the capture stores them.
        Frames and pixels that were left out of the solve are included."""
        from fpinv.simulation import predict  # a stored result opens without waiting for PyTorch

        return predict(self)

    def unwrapped_phase(self) -> np.ndarray:
        """`phase` without jumps of 2 pi, with a median within pi of zero."""
        return unwrapped(self.phase)

    def refocus(self, distances_um: Any) -> np.ndarray:
        """The field (distances, rows, columns[, 3]) in other planes, at distances with the sign of `defocus_um`."""
        self._need_microscope("refocusing")
        lens = self.setup.microscope[0]
        return refocused(
            self.field, np.atleast_1d(distances_um), lens.sample_pixel_um / self.upsample, lens.wavelengths_um
        )

    def save(
        self, folder: str | Path, overwrite: bool = False, unwrap: bool = False, refocus_um: Sequence[float] = ()
    ) -> Path:
        """Write the result files into `folder`: all of them, or none. The last two arguments add a file each."""
        from fpinv.report.figure import draw_report  # matplotlib is slow to import

        folder = Path(folder)
        results.check_folder(folder, overwrite)
        theirs = results.holds_users_setup(folder)
        with written_together(folder, replaces=results.FILES) as scratch:
            write_ome(scratch / "amplitude.ome.tif", self.stored_field, np.abs, self.pixel_um)
            if self.microscopes:
                write_ome(scratch / "phase.ome.tif", self.stored_field, np.angle, self.pixel_um)
            setup_file = scratch / ("setup-corrected.toml" if theirs else setups.FILE_NAME)
            setups.write_setup(self.corrected_setup, setup_file)
            results.write_solution(self, scratch / results.RESULT_FILE, "" if theirs else setup_file.read_text("utf-8"))
            (scratch / "summary.json").write_text(json.dumps(self.summary, indent=2) + "\n")
            draw_report(self, scratch / "report.png")
            if unwrap:
                write_ome(scratch / "phase-unwrapped.ome.tif", self.unwrapped_phase(), np.asarray, self.pixel_um)
            if len(refocus_um):
                write_z_stack(scratch / "z-stack.ome.tif", self.refocus(refocus_um), refocus_um, self.pixel_um)
        return folder


def load_result(path: str | Path) -> Result:
    """Read `result.h5`, or the folder that holds it."""
    return Result.of(results.read_solution(Path(path)))
