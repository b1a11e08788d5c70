"""The weights file: half-precision safetensors whose metadata holds the version, the kind and the sizes."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from fpinv.errors import InputError, reading
from fpinv.files import replacing

VERSION = 1
FILE_NAME = "weights.safetensors"
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = (_PACKAGE if (_PACKAGE / "pretrained").is_dir() else _PACKAGE.parent) / "pretrained"
MAX_HEADER_BYTES = 10**8  # as in safetensors itself


def shipped(name: str) -> Path:
    return SHIPPED / f"{name}.safetensors"


def weights_file(path: str | Path) -> Path:
    """`path`; the weights in it, if it is the folder that `fpinv train` wrote; or the shipped ones of that name."""
    if not Path(path).exists() and shipped(str(path)).is_file():
        return shipped(str(path))
    return Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)


def read_safetensors(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """fpinv's header, which is empty if it wrote none, and the tensors. The file is not mapped: Windows cannot
    replace it while a tensor lives."""
    with path.open("rb") as file:
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), MAX_HEADER_BYTES)))
    return json.loads(header.get("__metadata__", {}).get("fpinv", "{}")), load(path.read_bytes())


class Network(nn.Module):
    """A module that can be rebuilt from `config`, its constructor's arguments."""

    kind: ClassVar[str]
    limits: ClassVar[dict[str, int]]  # so that a file's header cannot ask for an absurd allocation

    def __init__(self, **config: Any) -> None:
        super().__init__()
        for key, limit in self.limits.items():
            if not 1 <= config[key] <= limit:
                raise InputError(f"a {self.kind}'s {key} must lie between 1 and {limit}, not {config[key]}")
        self.config = config

    def save(self, path: Path) -> None:
        tensors = {
            name: (value.half() if value.is_floating_point() else value).cpu().contiguous()
            for name, value in self.state_dict().items()
        }
        header = {"version": VERSION, "kind": self.kind, "config": self.config}
        with replacing(path) as scratch:
            scratch.write_bytes(save(tensors, {"fpinv": json.dumps(header)}))

    def start_from(self, path: Path) -> None:
        """Take the weights in `path`, which must be of this network's sizes."""
        other = self.load(path)
        if key := next((key for key, value in self.config.items() if other.config[key] != value), None):
            needed = "--setup" if key == "geometry" else f"{key} ({other.config[key]})"
            raise InputError(f"{path}: to start from these weights, train with the same {needed}")
        self.load_state_dict(other.state_dict())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The frozen network in `path`, a weights file or the folder that `fpinv train` wrote."""
        path = weights_file(path)
        with reading(path, "safetensors weights"):
            header, tensors = read_safetensors(path)
            if header.get("kind") != cls.kind:
                held = f"{header['kind']} weights" if header else "no weights written by fpinv"
                raise InputError(f"{path}: holds {held}; give weights from `fpinv train {cls.kind}`")
            if header["version"] > VERSION:
                raise InputError(f"{path}: written by a newer fpinv (format {header['version']}); upgrade fpinv")
            with torch.random.fork_rng(devices=[]):
                network = cls(**header["config"])
            if not all(value.isfinite().all() for value in tensors.values()):
                raise InputError(f"{path}: holds weights that are not finite; train them again")
            network.load_state_dict(tensors)
        return network.eval().requires_grad_(False)
