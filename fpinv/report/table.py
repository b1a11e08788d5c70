"""A comparison's scores, with their means and errors, as CSV, Markdown, LaTeX and HTML."""

import csv
import html
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fpinv.errors import InputError
from fpinv.files import written_together

FILES = ("scores.csv", "table.md", "table.tex", "curves.png", "grid.png")  # and phases.png, for a complex object


class Measure(NamedTuple):
    title: str
    digits: int
    best: Any = max  # or min


MEASURES = {
    "correlation": Measure("correlation with left-out frames", 3),
    "psnr": Measure("PSNR (dB)", 2),
    "ssim": Measure("SSIM", 4),
    "phase_psnr": Measure("phase PSNR (dB)", 2),
    "phase_ssim": Measure("phase SSIM", 4),
    "amplitude_l1": Measure("amplitude L1", 4, min),
    "phase_l1": Measure("phase L1", 4, min),
    "seconds": Measure("seconds", 2, min),
    "steps": Measure("steps", 0, min),
}
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {
    each: "\\" + each for each in "&%$#_{}"
}


class Condition(NamedTuple):
    """The share of the pixels that is kept, and the deviation of the noise on their amplitudes."""

    ratio: float
    noise: float

    def __str__(self) -> str:
        return f"noise {100 * self.noise:g}%" if self.noise else f"{100 * self.ratio:g}%"

    @property
    def place(self) -> tuple[str, float | str]:
        """The axis that it is drawn along, and where."""
        if self.noise:
            return f"noise (%), with {100 * self.ratio:g}% of the pixels", 100 * self.noise
        return "pixels kept (%)", 100 * self.ratio


class Sweep(NamedTuple):
    """So many photons, LEDs, frames or flaws; or a real capture, by name."""

    quantity: str
    value: float | str

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return self.value
        return f"flaws {self.value:g}" if self.quantity == "flaws" else f"{self.value:.10g} {self.place[0]}"

    @property
    def place(self) -> tuple[str, float | str]:
        return self.quantity.replace("leds", "LEDs"), self.value


Column = Condition | Sweep


@dataclass(frozen=True, repr=False)
class Score:
    """Of one solve. Its measures are attributes too: `score.psnr`."""

    method: str
    image: str
    condition: Column
    repeat: int
    measures: Mapping[str, float]
    field: np.ndarray  # (rows, columns[, 3]), with white at 1

    @property
    def amplitude(self) -> np.ndarray:
        return np.abs(self.field)

    def __getattr__(self, name: str) -> float:
        if name in MEASURES and name in self.measures:
            return self.measures[name]
        raise AttributeError(name)

    def __repr__(self) -> str:
        measures = ", ".join(f"{name} {value:.4g}" for name, value in self.measures.items())
        return f"<Score of {self.method} on {self.image} at {self.condition}: {measures}>"


@dataclass(frozen=True, repr=False)
class Table:
    scores: list[Score]
    truths: dict[str, np.ndarray]  # none for real captures
    start: str | None = None  # the row that shows the shared start
    apart: tuple[str, ...] = ()  # the rows that do not go on from it

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(score.method for score in self.scores))

    @property
    def conditions(self) -> list[Column]:
        return list(dict.fromkeys(score.condition for score in self.scores))

    @property
    def measures(self) -> list[str]:
        """Those that every solve has; the first is the default."""
        return [name for name in MEASURES if all(name in score.measures for score in self.scores)]

    @property
    def repeats(self) -> int:
        return 1 + max(score.repeat for score in self.scores)

    @cached_property
    def _cells(self) -> dict[tuple[str, Any], list[Score]]:
        cells: dict[tuple[str, Any], list[Score]] = {}
        for score in self.scores:
            cells.setdefault((score.method, score.condition), []).append(score)
        return cells

    def _by_repeat(self, method: str, condition: Any, measure: str | None) -> np.ndarray:
        """The mean over the images: (repeats,)."""
        if isinstance(condition, str):
            condition = next((each for each in self.conditions if str(each) == condition), condition)
        cell = self._cells.get((method, tuple(condition) if isinstance(condition, list) else condition))
        if cell is None:
            rows, columns = (", ".join(map(str, each)) for each in (self.methods, self.conditions))
            raise InputError(f"no cell is {method!r} at {condition!r}; the rows are {rows}, and the columns {columns}")
        measure, repeats = self._measure(measure), [each.repeat for each in cell]
        return np.bincount(repeats, [each.measures[measure] for each in cell]) / np.bincount(repeats)

    def _measure(self, asked: str | None) -> str:
        if asked is not None and asked not in self.measures:
            raise InputError(f"this table has no {asked!r}; choose {', '.join(self.measures)}")
        return asked or self.measures[0]

    def mean(self, method: str, condition: Any, measure: str | None = None) -> float:
        """Over images and repeats. `condition` is (ratio, noise), a pair like ("photons", 100), or a heading."""
        return float(self._by_repeat(method, condition, measure).mean())

    def error(self, method: str, condition: Any, measure: str | None = None) -> float:
        """The standard error of `mean` over the repeats, on these same images; NaN with one repeat."""
        means = self._by_repeat(method, condition, measure)
        return float(means.std(ddof=1) / math.sqrt(len(means))) if len(means) > 1 else math.nan

    def _rows(self, measure: str, digits: int | None) -> Iterator[tuple[str, list[str]]]:
        """Each row's label on one line, and its cells."""
        digits, parts = MEASURES[measure].digits if digits is None else digits, (self.mean, self.error)
        shown = parts if self.repeats > 1 else parts[:1]
        for method in self.methods:
            cells = [
                " ± ".join(f"{part(method, each, measure):.{digits}f}" for part in shown) for each in self.conditions
            ]
            yield " ".join(method.split()), cells

    @property
    def headings(self) -> list[str]:
        return [" ".join(str(condition).split()) for condition in self.conditions]

    @property
    def caption(self) -> str:
        count, over = len(self.truths), f"{self.repeats} repeats, ± the standard error over repeats"
        text = f"Means over {count} image{'s' if count > 1 else ''}" if count else "Every tenth frame was left out"
        text += "." if self.repeats == 1 else f" and {over}." if count else f", in {over}."
        if self.start:
            but = f" but {', '.join(self.apart)}" if self.apart else ""
            text += f' All rows{but} go on from "{self.start}", whose steps and seconds they include.'
        return " ".join(text.split())

    def markdown(self, measure: str | None = None, digits: int | None = None) -> str:
        measure = self._measure(measure)
        rows = [[measure, *map(_markdown, self.headings)], ["---"] * (1 + len(self.conditions))]
        rows += [[_markdown(label), *cells] for label, cells in self._rows(measure, digits)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

    def latex(self, measure: str | None = None, digits: int | None = None) -> str:
        """A `tabular` for the booktabs package, with each column's best in bold."""
        measure = self._measure(measure)
        best = [
            MEASURES[measure].best(self.methods, key=lambda method, at=each: self.mean(method, at, measure))
            for each in self.conditions
        ]
        rows = [[MEASURES[measure].title, *map(_latex, self.headings)]]
        for method, (label, cells) in zip(self.methods, self._rows(measure, digits), strict=True):
            numbers = (cell.replace("±", r"\pm") for cell in cells)
            marked = (
                rf"$\mathbf{{{each}}}$" if top == method else f"${each}$"
                for each, top in zip(numbers, best, strict=True)
            )
            rows.append([_latex(label), *marked])
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        opening = rf"\begin{{tabular}}{{l{'r' * len(best)}}}"
        return "\n".join([opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])

    def __str__(self) -> str:
        return self.markdown()

    def __repr__(self) -> str:
        return f"<Table of {len(self.methods)} methods x {len(self.conditions)} conditions, {len(self.scores)} solves>"

    def _repr_html_(self) -> str:
        from fpinv.report.plots import curves, data_url  # matplotlib is slow to import

        def row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        measure = self.measures[0]
        body = "".join(row("td", [label, *cells]) for label, cells in self._rows(measure, None))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{row("th", [MEASURES[measure].title, *self.headings])}'
            f'{body}</table><p>{html.escape(self.caption)}</p><img src="{data_url(curves(self))}"></div>'
        )

    def _repr_png_(self) -> bytes:
        from fpinv.report.plots import curves, png

        return png(curves(self))

    def save(self, folder: str | Path) -> None:
        from fpinv.report import figure, plots

        with written_together(Path(folder), replaces=["phases.png"]) as scratch:
            self._write_csv(scratch / "scores.csv")
            tables = [_markdown(self.caption), *map(self.markdown, self.measures)]
            (scratch / "table.md").write_text("\n\n".join(tables) + "\n", "utf-8")
            tables = [f"% Needs \\usepackage{{booktabs}}. {self.caption}", *map(self.latex, self.measures)]
            (scratch / "table.tex").write_text("\n\n".join(tables) + "\n", "utf-8")
            figure.save(plots.curves(self), scratch / "curves.png")
            figure.save(plots.grid(self, phase=False), scratch / "grid.png")
            if np.iscomplexobj(self.scores[0].field):
                figure.save(plots.grid(self, phase=True), scratch / "phases.png")

    def _write_csv(self, path: Path) -> None:
        first = ["psnr", "ssim", "seconds", "steps"]
        others = [name for name in self.measures if name not in first]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["method", "image", "ratio", "noise", *first, "condition", "repeat", *others])
            for each in self.scores:
                values = {name: round(value, 5) for name, value in each.measures.items()}
                writer.writerow(
                    [
                        *map(_cell, (each.method, each.image)),
                        *(each.condition if isinstance(each.condition, Condition) else (1, 0)),
                        *map(values.get, first),
                        _cell(str(each.condition)),
                        each.repeat,
                        *map(values.get, others),
                    ]
                )


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", text)


def _latex(text: str) -> str:
    return "".join(LATEX.get(letter, letter) for letter in text if letter.isprintable())


def _cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text
