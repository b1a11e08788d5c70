"""A digest of values and of all the code that they reach, by which finished work is known to be still good."""

import dis
import hashlib
import importlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

PACKAGE = Path(__file__).parent
INSTALLED = (str(PACKAGE), sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
MOST_VALUES, MOST_FILES = 500_000, 1000
IMMUTABLE_TYPE = 1 << 8  # in the flags of a class that is written in C
# Code that uses such a name takes in something that cannot be seen from here.
OUTSIDE = re.compile(
    r"(?!load_state_dict)(im)?(read|load)\w*|\w*(from_?file|from_pretrained|fromtxt|memmap|File|open)"
    r"|environ|getenv|argv|input|import_module|__import__|run_path|exec|globals"
)
BOOKKEEPING = re.compile(
    r"_abc_impl|__(annotations|builtins|cached|dict|doc|file|firstlineno|loader|path|slotnames|spec|weakref)__"
    r"|__(dataclass_\w+|warningregistry)__"
)


class _Unknown(Exception):
    pass


def fingerprint(*values: Any) -> str | None:
    """Equal only for equal values, under the same fpinv; None if that cannot be known.

    A user's functions and classes count by their code, closures, globals and bases; an installed library's by name,
    version and source file; a path by the bytes that it holds.
    """
    try:
        return _Walk().digest((_own_source(), torch.__version__, *values)).hex()[:24]
    except Exception:  # a user's objects may raise anything when they are taken apart
        return None


def _contents(path: Path, pattern: str = "*") -> bytes:
    total, files = hashlib.sha256(), sorted(path.rglob(pattern)) if path.is_dir() else [path]
    if len(files) > MOST_FILES:
        raise _Unknown
    for file in filter(Path.is_file, files):
        with file.open("rb") as opened:
            total.update(hashlib.file_digest(opened, "sha256").digest())
    return total.digest()


@cache
def _own_source() -> bytes:
    return _contents(PACKAGE, "*.py")


def _installed(file: str | None) -> bool:
    if not file or file == "built-in" or file.startswith(("frozen", "<frozen")):
        return True
    return any(Path(file).is_relative_to(folder) for folder in INSTALLED)


@cache
def _library(name: str) -> tuple[str, str, bytes]:
    """What identifies a module that has been imported."""
    file, package = getattr(sys.modules[name], "__file__", None), sys.modules.get(name.partition(".")[0])
    source = _contents(Path(file)) if file and file.endswith(".py") else b""
    return name, str(getattr(package, "__version__", "")), source


def _from_library(module: ModuleType | None) -> bool:
    """A module with no file is the user's, as in a notebook, unless Python itself or a library made it."""
    if module is None or module.__name__ == "__main__":
        return False
    if file := getattr(module, "__file__", None):
        return _installed(file)
    package = module.__name__.partition(".")[0]
    return package in sys.builtin_module_names or (package != module.__name__ and _from_library(sys.modules[package]))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _namespace(holder: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if not BOOKKEEPING.fullmatch(name)}


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, bytes]] = {}  # the value is held, so that its id stays its own

    def digest(self, value: Any) -> bytes:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self.seen:
            if len(self.seen) > MOST_VALUES:
                raise _Unknown
            self.seen[id(value)] = (value, b"a cycle")
            total = hashlib.sha256(type(value).__name__.encode())
            for part in self.parts(value):
                total.update(self.digest(part))
            self.seen[id(value)] = (value, total.digest())
        return self.seen[id(value)][1]

    def parts(self, value: Any) -> Any:
        """What a value is made of."""
        match value:
            case list() | tuple() if type(value) in (list, tuple):
                return value
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case Mapping() if type(value).__module__ == "builtins":
                return value.items()
            case torch.Tensor():
                flat = value.detach().to_dense().resolve_conj().cpu().contiguous().flatten()
                return str(value.dtype), tuple(value.shape), value.requires_grad, flat.view(torch.uint8).numpy()
            case np.ndarray() if not value.dtype.hasobject:
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
            case os.PathLike():
                return (_contents(Path(value)),) if Path(value).exists() else (str(value),)
            case ModuleType():
                return _library(value.__name__) if _from_library(value) else _namespace(value).items()
            case type():
                return self.kind(value)
            case FunctionType():
                return self.function(value)
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
            case BuiltinFunctionType():
                return value.__qualname__, value.__self__
            case staticmethod() | classmethod():
                return (value.__func__,)
            case property():
                return value.fget, value.fset
            case cached_property():
                return (value.func,)
        if hasattr(value, "__func__"):  # a bound method
            return value.__func__, value.__self__
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):  # it is pickled by name, as a cached function is
            return type(value), recipe, getattr(value, "__wrapped__", None)
        return type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe)

    @staticmethod
    def kind(kind: type) -> Any:
        module, space = sys.modules.get(kind.__module__), _namespace(kind)
        fixed = getattr(module, kind.__name__, None) is kind or kind.__flags__ & IMMUTABLE_TYPE
        if not (_from_library(module) and fixed):
            return kind.__qualname__, kind.__bases__, space
        settings = {name: value for name, value in space.items() if type(value) in (bool, int, float, str)}
        return _library(kind.__module__), kind.__qualname__, settings

    def function(self, function: FunctionType) -> Any:
        code, space = function.__code__, function.__globals__
        bound = [cell.cell_contents for cell in function.__closure__ or ()]
        if _installed(code.co_filename):
            return _library(space["__name__"]), code.co_qualname, bound
        names, imports = set(), []
        for part in _nested(code):
            if any(map(OUTSIDE.fullmatch, part.co_names)):
                raise _Unknown
            steps = list(dis.get_instructions(part))
            names |= {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
            imports += [
                self.imported("." * level.argval + step.argval, wanted.argval or (), space.get("__package__"))
                for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False)
                if step.opname == "IMPORT_NAME"
            ]
        used = {name: space[name] for name in sorted(names) if name in space}
        return code, function.__defaults__, function.__kwdefaults__, vars(function), bound, used, imports

    @staticmethod
    def imported(name: str, wanted: tuple[str, ...], package: str | None) -> ModuleType:
        """What an import inside a function will give."""
        return importlib.__import__(importlib.util.resolve_name(name, package), fromlist=wanted or ("__name__",))
