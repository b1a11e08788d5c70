"""The MATLAB and HDF5 layouts of the Zheng, Yang and Waller labs and of PtyLab, with the geometry that they carry.

docs/data.md lists each layout's keys and signs.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fpinv.capture import Stack
from fpinv.errors import InputError, reading
from fpinv.io.limits import check_size
from fpinv.io.stacks import gather

SUFFIXES = {".mat", ".h5", ".hdf5"}
ASSUMED_WAVELENGTH_NM = 532.0
FPM_INR_WAVELENGTHS_NM = {"I_low": {"r": 632.0, "g": 512.6, "b": 471.0}, "I": {"r": 617.0, "g": 522.6, "b": 465.0}}


@dataclass(frozen=True)
class Contents:
    frames: Stack
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # what the file says of the setup
    notes: tuple[str, ...] = ()


class _Variables:
    """A file's arrays by their paths, whichever container holds them."""

    def __init__(self, path: Path, arrays: Mapping[str, Any], reversed_axes: bool) -> None:
        self.path, self.arrays, self.reversed_axes = path, arrays, reversed_axes

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def array(self, name: str) -> np.ndarray:
        """With MATLAB's order of axes."""
        if name not in self.arrays:
            raise InputError(f"{self.path}: has no variable {name!r}, which its layout needs; save it with that")
        check_size(self.path, self.arrays[name].shape, self.arrays[name].dtype)
        values = np.asarray(self.arrays[name], float)
        return values.T if self.reversed_axes else values

    def number(self, name: str, scale: float = 1.0) -> float | None:
        return scale * float(self.array(name).max()) if name in self else None

    def pairs(self, name: str) -> np.ndarray:
        """(count, 2)."""
        values = self.array(name).squeeze()
        return values if values.shape[-1] == 2 else values.T

    def stack(self, name: str, frames_last: bool = True) -> Stack:
        """(frames, rows, columns), from MATLAB's (rows, columns, frames) or from the order as stored."""
        stored = self.arrays[name]
        check_size(self.path, stored.shape, stored.dtype)
        if isinstance(stored, np.ndarray):
            return np.moveaxis(stored, -1, 0) if frames_last else stored
        turned = frames_last and self.reversed_axes
        return gather(self.path, len(stored), ((self.path, frame.T if turned else frame) for frame in stored))


@contextmanager
def _opened(path: Path) -> Iterator[_Variables]:
    arrays: dict[str, Any] = {}
    if not h5py.is_hdf5(path):

        def flatten(prefix: str, values: Mapping[str, Any]) -> None:
            for name, value in values.items():
                if isinstance(value, dict):
                    flatten(f"{prefix}{name}/", value)
                elif not name.startswith("__") and np.asarray(value).dtype.kind in "uifc":
                    arrays[prefix + name] = np.asarray(value)

        from scipy.io import loadmat  # slow to import

        flatten("", loadmat(path, simplify_cells=True))
        yield _Variables(path, arrays, reversed_axes=False)
        return
    with h5py.File(path) as file:
        # A data set that points into other files would let one user's file read another's.
        file.visititems(
            lambda name, item: (
                arrays.update({name: item})
                if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual
                else None
            )
        )
        yield _Variables(path, arrays, reversed_axes=path.suffix.lower() == ".mat")


def read_container(path: Path, wavelength_nm: float | None) -> Contents:
    """`wavelength_nm` is the user's, if stated."""
    with reading(path, "a MATLAB or HDF5 file"), _opened(path) as variables:
        if "imlow_HDR" in variables:
            return _zheng(variables)
        if "ptychogram" in variables:
            return _ptylab(variables)
        if "na_calib" in variables and ("I_low" in variables or "I" in variables):
            return _yang(variables, wavelength_nm)
        if "data" in variables and "metadata/objective/na" in variables:
            return _waller(variables)
        stacks = [name for name, array in variables.arrays.items() if array.ndim in (3, 4)]
        if len(stacks) != 1 and "frames" not in stacks:
            raise InputError(
                f"{path}: holds {len(stacks)} stacks {stacks[:5]}; save the frames alone, or name them 'frames'"
            )
        return Contents(variables.stack("frames" if "frames" in stacks else stacks[0], path.suffix.lower() == ".mat"))


def _tables(values: str, leds: dict[str, Any], **optics: float | None) -> dict[str, dict[str, Any]]:
    return {
        "frames": {"values": values},
        "optics": {key: value for key, value in optics.items() if value is not None},
        "leds": leds,
    }


def _zheng(variables: _Variables) -> Contents:
    """The file leaves out what never changes in that lab's microscope."""
    frames = variables.stack("imlow_HDR")
    leds = {
        "height_mm": 91.54,  # 90.88 mm of air, and 1 mm of glass
        "grid": [math.isqrt(frames.shape[0])] * 2,
        "pitch_mm": 4,
        "order": "spiral",
        "offset_mm": [variables.number("xint") or 0, variables.number("yint") or 0],
        "rotation_deg": variables.number("theta") or 0,
    }
    wavelength, defocus = variables.number("wlength", 1e9), variables.number("z", 1e6)
    tables = _tables(
        "amplitude", leds, wavelength_nm=wavelength, defocus_um=defocus, na=0.1, magnification=2, pixel_um=3.69
    )
    return Contents(frames, tables)


def _ptylab(variables: _Variables) -> Contents:
    if "zled" not in variables:
        raise InputError(
            f"{variables.path}: has no zled, so it is scanning ptychography; fpinv needs PtyLab's FPM mode"
        )
    frames, encoder = variables.stack("ptychogram", frames_last=False), np.asarray(variables.arrays["encoder"], float)
    if encoder.shape[0] < encoder.shape[1]:
        encoder = encoder.T - encoder.mean(1)
    wavelength, pixel, magnification = (variables.array(name).item() for name in ("wavelength", "dxd", "magnification"))
    notes = () if "NA" in variables else ("the file gives no NA, so it was guessed; state optics.na",)
    na = variables.number("NA") or wavelength * magnification / pixel / 4
    leds = {"height_mm": variables.number("zled", 1e3), "positions_mm": (1e3 * encoder[:, ::-1]).tolist()}
    tables = _tables(
        "intensity", leds, wavelength_nm=1e9 * wavelength, na=na, magnification=magnification, pixel_um=1e6 * pixel
    )
    orientation = int(variables.number("orientation") or 0)
    tables["frames"] |= {
        key: bool(orientation & bit) for key, bit in (("flip_columns", 1), ("flip_rows", 2), ("transpose", 4))
    }
    return Contents(frames, tables, notes)


def _yang(variables: _Variables, stated_nm: float | None) -> Contents:
    """APIC and FPM-INR."""
    name = "I_low" if "I_low" in variables else "I"
    frames, na = variables.stack(name), variables.number("na_cal")
    notes: tuple[str, ...] = ()
    colour = re.search(r"_([rgb])$", variables.path.stem.lower())
    wavelength = (
        stated_nm or variables.number("lambda", 1e3) or (FPM_INR_WAVELENGTHS_NM[name][colour[1]] if colour else None)
    )
    pixel, magnification = variables.number("dpix_c"), variables.number("mag")
    if (radius := variables.number("na_rp_cal")) and na:
        pixel_in_wavelengths = radius / (na * frames.shape[1])
        if pixel and magnification:
            wavelength = wavelength or 1e3 * pixel / magnification / pixel_in_wavelengths
        else:
            if not wavelength:
                wavelength = ASSUMED_WAVELENGTH_NM
                notes = (
                    f"the file gives no wavelength, so lengths assume {wavelength:.0f} nm; state optics.wavelength_nm",
                )
            pixel, magnification = pixel_in_wavelengths * wavelength / 1e3, 1
    leds = {"sines": (-variables.pairs("na_calib")).tolist()}
    return Contents(
        frames,
        _tables("intensity", leds, wavelength_nm=wavelength, na=na, magnification=magnification, pixel_um=pixel),
        notes,
    )


def _waller(variables: _Variables) -> Contents:
    calibrated = "metadata/source_list/na_calib"
    sines = variables.pairs(calibrated if calibrated in variables else "metadata/source_list/na_design")
    tables = _tables(
        "intensity",
        {"sines": sines.tolist()},
        wavelength_nm=variables.number("metadata/illumination/wavelength_um", 1e3),
        na=variables.number("metadata/self_cal/na_cal") or variables.number("metadata/objective/na"),
        magnification=variables.number(
            "metadata/objective/mag", variables.number("metadata/objective/system_mag") or 1
        ),
        pixel_um=variables.number("metadata/camera/pixel_size_um"),
    )
    return Contents(variables.stack("data"), tables)
