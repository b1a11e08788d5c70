"""`.fpinv.json`: which of a folder's files fpinv wrote, known by their checksums."""

import json
import os
import zlib
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from fpinv.files import unrecorded

FILE_NAME = ".fpinv.json"
VERSION = 1
BLOCK_BYTES = 2**20
BROWSERS_FILES = (".DS_Store", "Thumbs.db")  # what looking into a folder leaves there


@dataclass(frozen=True)
class Origin:
    """What a result came from."""

    data: str  # the frames' path; from the result's folder, if they lie in it
    recipe: str = ""  # a checksum of all that the result depends on, where that is known

    @classmethod
    def of(cls, data: Path, folder: Path, recipe: str = "") -> "Origin":
        data, folder = data.resolve(), folder.resolve()
        return cls(str(data.relative_to(folder) if data.is_relative_to(folder) else data), recipe)

    def is_of(self, data: Path, folder: Path) -> bool:
        return self.data == self.of(data, folder).data


@dataclass(frozen=True)
class _Entry:
    checksum: str
    origin: Origin | None  # of a result's file


def checksum(path: Path) -> str:
    """Of a file, or of a folder that stands for one, as an OME-Zarr does."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file() and file.name not in BROWSERS_FILES)
        listing = [(file.relative_to(path).as_posix(), checksum(file)) for file in files]
        return f"{len(listing)}-files-{zlib.crc32(json.dumps(listing).encode()):08x}"
    value = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            value = zlib.crc32(block, value)
        return f"{file.tell()}-{value:08x}"


class Record:
    """A folder as it is now."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.listed = folder, _read(folder / FILE_NAME)
        self._found: dict[str, _Entry | None] = {}

    def owns(self, name: str) -> bool:
        """Whether the file is as fpinv wrote it."""
        return self._entry(name) is not None

    def origin(self, name: str) -> Origin | None:
        """None unless the file is a result's, and as fpinv wrote it."""
        return entry.origin if (entry := self._entry(name)) else None

    def obstacle(self, name: str, inputs: Collection[Path] = ()) -> str | None:
        """Why a file must be left as it is, if it must."""
        path = self.folder / name
        if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
            return None
        if path.exists() and any(each.exists() and each.samefile(path) for each in inputs):
            return "is an input of this run"
        if self.owns(name):
            return None
        return "has changed since fpinv wrote it" if name in self.listed else "was not written by fpinv"

    def result_names(self) -> set[str]:
        """The names that a result has had here, whatever those files are now."""
        listed = {name for name, entries in self.listed.items() if entries[0].origin}
        return listed | set(unrecorded.RESULT_FILES).difference(self.listed)

    def text_with(self, files: Iterable[Path], origin: Origin | None) -> str:
        """With `files`, which are about to move in. What they replace stays listed, in case the move is cut off."""
        listed = dict(self.listed)
        for file in files:
            listed[file.name] = [_Entry(checksum(file), origin), *filter(None, [self._entry(file.name)])]
        plain = {name: [asdict(entry) for entry in entries] for name, entries in listed.items()}
        return json.dumps({"version": VERSION, "files": plain}, indent=1)

    def _entry(self, name: str) -> _Entry | None:
        if name not in self._found:
            self._found[name] = self._look_up(self.folder / name)
        return self._found[name]

    def _look_up(self, path: Path) -> _Entry | None:
        if path.name in self.listed:
            now = checksum(path) if path.is_file() or path.is_dir() else None
            return next((entry for entry in self.listed[path.name] if entry.checksum == now), None)
        if (data := unrecorded.result_source(path, self.listed)) is not None:
            return _Entry(checksum(path), Origin(data))
        return _Entry(checksum(path), None) if unrecorded.has_witness(path, self.listed) else None


def _read(path: Path) -> dict[str, list[_Entry]]:
    """A record that is missing or damaged lists nothing, and so lets nothing be replaced."""
    try:
        return {
            name: [_Entry(entry["checksum"], entry["origin"] and Origin(**entry["origin"])) for entry in entries]
            for name, entries in json.loads(path.read_bytes())["files"].items()
            if entries and name == Path(name).name
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
