"""`fpinv.network`: a trained network, by name or from its file."""

import json
import pkgutil
from pathlib import Path

from safetensors import safe_open

from fpinv.errors import InputError, reading
from fpinv.networks.weights import SHIPPED, Network, weights_file

# Each is imported when it is needed, as their libraries take seconds.
KINDS = {
    "dcgan": "dcgan:DCGAN",
    "denoiser": "unet:GaussianDenoiser",
    "glow": "glow:Glow",
    "specimen": "specimen:SpecimenNetwork",
    "supervised": "generator:Generator",
}


def network(name: str | Path) -> Network:
    """The frozen module, on the CPU, of a shipped name such as "glow-faces", or of what `fpinv train` wrote."""
    path = weights_file(name)
    if not path.exists():
        names = ", ".join(sorted(file.stem for file in SHIPPED.glob("*.safetensors")))
        raise InputError(f"{name}: no such network or file; the shipped ones are {names}")
    with reading(path, "weights from `fpinv train`"):
        kind = KINDS[kind_of(path)]
    return pkgutil.resolve_name(f"fpinv.networks.{kind}").load(path)


def kind_of(name: str | Path) -> str:
    """What `fpinv train` made those weights as."""
    with reading(path := weights_file(name), "weights from `fpinv train`"), safe_open(path, "pt") as file:
        return json.loads(file.metadata()["fpinv"])["kind"]
