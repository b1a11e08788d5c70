"""What `setup.toml` says: the instrument, and how its frames were stored. docs/setup.md describes every key."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fpinv.errors import InputError
from fpinv.sources import sample_sources

VERSION = 1
MAX_FRAMES = 10_000
MAX_DEFOCUS = 100  # in wavelength / NA^2

Lower = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Positive = Annotated[float, Field(gt=0)]
Index = Annotated[int, Field(ge=0)]
Side = Annotated[int, Field(ge=1, le=100)]
Wavelength = Annotated[float, Field(ge=100, le=20_000)]
Pair = tuple[float, float]
Triple = tuple[float, float, float]
Sine = Annotated[float, Field(ge=0, lt=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Frames(_Table):
    values: Annotated[Literal["amplitude", "intensity"], Lower]
    gamma: Annotated[float, Field(ge=0.2, le=5)] = 1.0
    files: Annotated[list[str] | None, Listed] = None
    frame_axis: Annotated[Literal["first", "last"] | None, Lower] = None
    axes: Annotated[list[Annotated[Literal["time", "position", "colour", "led"], Lower]] | None, Listed] = None
    time_step_s: Positive | None = None
    exposures_ms: list[Positive] | None = None
    dark_counts: float | None = None
    dark_file: str | None = None
    saturation_counts: Positive | None = None
    bayer: Annotated[Literal["rggb", "bggr", "grbg", "gbrg"] | None, Lower] = None
    crop_px: tuple[Index, Index, Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False
    skip: list[Index] = []
    periodic: bool | None = None
    crosstalk: tuple[Triple, Triple, Triple] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.axes is not None and (
            "led" not in self.axes or max(self.axes.count("time"), self.axes.count("colour")) > 1
        ):
            raise ValueError('axes must have "led", and may have "time" and "colour" once each')
        if self.crosstalk and not np.linalg.cond(self.crosstalk) < 100:
            raise ValueError("crosstalk does not tell the colours apart; give a row for each of red, green and blue")
        return self

    @property
    def exponent(self) -> float:
        """What is stored, above the dark level, is the intensity to this power."""
        return self.gamma / (2 if self.values == "amplitude" else 1)

    def colour_filter(self, size: Sequence[int]) -> np.ndarray:
        """Which pixels (rows, columns, 3) of a Bayer sensor of that `size` see each colour."""
        cell = np.array(["rgb".index(colour) for colour in self.bayer or "rggb"]).reshape(2, 2, 1) == np.arange(3)
        return np.tile(cell, (size[0] // 2 + 1, size[1] // 2 + 1, 1))[: size[0], : size[1]]

    @classmethod
    def of(cls, table: Any, source: object) -> "Frames":
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise InputError(f"{source}: {_explain(error, 'frames')}") from error


class Cameras(_Table):
    grid: tuple[Side, Side]
    aperture_px: Annotated[float, Field(ge=2, le=1e5)]
    overlap: Annotated[float, Field(ge=0, lt=1)]

    def centres(self) -> np.ndarray:
        """Each pupil's centre (frames, 2) as (row, column), in frequency bins."""
        return np.round(_grid(self.grid, "rows")[:, ::-1] * self.aperture_px * (1 - self.overlap))


class Lens(_Table):
    wavelength_nm: Wavelength | tuple[Wavelength, Wavelength, Wavelength]
    na: Annotated[float, Field(gt=0, lt=1)]
    magnification: Annotated[float, Field(ge=0.01, le=1000)]
    pixel_um: Annotated[float, Field(ge=0.01, le=1000)]
    defocus_um: float = 0.0
    aberration_rad: Annotated[list[float], Field(max_length=25)] = []
    fading: Annotated[list[float], Field(max_length=25)] = []
    bandwidth_nm: Annotated[float, Field(ge=0, le=400)] | None = None
    pixel_fill: Annotated[float, Field(ge=0, le=2)] | None = None
    calibrated: bool = False

    @property
    def wavelengths_um(self) -> list[float]:
        return (np.atleast_1d(self.wavelength_nm) / 1000).tolist()

    @property
    def sample_pixel_um(self) -> float:
        return self.pixel_um / self.magnification


class Source(_Table):
    """Continuous light: a sector of a ring, or a `mask` across the square that holds the ring."""

    outer_sine: Annotated[float, Field(gt=0, lt=1)]
    inner_sine: Sine = 0.0
    towards_deg: float = 0.0
    span_deg: Annotated[float, Field(gt=0, le=360)] = 360.0
    mask: Annotated[list[list[Annotated[float, Field(ge=0)]]], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.inner_sine >= self.outer_sine:
            raise ValueError("inner_sine must be less than outer_sine")
        if self.mask and (len(set(map(len, self.mask))) > 1 or not np.any(self.mask)):
            raise ValueError("a mask needs rows of one length, and some light")
        return self

    def brightness(self, sines: np.ndarray) -> np.ndarray:
        """At `sines` (...), as x + iy."""
        turn = np.degrees(np.angle(sines * np.exp(-1j * np.radians(self.towards_deg))))
        inside = (abs(sines) >= self.inner_sine) & (abs(sines) <= self.outer_sine) & (abs(turn) <= self.span_deg / 2)
        if self.mask is None:
            return inside.astype(float)
        mask, places = np.array(self.mask), (np.stack([sines.imag, sines.real]) / self.outer_sine + 1) / 2
        rows, columns = (
            (each * length).astype(int).clip(0, length - 1) for each, length in zip(places, mask.shape, strict=True)
        )
        return inside * mask[rows, columns]


class Leds(_Table):
    height_mm: Annotated[float, Field(ge=1, le=1e4)] | None = None
    grid: tuple[Side, Side] | None = None
    pitch_mm: Positive | None = None
    order: Annotated[Literal["rows", "columns", "snake", "spiral"], Lower] = "rows"
    positions_mm: Annotated[list[Pair], Field(min_length=1, max_length=MAX_FRAMES)] | None = None
    sines: Annotated[list[Pair], Field(min_length=1, max_length=MAX_FRAMES)] | None = None
    sources: Annotated[list[Source], Field(min_length=1, max_length=100)] | None = None
    offset_mm: Pair = (0.0, 0.0)
    rotation_deg: float = 0.0
    wavefront_radius_mm: float | None = None
    brightness: list[Positive] | None = None
    patterns: Annotated[list[Annotated[list[Index], Field(min_length=1)]], Field(min_length=1)] | None = None
    pattern_brightness: list[list[Annotated[float, Field(ge=0)]]] | None = None
    max_sine: Positive | None = None
    width_sine: Annotated[float, Field(ge=0, lt=0.5)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(way is not None for way in (self.grid, self.positions_mm, self.sines, self.sources)) != 1:
            raise ValueError("give exactly one of grid, positions_mm, sines and sources")
        if (self.grid is None) != (self.pitch_mm is None):
            raise ValueError("grid and pitch_mm go together; give both, or neither")
        if self.sines is None and self.sources is None and self.height_mm is None:
            raise ValueError("height_mm is missing; add the distance from the LEDs to the sample")
        if (self.sines or self.sources) and (any(self.offset_mm) or self.rotation_deg):
            raise ValueError("offset_mm and rotation_deg do not apply to sines or sources; remove them")
        if self.sources and (self.patterns or self.brightness):
            raise ValueError("each of the sources is a frame; remove patterns and brightness")
        directions = self.directions()
        if np.hypot(*directions.T).max() >= 1:
            raise ValueError("a pair of sines must be shorter than 1; are these millimetres or degrees?")
        if self.brightness is not None and len(self.brightness) != len(directions):
            raise ValueError(
                f"brightness has {len(self.brightness)} values; give one for each of {len(directions)} LEDs"
            )
        if self.patterns is not None and max(map(max, self.patterns)) >= len(directions):
            raise ValueError(f"patterns name an LED that does not exist; count them from 0 to {len(directions) - 1}")
        if self.pattern_brightness is not None and (
            [*map(len, self.pattern_brightness)] != [*map(len, self.patterns or [])]
            or not all(map(any, self.pattern_brightness))
        ):
            raise ValueError(
                "pattern_brightness needs a value for each LED of each of the patterns, and some light in each"
            )
        return self

    def directions(self) -> np.ndarray:
        """The sines (LEDs, 2), as (x, y), seen from the middle of the field."""
        if self.sources:
            return sample_sources(self.sources).sines
        if self.sines is not None:
            return np.array(self.sines, float)
        on_panel = self.positions_mm if self.grid is None else _grid(self.grid, self.order) * (self.pitch_mm or 0)
        x, y = (np.array(on_panel, float) + self.offset_mm).T
        turned = (x + 1j * y) * np.exp(1j * np.radians(self.rotation_deg))
        return np.stack([turned.real, turned.imag], 1) / np.hypot(abs(turned), self.height_mm or 0)[:, None]

    def radii(self) -> np.ndarray:
        """How far off the axis the innermost LED of each frame is: (frames,), as a sine."""
        radii = np.hypot(*self.directions().T)
        return np.array([radii[lit].min() for lit in self.lit()])

    def lit(self) -> list[list[int]]:
        """The LEDs that are on in each frame."""
        if self.sources:
            return [np.flatnonzero(frame).tolist() for frame in sample_sources(self.sources).levels]
        return self.patterns or [[led] for led in range(len(self.directions()))]

    def levels(self) -> list[list[float]]:
        """How brightly each of `lit` is driven."""
        if self.sources:
            return [frame[frame > 0].tolist() for frame in sample_sources(self.sources).levels]
        return self.pattern_brightness or [[1.0] * len(frame) for frame in self.lit()]

    def width(self) -> float:
        """Of an LED, or of the part of a continuous source that a point stands for, as a sine."""
        return self.width_sine or (sample_sources(self.sources).width if self.sources else 0.0)

    def as_points(self) -> dict[str, Any]:
        """The keys that list continuous sources as LEDs."""
        listed = {"patterns": self.lit(), "pattern_brightness": self.levels(), "width_sine": self.width()}
        return listed | {"sources": None} if self.sources else {}


class Setup(_Table):
    version: Annotated[int, Field(ge=1)] = VERSION
    frames: Frames
    cameras: Cameras | None = None
    optics: Lens | None = None
    leds: Leds | None = None
    colours: (
        Annotated[list[dict[Literal["optics", "leds"], dict[str, Any]]], Field(min_length=3, max_length=3)] | None
    ) = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        tables = (self.cameras is not None, self.optics is not None, self.leds is not None)
        if tables not in ((True, False, False), (False, True, True)):
            raise ValueError("give either [cameras], or both [optics] and [leds]")
        if self.cameras and self.frames.gamma != 1:
            raise ValueError("gamma is for a microscope; give a camera array's frames in a linear unit")
        if max(self.frames.skip, default=0) >= self.frame_count:
            raise ValueError(f"frames.skip names a frame that does not exist; count from 0 to {self.frame_count - 1}")
        if self.frames.exposures_ms is not None and len(self.frames.exposures_ms) != self.frame_count:
            raise ValueError(f"frames.exposures_ms needs one value for each of the {self.frame_count} frames")
        if self.colours and not (self.optics and len(self.optics.wavelengths_um) == 3):
            raise ValueError("colours need three values in wavelength_nm")
        if self.optics and (lens := self.optics).na ** 2 * abs(lens.defocus_um) > MAX_DEFOCUS * min(
            lens.wavelengths_um
        ):
            raise ValueError(
                f"defocus_um is over {MAX_DEFOCUS} depths of field, where no frame holds an image; check its unit"
            )
        if self.optics and max(map(abs, [0, *self.optics.aberration_rad, *self.optics.fading])) > MAX_DEFOCUS:
            raise ValueError(f"aberration_rad and fading must stay below {MAX_DEFOCUS}; check their unit")
        return self

    @property
    def microscope(self) -> tuple[Lens, Leds]:
        if self.optics is None or self.leds is None:
            raise InputError("this needs an LED-array microscope, but the setup describes a camera array")
        return self.optics, self.leds

    @property
    def frame_count(self) -> int:
        return len(self.cameras.centres()) if self.cameras else len(self.microscope[1].lit())

    def by_wavelength(self) -> list["Setup"]:
        """One setup for each of a microscope's wavelengths."""
        plain, lengths = (
            self.model_copy(update={"colours": None}),
            np.atleast_1d(self.microscope[0].wavelength_nm).tolist(),
        )
        return [
            plain.changed(optics=own.get("optics", {}) | {"wavelength_nm": length}, leds=own.get("leds", {}))
            for length, own in zip(lengths, self.colours or [{}] * len(lengths), strict=True)
        ]

    @classmethod
    def in_colour(cls, parts: Sequence["Setup"]) -> "Setup":
        """The inverse of `by_wavelength`: the middle one, and how each differs from it."""
        if len(parts) == 1:
            return parts[0]
        middle, tables = parts[1].model_dump(mode="json"), [part.model_dump(mode="json") for part in parts]
        lengths = [each["optics"].pop("wavelength_nm") for each in tables]
        colours = [
            {
                name: {key: value for key, value in each[name].items() if value not in (middle[name][key], None)}
                for name in ("optics", "leds")
            }
            for each in tables
        ]
        differ = any(table for colour in colours for table in colour.values())
        return cls.of(
            middle | {"optics": middle["optics"] | {"wavelength_nm": lengths}, "colours": colours if differ else None}
        )

    def with_sines(self, sines: list[list[float]]) -> "Setup":
        """With its LEDs in these directions, however they were given before."""
        panel = {"grid": None, "pitch_mm": None, "order": "rows", "positions_mm": None, "offset_mm": (0, 0)}
        return self.changed(leds=panel | self.microscope[1].as_points() | {"rotation_deg": 0, "sines": sines})

    def bright_field(self) -> np.ndarray:
        """Which frames (frames,) see the light that the specimen does not scatter."""
        if self.cameras:
            return np.hypot(*self.cameras.centres().T) <= self.cameras.aperture_px / 2
        return self.microscope[1].radii() <= self.microscope[0].na

    def unused(self) -> np.ndarray:
        """Which frames (frames,) are left out."""
        unused = np.isin(np.arange(self.frame_count), self.frames.skip)
        if (leds := self.leds) and leds.max_sine:
            unused |= leds.radii() > leds.max_sine
        return unused

    @classmethod
    def of(cls, tables: Mapping[str, Any], source: object = "setup") -> "Setup":
        """Validate `tables`; `source` names them in the message."""
        if isinstance(version := tables.get("version"), int) and version > VERSION:
            raise InputError(f"{source}: version {version} is from a newer fpinv; upgrade fpinv")
        try:
            return cls.model_validate(tables)
        except ValidationError as error:
            raise InputError(f"{source}: {_explain(error)}") from error

    def tables(self) -> dict[str, Any]:
        """The inverse of `of`, without the keys that are at their defaults."""
        return {"version": self.version, **self.model_dump(mode="json", exclude_defaults=True)}

    def changed(self, **tables: Mapping[str, Any]) -> "Setup":
        """With some keys of some tables replaced."""
        old = self.model_dump()
        return Setup.of(old | {name: old[name] | dict(keys) for name, keys in tables.items()})


def _explain(error: ValidationError, *within: str) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    path = [part for part in (*within, *problem["loc"]) if isinstance(part, str)][:2]
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        if "sources" in problem["loc"][:-1]:
            return f"unknown key {problem['loc'][-1]} in leds.sources; use one of {', '.join(Source.model_fields)}"
        tables: dict[str, type[_Table]] = {"frames": Frames, "cameras": Cameras, "optics": Lens, "leds": Leds}
        return f"unknown key {key}; use one of {', '.join((tables[path[0]] if path[1:] else Setup).model_fields)}"
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return f"{key} is missing; add it"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".lstrip(": ")
    return f"{key} = {str(problem['input'])[:40]} is impossible ({problem['msg'].lower()}); check it and its unit"


def _grid(shape: tuple[int, int], order: str) -> np.ndarray:
    """Points (count, 2) as (x, y), one unit apart and centred on zero."""
    rows, columns = shape
    y, x = np.indices(shape)
    if order == "columns":
        x, y = x.T, y.T
    elif order == "snake":
        x = np.where(y % 2, x[:, ::-1], x)
    points = np.stack([x.ravel(), y.ravel()], 1)
    if order == "spiral":
        x, y = (points - [(columns - 1) // 2, (rows - 1) // 2]).T
        ring = np.maximum(abs(x), abs(y))
        # Ring r starts just above its (+r, -r) corner, and runs through +y.
        along = np.select(
            [(x == ring) & (y > -ring), y == ring, x == -ring], [y, 2 * ring - x, 4 * ring - y], 6 * ring + x
        )
        points = points[np.lexsort((along, ring))]
    return points - [(columns - 1) / 2, (rows - 1) / 2]
