"""The order of numbered files, which of them form a series, and what their numbers count."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fpinv.io.metadata import Cells

NUMBER = re.compile(r"(.*?)_?\+?(-*)([0-9]+(?:\.[0-9]+)*)", re.DOTALL)
WORD = re.compile(r"([a-z]*)[-_ =.(\[]*$")  # the one that comes before a number
INDEX = re.compile(r"[0-9]{1,4}")
AXIS_WORDS = {
    **dict.fromkeys(("t", "tp", "time", "timepoint"), "T"),
    **dict.fromkeys(("p", "pos", "position", "xy", "fov", "site"), "R"),
    **dict.fromkeys(("ch", "channel"), "C"),
}
ROW_WORDS, COLUMN_WORDS = ("r", "row", "y", "iy", "ky", "ledy"), ("c", "col", "column", "x", "ix", "kx", "ledx")
SPARSEST = 4  # times as many places as files: numbers that leave more room, such as time stamps, are not axes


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


def axes_in(files: Sequence[Path]) -> dict[str, list[str]]:
    """Of files like `pos1_t20_led3`: each one's time, position and channel, by the letters of those that vary."""
    axes: dict[str, list[str]] = {}
    for word, numbers in _varying(files):
        if axis := AXIS_WORDS.get(word):
            labels = [f"{word}{'-' * number.hyphens}{number.digits}" for number in numbers]
            joint = [f"{old}-{new}" for old, new in zip(axes.get(axis, labels), labels, strict=True)]
            if len(set(joint)) > len(set(axes.get(axis, ()))):  # a folder's number may be said again in its files
                axes[axis] = joint if axis in axes else labels
    return axes if math.prod(len(set(labels)) for labels in axes.values()) <= SPARSEST * len(files) else {}


def cells_in(files: Sequence[Path]) -> Cells | None:
    """Of files like `r3_c4` or `led_3_4`, if each has a row and a column of its own."""
    fields = _varying(files)
    rows, columns = ([each for each in fields if each[0] in words] for words in (ROW_WORDS, COLUMN_WORDS))
    worded = len(rows) == len(columns) == 1
    pair = [numbers for _, numbers in (rows + columns if worded else fields)]
    if len(pair) != 2 or not all(INDEX.fullmatch(number.digits) for numbers in pair for number in numbers):
        return None
    indices = np.stack([_whole_values(numbers) for numbers in pair], 1)
    distinct = len(np.unique(indices, axis=0)) == len(files)
    dense = np.prod(np.ptp(indices, axis=0) + 1) <= SPARSEST * len(files)
    return Cells(indices, worded) if distinct and (worded or dense) else None


def _whole_values(numbers: Sequence[_Number]) -> list[int]:
    values = _values(set(numbers))
    return [int(values[number][0]) for number in numbers]


def _varying(files: Sequence[Path]) -> list[tuple[str, tuple[_Number, ...]]]:
    """For each number in which the names of a series differ: the word before it, and each file's."""
    parsed = [_parse(file)[0] for file in files]
    if len({numbers[-1].place if numbers else () for numbers in parsed}) != 1:
        return []
    fields = [numbers for numbers in zip(*parsed, strict=True) if len(set(numbers)) > 1]
    return [(WORD.findall(numbers[0].place[-1])[0], numbers) for numbers in fields]
