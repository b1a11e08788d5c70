"""The MATLAB and HDF5 layouts of the Zheng, Yang and Waller labs and of PtyLab, with the geometry that they carry.

docs/files.md lists each layout's keys and signs.
"""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from fpinv.capture import MIN_SIDE
from fpinv.errors import InputError, reading
from fpinv.io.arrays import is_matlab, open_variables, transposed
from fpinv.io.source import UNNAMED, Source, customary_axes, microscope_tables
from fpinv.setup import MAX_FRAMES

ASSUMED_WAVELENGTH_NM = 532.0
FPM_INR_WAVELENGTHS_NM = {"I_low": {"r": 632.0, "g": 512.6, "b": 471.0}, "I": {"r": 617.0, "g": 522.6, "b": 465.0}}


@dataclass(frozen=True)
class _Variables:
    path: Path
    sources: dict[str, Source]

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def array(self, name: str) -> np.ndarray:
        """A few numbers for each frame, at most."""
        if name not in self:
            raise InputError(f"{self.path}: has no variable {name!r}, which its layout needs; save it with that")
        if math.prod(shape := self.sources[name].shape) > 10 * MAX_FRAMES:
            raise InputError(f"{self.path}: {name} has shape {shape}, but the limit is {MAX_FRAMES} frames")
        return np.asarray(self.sources[name].read()[...], float)

    def number(self, name: str, scale: float = 1.0) -> float | None:
        return scale * float(values.max()) if name in self and (values := self.array(name)).size else None

    def pairs(self, name: str) -> np.ndarray:
        """(count, 2)."""
        values = self.array(name).squeeze()
        return values if values.shape[-1] == 2 else values.T

    def frames(self, name: str) -> Source:
        """A layout names its stack's axes, so no cube is in doubt."""
        source = self.sources[name]
        return replace(source, axes=source.axes.replace(UNNAMED, "I")) if is_matlab(self.path) else source


def open_container(path: Path, wavelength_nm: float | None) -> Source:
    """`wavelength_nm` is the user's, if stated."""
    variables = _Variables(path, open_variables(path))
    with reading(path, "a lab's layout"):
        if "imlow_HDR" in variables:
            return _zheng(variables)
        if "ptychogram" in variables:
            return _ptylab(variables)
        if "na_calib" in variables and ("I_low" in variables or "I" in variables):
            return _yang(variables, wavelength_nm)
        if "I" in variables and "thyroid" in path.stem.lower():
            return _thyroid(variables)
        if "data" in variables and "metadata/objective/na" in variables:
            return _waller(variables)
    return _plain(variables)


def _plain(variables: _Variables) -> Source:
    """Its one stack or, in a file for each frame, its one image."""
    images = {
        name: each for name, each in variables.sources.items() if sum(side >= MIN_SIDE for side in each.shape) > 1
    }
    stacks = [name for name, each in images.items() if math.prod(each.shape) > math.prod(sorted(each.shape)[-2:])]
    names = ["frames"] if "frames" in variables else stacks or list(images)
    if len(names) != 1:
        raise InputError(
            f"{variables.path}: holds {len(stacks)} stacks {stacks[:5]}; save the frames alone, or name them 'frames'"
        )
    return variables.sources[names[0]]


def _zheng(variables: _Variables) -> Source:
    """The file leaves out what never changes in that lab's microscope."""
    frames = variables.frames("imlow_HDR")
    leds = {
        "height_mm": 91.54,  # 90.88 mm of air, and 1 mm of glass
        "grid": [math.isqrt(frames.image_count)] * 2,
        "pitch_mm": 4,
        "order": "spiral",
        "offset_mm": [variables.number("xint") or 0, variables.number("yint") or 0],
        "rotation_deg": variables.number("theta") or 0,
    }
    wavelength, defocus = variables.number("wlength", 1e9), variables.number("z", 1e6)
    tables = microscope_tables(
        "amplitude", leds, wavelength_nm=wavelength, defocus_um=defocus, na=0.1, magnification=2, pixel_um=3.69
    )
    return replace(frames, tables=tables)


def _ptylab(variables: _Variables) -> Source:
    if "zled" not in variables:
        raise InputError(
            f"{variables.path}: has no zled, so it is scanning ptychography; fpinv needs PtyLab's FPM mode"
        )
    frames, encoder = variables.sources["ptychogram"], variables.array("encoder")
    if is_matlab(variables.path) and h5py.is_hdf5(variables.path):  # PtyLab reads it as any other HDF5 file
        frames, encoder = transposed(frames), encoder.T
    frames = replace(frames, axes=customary_axes(frames.shape).replace(UNNAMED, "I"))
    if encoder.shape[0] < encoder.shape[1]:
        encoder = encoder.T - encoder.mean(1)
    wavelength, pixel, magnification = (variables.array(name).item() for name in ("wavelength", "dxd", "magnification"))
    notes = () if "NA" in variables else ("the file gives no NA, so it was guessed; state optics.na",)
    na = variables.number("NA") or wavelength * magnification / pixel / 4
    leds = {"height_mm": variables.number("zled", 1e3), "positions_mm": (1e3 * encoder[:, ::-1]).tolist()}
    tables = microscope_tables(
        "intensity", leds, wavelength_nm=1e9 * wavelength, na=na, magnification=magnification, pixel_um=1e6 * pixel
    )
    orientation = int(variables.number("orientation") or 0)
    tables["frames"] |= {
        key: bool(orientation & bit) for key, bit in (("flip_columns", 1), ("flip_rows", 2), ("transpose", 4))
    }
    return replace(frames, tables=tables, notes=notes)


def _yang(variables: _Variables, stated_nm: float | None) -> Source:
    """APIC and FPM-INR."""
    name = "I_low" if "I_low" in variables else "I"
    frames, na = variables.frames(name), variables.number("na_cal")
    notes: tuple[str, ...] = ()
    sines = -variables.pairs("na_calib")
    wavelength = stated_nm or variables.number("lambda", 1e3) or _wavelength_in_name(variables.path, name)
    pixel, magnification = variables.number("dpix_c"), variables.number("mag")
    if (radius := variables.number("na_rp_cal")) and na:
        pixel_in_wavelengths = radius / (na * frames.shape[0 if frames.shape[-1] == len(sines) else 1])
        if pixel and magnification:
            wavelength = wavelength or 1e3 * pixel / magnification / pixel_in_wavelengths
        else:
            if not wavelength:
                wavelength = ASSUMED_WAVELENGTH_NM
                notes = (
                    f"the file gives no wavelength, so lengths assume {wavelength:.0f} nm; state optics.wavelength_nm",
                )
            pixel, magnification = pixel_in_wavelengths * wavelength / 1e3, 1
    tables = microscope_tables(
        "intensity",
        {"sines": sines.tolist()},
        wavelength_nm=wavelength,
        na=na,
        magnification=magnification,
        pixel_um=pixel,
    )
    return replace(frames, tables=tables, notes=notes)


def _thyroid(variables: _Variables) -> Source:
    """FPM-INR's thyroid files hold nothing but frames; this is the geometry in the authors' script."""
    leds = {"height_mm": 66, "grid": [15, 15], "pitch_mm": 4}
    wavelength = _wavelength_in_name(variables.path, "I")
    tables = microscope_tables("intensity", leds, wavelength_nm=wavelength, na=0.4, magnification=20, pixel_um=5.5)
    note = "by the file's name, whatever the setup does not state is that of FPM-INR's thyroid microscope"
    return replace(variables.frames("I"), tables=tables, notes=(note,))


def _wavelength_in_name(path: Path, stack: str) -> float | None:
    """From names like Siemens_g and Thyroid_g_1024."""
    colour = re.search(r"_([rgb])(_\d+)?$", path.stem.lower())
    return FPM_INR_WAVELENGTHS_NM[stack][colour[1]] if colour else None


def _waller(variables: _Variables) -> Source:
    calibrated = "metadata/source_list/na_calib"
    sines = variables.pairs(calibrated if calibrated in variables else "metadata/source_list/na_design")
    tables = microscope_tables(
        "intensity",
        {"sines": sines.tolist()},
        wavelength_nm=variables.number("metadata/illumination/wavelength_um", 1e3),
        na=variables.number("metadata/self_cal/na_cal") or variables.number("metadata/objective/na"),
        magnification=variables.number(
            "metadata/objective/mag", variables.number("metadata/objective/system_mag") or 1
        ),
        pixel_um=variables.number("metadata/camera/pixel_size_um"),
    )
    return replace(variables.frames("data"), tables=tables)
