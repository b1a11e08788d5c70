"""Imports run one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "fpinv"
LAYERS = [
    *(
        "errors",
        "files",
        "fingerprint",
        "devices",
        "options",
        "sources",
        "setup",
        "capture",
        "series",
        "physics",
        "calibration",
        "result",
        "problem",
    ),
    *("networks", "priors", "solvers", "io", "report", "methods", "job", "instruments", "training"),
    *("simulation", "samples", "api", "tools", "cli"),
]
VERBS = {
    "result": {"simulation", "report"},
    "capture": {"report"},
    "calibration": {"io"},
}  # for `predict`, `save` and a notebook's picture


@pytest.mark.parametrize("layer", sorted({path.stem for path in PACKAGE.glob("[a-z]*")} - {"py"}))
def test_a_layer_imports_only_those_below_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    names = [f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    imported = {name.split(".")[1] for name in names if name.startswith("fpinv.")}
    assert imported - VERBS.get(layer, set()) <= set(LAYERS[: LAYERS.index(layer) + 1])
