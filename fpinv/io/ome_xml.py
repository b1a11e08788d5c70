"""What OME-XML says of each of its images: its axes, its sizes and times, and the files that hold its planes."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from fpinv.io.limits import check_count
from fpinv.io.metadata import MICROMETRES, SECONDS, SQUARE_WITHIN, Metadata, measured, number_in

Attributes = dict[str, str]


@dataclass(frozen=True)
class Run:
    """Planes that follow one another in a file."""

    first: int  # among the image's
    count: int | None  # None for all the file's pages
    file: str | None  # None for the file that holds the XML
    page: int


@dataclass(frozen=True)
class OmeImage:
    name: str
    lengths: dict[str, int]  # of T, Z and C, the slowest first
    size: tuple[int, int]
    runs: list[Run]
    metadata: Metadata

    @property
    def plane_count(self) -> int:
        return math.prod(self.lengths.values())


def names_other_files(xml: str) -> bool:
    names = (set(re.findall(pattern, xml)) for pattern in (r"urn:uuid:[\w-]+", r'FileName="[^"]*"'))
    return metadata_file(xml) is not None or any(len(each) > 1 for each in names)


def metadata_file(xml: str) -> str | None:
    """The file that holds the XML of which this is only a pointer."""
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly") if "BinaryOnly" in xml else None
    return None if pointer is None else pointer.get("MetadataFile")


def read_images(xml: str, name: str) -> Iterator[OmeImage]:
    """Element by element, as a long series has a great many. `name` is its file's, for messages."""
    objectives, own_uuid, label = [], None, ""
    for event, element in ElementTree.iterparse(io.StringIO(xml), ("start", "end")):
        tag, attributes = element.tag.rpartition("}")[2], element.attrib
        match event, tag:
            case "start", "StructuredAnnotations":  # which follow the images, and may hold any XML
                return
            case "start", "OME":
                own_uuid = attributes.get("UUID")
            case "start", "Objective":
                objectives.append(attributes)
            case "start", "Image" | "StageLabel":
                label = attributes.get("Name", "")
            case "start", "Pixels":
                image = _Reader(attributes, name)
            case "start", "Channel":
                image.channels.append(attributes)
            case "end", "Plane":
                image.add_plane(attributes)
                element.clear()
            case "end", "TiffData":
                link = element.find("{*}UUID")
                elsewhere = link is not None and (link.text is None or link.text != own_uuid)
                image.add_run(attributes, link.get("FileName") if elsewhere else None)
                element.clear()
            case "end", "Pixels":
                yield image.finished(label, objectives[0] if len(objectives) == 1 else {})


class _Reader:
    """Of one image. Its channels come before its planes, and say how many of those there are."""

    def __init__(self, pixels: Attributes, file: str) -> None:
        self.pixels = pixels
        self.sizes = {axis: int(pixels[f"Size{axis}"]) for axis in pixels["DimensionOrder"][:1:-1]}
        check_count(file, math.prod(self.sizes.values()))
        self.channels: list[Attributes] = []
        self.runs: list[Run] = []
        self.timing: np.ndarray | None = None

    @property
    def lengths(self) -> dict[str, int]:
        samples = int(self.channels[0].get("SamplesPerPixel", 1)) if self.channels else 1
        return self.sizes | {"C": max(1, self.sizes["C"] // samples)}

    def add_plane(self, plane: Attributes) -> None:
        if (number := self._number(plane, "The")) is not None:
            if self.timing is None:
                self.timing = np.full((math.prod(self.lengths.values()), 2), np.nan)
            self.timing[number] = 1e3 * _seconds(plane, "ExposureTime"), _seconds(plane, "DeltaT")

    def add_run(self, data: Attributes, file: str | None) -> None:
        if (number := self._number(data, "First")) is not None:
            count = data.get("PlaneCount", data.get("NumPlanes", "1" if "IFD" in data else None))
            self.runs.append(Run(number, None if count is None else int(count), file, int(data.get("IFD", 0))))

    def _number(self, attributes: Attributes, prefix: str) -> int | None:
        """None for a plane outside the image, as an aborted or a cropped one lists."""
        number = 0
        for axis, length in self.lengths.items():
            if not 0 <= (index := int(attributes.get(prefix + axis, 0))) < length:
                return None
            number = number * length + index
        return number

    def finished(self, name: str, objective: Attributes) -> OmeImage:
        across, down = (_micrometres(self.pixels, f"PhysicalSize{axis}", "µm") for axis in "XY")
        lengths_um = [
            _micrometres(channel, "EmissionWavelength", "nm") or _micrometres(channel, "ExcitationWavelength", "nm")
            for channel in self.channels
        ]
        wavelengths = [round(1e3 * length, 3) for length in lengths_um if length]
        known = len(wavelengths) == len(self.channels)
        optics = {
            "na": measured(objective.get("LensNA")),
            "magnification": measured(objective.get("CalibratedMagnification", objective.get("NominalMagnification"))),
            "wavelength_nm": sorted(set(wavelengths), reverse=True) if known else None,
        }
        labels = [channel.get("Name", "") for channel in self.channels]
        metadata = Metadata(
            pixel_um=across if across and abs((down or across) / across - 1) < SQUARE_WITHIN else None,
            step_s=measured(_seconds(self.pixels, "TimeIncrement")),
            labels={"C": [f"{each:.0f} nm" for each in wavelengths] if known and len(set(wavelengths)) > 1 else labels},
            optics={key: value for key, value in optics.items() if value},
            timing=None if self.timing is None else self.timing.__getitem__,
        )
        size = (int(self.pixels["SizeY"]), int(self.pixels["SizeX"]))
        return OmeImage(name, self.lengths, size, self.runs, metadata)


def _seconds(attributes: Attributes, key: str) -> float:
    return number_in(attributes.get(key)) * SECONDS.get(attributes.get(f"{key}Unit", "s"), math.nan)


def _micrometres(attributes: Attributes, key: str, unit: str) -> float | None:
    return measured(attributes.get(key), MICROMETRES.get(attributes.get(f"{key}Unit", unit)))
