"""The order of numbered files, and which of them form a series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

NUMBER = re.compile(r"(.*?)_?\+?(-*)([0-9]+(?:\.[0-9]+)*)", re.DOTALL)


class _Number(NamedTuple):
    place: tuple[str, ...]  # the texts between the numbers, up to this one
    hyphens: int
    digits: str


def _parse(file: Path) -> tuple[list[_Number], str]:
    """Its numbers, and the text after the last."""
    text, numbers, end = file.with_suffix("").as_posix().casefold(), [], 0
    place: tuple[str, ...] = ()
    for match in NUMBER.finditer(text):
        place, end = (*place, match[1]), match.end()
        numbers.append(_Number(place, len(match[2]), match[3]))
    return numbers, text[end:]


def in_series(files: Iterable[Path]) -> list[list[Path]]:
    """Those that are named alike but for their numbers and their letters' case, in the order given."""
    series: dict[object, list[Path]] = defaultdict(list)
    for file in files:
        numbers, ending = _parse(file)
        series[numbers[-1].place if numbers else (), ending, file.suffix.lower().replace(".tiff", ".tif")].append(file)
    return list(series.values())


def natural_order(files: Sequence[Path]) -> list[Path]:
    """By the values of their numbers, which are read by looking at all the names.

    A hyphen is a minus sign where only some names have it, as in `kx-1` and `kx1`. A dot is a decimal point unless
    that would make two numbers equal, as `1.1` and `1.10`, which are then a row and a column.
    """
    parsed = {file: _parse(file) for file in files}
    at_place = defaultdict(set)
    for number in (number for numbers, _ in parsed.values() for number in numbers):
        at_place[number.place].add(number)
    values = {number: value for numbers in at_place.values() for number, value in _values(numbers).items()}

    def key(file: Path) -> Any:
        numbers, ending = parsed[file]
        return [*((number.place[-1], values[number]) for number in numbers), (ending, ())], file.name

    return sorted(files, key=key)


def _values(numbers: set[_Number]) -> dict[_Number, tuple[Decimal, ...]]:
    """Of the numbers at one place in the names."""
    separators, texts = min(number.hyphens for number in numbers), {number.digits for number in numbers}
    values = {text: tuple(map(Decimal, text.split("."))) for text in texts}
    if all(text.count(".") < 2 for text in texts) and len(set(map(Decimal, texts))) >= len(set(values.values())):
        values = {text: (Decimal(text),) for text in texts}
    return {
        number: (-first if number.hyphens > separators else first, *rest)
        for number in numbers
        for first, *rest in [values[number.digits]]
    }
