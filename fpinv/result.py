"""What a solve gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fpinv.calibration import Calibration
from fpinv.capture import Stack
from fpinv.errors import InputError
from fpinv.physics.fields import refocus, unwrap
from fpinv.setup import Setup


class Verdict(StrEnum):
    """From the best to the worst."""

    GOOD = "good"
    DOUBTFUL = "doubtful"
    FAILED = "failed"


Rank = TypeVar("Rank", bound=StrEnum)


def worst(ranks: Sequence[Rank]) -> Rank:
    return max(ranks, key=list(type(ranks[0])).index)


class StopReason(StrEnum):
    """From the best end to the worst."""

    CONVERGED = "converged"
    MAX_STEPS = "max_steps"
    INTERRUPTED = "interrupted"
    DIVERGED = "diverged"


@dataclass(frozen=True)
class Fit:
    """What a microscope's solve found at one wavelength, beside the field and the calibration."""

    edge: str  # an `Edge`: how the pupil's edge, and so the frames' borders, were modelled
    pupil: np.ndarray  # (rows, columns), complex, across the aperture
    background: np.ndarray  # (frames[, terms]): dark level and stray light, as a stored intensity in `cosines`
    trust: np.ndarray  # (frames,): each frame's weight, from 0 to 1
    sines: np.ndarray  # (LEDs, 2): as solved with, before the phase was levelled
    surround: np.ndarray | None = None  # the field as solved, with its margin; None if it was tiled
    aberration: np.ndarray | None = None  # (height, width): the factor on the stated pupil that `epry` found
    tile_pupils: np.ndarray | None = None  # (down, across, modes): each tile's pupil phase; NaN if it is unfinished
    exposures: np.ndarray | None = None  # (frames,): as multiples of the shortest stated one; None if as stated


@dataclass(frozen=True)
class Run:
    """What was solved, how, and where."""

    name: str = "frames"  # the capture's
    role: str = "prior"  # or "method"
    method: str = ""
    device: str = "cpu"
    seconds: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    stored_field: Stack  # a tiled result's lies on disk
    calibration: Calibration
    centre_frame: np.ndarray  # (rows, columns[, 3]): the most nearly axial frame's amplitude, for comparison
    losses: np.ndarray  # (steps,)
    frame_residuals: np.ndarray  # (frames,): root mean square, over the bright field's amplitude; NaN if unused
    stop_reason: StopReason
    residual: float  # the norm of the amplitude misfit over that of the measured amplitudes
    noise_level: float  # the deviation of a measured amplitude
    dark_level: float = 0.0  # as stored; a microscope's estimated one is part of its fits' backgrounds
    fits: tuple[Fit, ...] = ()  # one for each of a microscope's wavelengths
    maps: Mapping[str, Stack] = field(default_factory=dict)  # real images on the field's grid, by name
    tiles: tuple[int, int] | None = None  # how many are finished, and of how many
    verdict: Verdict | None = None  # None in a result that was stored before verdicts were given
    notes: tuple[str, ...] = ()
    findings: Mapping[str, Any] = field(default_factory=dict)  # for people to read; no code depends on them
    run: Run = Run()
    truth: np.ndarray | None = None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        run = self.run
        return {
            **({"verdict": self.verdict.value} if self.verdict else {}),
            "name": run.name,
            run.role: run.method,
            "device": run.device,
            "steps": len(self.losses),
            "stop_reason": self.stop_reason.value,
            "solve_seconds": run.seconds,
            "residual": self.residual,
            "noise_level": self.noise_level,
            **({"upsample": self.upsample} if self.fits else {"dark_level": self.dark_level}),
            **({"tiles": self.tiles[1], "tiles_finished": self.tiles[0]} if self.tiles else {}),
            **self.findings,
            **({"notes": list(self.notes)} if self.notes or self.verdict else {}),
        }

    @property
    def setup(self) -> Setup:
        """As stated."""
        return self.calibration.stated

    @property
    def corrected_setup(self) -> Setup:
        return self.calibration.setup

    @property
    def options(self) -> Mapping[str, Any]:
        return self.run.options

    @property
    def field(self) -> np.ndarray:
        """(rows, columns[, 3]) in the unit of the measured amplitudes: complex for a microscope, else real."""
        return np.asarray(self.stored_field[...])

    @property
    def amplitude(self) -> np.ndarray:
        return np.abs(self.field)

    @property
    def phase(self) -> np.ndarray:
        """In radians, unwrapped, with bare glass at zero. A baseline's is wrapped, and a camera array's is zero."""
        return np.asarray(self.maps["phase"][...]) if "phase" in self.maps else np.angle(self.field).astype(np.float32)

    @property
    def amplitude_deviation(self) -> np.ndarray:
        """Of the field's shape: how far `amplitude` may be off at each pixel, as a standard deviation."""
        return self._deviation("amplitude_deviation")

    @property
    def phase_deviation(self) -> np.ndarray:
        """Likewise in radians, apart from the phase's offset and ramp."""
        self._need_microscope("a phase's deviation")
        return self._deviation("phase_deviation")

    def _deviation(self, name: str) -> np.ndarray:
        if name not in self.maps:
            raise InputError("this result has no error bars; solve with uncertainty=True")
        return np.asarray(self.maps[name][...])

    @property
    def upsample(self) -> int:
        return self.stored_field.shape[0] // len(self.centre_frame)

    @property
    def pixel_um(self) -> float | None:
        return self.setup.optics.sample_pixel_um / self.upsample if self.setup.optics else None

    @property
    def pupil(self) -> np.ndarray:
        """(rows, columns), complex, across the aperture."""
        self._need_microscope("a recovered pupil")
        return self.fits[len(self.fits) // 2].pupil

    @property
    def leds(self) -> np.ndarray:
        """The refined sines (LEDs, 2), as (x, y)."""
        return self.corrected_setup.microscope[1].directions()

    def unwrapped_phase(self) -> np.ndarray:
        """`phase` without jumps of 2 pi, whatever method found it."""
        return self.phase if "phase" in self.maps else unwrap(self.phase)

    def refocus(self, distances_um: Any) -> np.ndarray:
        """The field (distances, rows, columns[, 3]) in other planes, at distances with the sign of `defocus_um`."""
        self._need_microscope("refocusing")
        lens = self.setup.microscope[0]
        pixel_um = lens.sample_pixel_um / self.upsample
        return refocus(self.field, np.atleast_1d(distances_um), pixel_um, lens.wavelengths_um)

    # These verbs are the only imports that run upwards. They wait, so that a result opens without PyTorch.
    def predict(self) -> np.ndarray:
        """The frames (frames, rows, columns[, 3]) that the result implies, as the capture stores them.
        Frames and pixels that were left out of the solve are included."""
        from fpinv.simulation import predict

        return predict(self)

    def save(
        self,
        folder: str | Path,
        overwrite: bool = False,
        unwrap: bool = False,
        refocus_um: Sequence[float] = (),
        optical_path: bool = False,
        zarr: bool = False,
    ) -> Path:
        """Write the result files into `folder`: all of them, or none. `unwrap`, `refocus_um` and `optical_path` add
        an image each. With `zarr`, the images are OME-Zarr, not OME-TIFF."""
        from fpinv.report.folder import Outputs, save_result

        return save_result(self, Path(folder), overwrite, Outputs(unwrap, refocus_um, optical_path, zarr))

    def _repr_png_(self) -> bytes:
        from fpinv.report.figure import as_png, report_figure

        return as_png(report_figure(self))

    def __repr__(self) -> str:
        verdict = f", {self.verdict}" if self.verdict else ""
        shape = " x ".join(map(str, self.stored_field.shape))
        return f"<Result of {self.run.name}: {shape}, by {self.run.method}, residual {self.residual:.3g}{verdict}>"

    def _need_microscope(self, what: str) -> None:
        if not self.fits:
            raise InputError(f"{what} needs a microscope's result; a camera array's scene has no phase")
