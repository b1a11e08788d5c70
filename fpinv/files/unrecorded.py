"""Knowing fpinv's files in a folder that has no record of them: version 0.2 kept none, and a copy may lack it.

One file of each kind of folder, the witness, shows by its contents that it and its companions are fpinv's.
The names and keys here are those of stored folders, and so never change.
"""

import json
from collections.abc import Container
from pathlib import Path

import tomli_w

SETUP_HEADER = "# Written by fpinv.\n"
RESULT_FILES = (
    *("result.h5", "summary.json", "report.png", "setup.toml", "setup-corrected.toml"),
    *("amplitude.ome.tif", "phase.ome.tif", "phase-unwrapped.ome.tif", "z-stack.ome.tif"),
)
HEAD_BYTES = 256
# Each witness, with what its head holds, and its companions.
WITNESSES = {
    "table.md": (b"Means over ", ("scores.csv", "curves.png", "grid.png")),
    "checkpoint.safetensors": (b'{"fpinv":', ("weights.safetensors", "samples.png", "log.json")),
    "inspection.png": (b"Matplotlib version", ()),
    "setup.toml": (SETUP_HEADER.strip().encode(), ("frames.npy", "truth.npy")),
}


def has_witness(path: Path, listed: Container[str]) -> bool:
    """For all but a result's files. A witness that is `listed` in a record speaks only for what is listed."""
    for name, (mark, companions) in WITNESSES.items():
        witness = path.with_name(name)
        if path.name not in (name, *companions) or name in listed or not (path.is_file() and witness.is_file()):
            continue
        if name == "setup.toml" and not _beside_a_simulation(witness, listed):
            return False
        with witness.open("rb") as file:
            return mark in file.read(HEAD_BYTES)
    return False


def _beside_a_simulation(setup: Path, listed: Container[str]) -> bool:
    """A result's setup, in place or copied, has the same header."""
    whole = all(setup.with_name(name).is_file() for name in WITNESSES[setup.name][1])
    return whole and result_source(setup, listed) is None


def result_source(path: Path, listed: Container[str]) -> str | None:
    """If `path` is one of a result's files: the frames' path from its folder, as far as the result's name tells."""
    witness = path.with_name("result.h5")
    if path.name not in RESULT_FILES or witness.name in listed or not (path.is_file() and witness.is_file()):
        return None
    import h5py  # slow to import

    try:
        with h5py.File(witness) as file:
            if file.attrs["format"] != "fpinv result":
                return None
            name = Path(json.loads(file["summary"][()])["name"]).name
            groups = [*file.get("microscopes", {}).values()] or [file]
            corrected, stated = (json.loads(group["setup"][()]) for group in (groups[len(groups) // 2], file))
            saved = {"setup.toml": file.attrs.get("setup_file")}
        if "optics" in stated:
            corrected["optics"]["wavelength_nm"] = stated["optics"]["wavelength_nm"]
        if not saved["setup.toml"]:
            saved = {"setup-corrected.toml": SETUP_HEADER + tomli_w.dumps(corrected, indent=2)}
        if path.suffix == ".toml" and path.read_text("utf-8") != saved.get(path.name):
            return None
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return "." if name == path.resolve().parent.name and not path.with_name(name).exists() else name or "."
