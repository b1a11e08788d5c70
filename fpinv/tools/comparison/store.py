"""Finished solves, in files named by all that they depend on."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fpinv.files import replacing

Judged = tuple[dict[str, float], np.ndarray]  # the measures, and the field (rows, columns[, 3]) in about [0, 1]


def write(path: Path, judged: Judged) -> None:
    measures, field = judged
    planes = {"amplitude": np.abs(field)} | ({"phase": np.angle(field)} if np.iscomplexobj(field) else {})
    halved = {name: np.ascontiguousarray(plane.clip(max=1e4), np.float16) for name, plane in planes.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(save(halved, {"fpinv": json.dumps(measures), "check": _check(measures, halved)}))


def read(path: Path) -> Judged | None:
    """None if the file is missing or damaged: the solve is then done again."""
    try:
        with safe_open(path, "np") as file:
            header, planes = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        measures = json.loads(header["fpinv"])
        if header["check"] != _check(measures, planes):
            return None
    except (SafetensorError, OSError, ValueError, LookupError, TypeError):
        return None
    amplitude = planes["amplitude"].astype(np.float32)
    return measures, amplitude * np.exp(1j * planes["phase"].astype(np.float32)) if "phase" in planes else amplitude


def _check(measures: dict[str, float], planes: dict[str, np.ndarray]) -> str:
    parts = [json.dumps(measures).encode(), *(planes[name].tobytes() for name in sorted(planes))]
    return f"{zlib.crc32(b''.join(parts)):08x}"
