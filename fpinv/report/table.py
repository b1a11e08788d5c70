"""A comparison's scores, as a CSV file, Markdown tables, curves and a grid of reconstructions."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fpinv.files import written_together

GRID_ROWS = 8


class Condition(NamedTuple):
    ratio: float
    noise: float

    def __str__(self) -> str:
        return f"noise {100 * self.noise:g}%" if self.noise else f"{100 * self.ratio:g}%"


@dataclass(frozen=True)
class Score:
    method: str
    image: str
    condition: Condition
    psnr: float
    ssim: float
    seconds: float
    steps: int
    amplitude: np.ndarray


@dataclass(frozen=True)
class Table:
    scores: list[Score]
    truths: dict[str, np.ndarray]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(score.method for score in self.scores))

    @property
    def conditions(self) -> list[Condition]:
        return list(dict.fromkeys(score.condition for score in self.scores))

    def mean(self, method: str, condition: tuple[float, float], measure: str = "psnr") -> float:
        """Over the images; `condition` is (ratio, noise), and `measure` is psnr, ssim, seconds or steps."""
        return float(
            np.mean(
                [getattr(each, measure) for each in self.scores if (each.method, each.condition) == (method, condition)]
            )
        )

    def markdown(self, measure: str = "psnr", digits: int = 2) -> str:
        rows = [[measure, *map(str, self.conditions)], ["---"] * (1 + len(self.conditions))]
        for method in self.methods:
            label = re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(method.split()))
            rows.append(
                [label, *(f"{self.mean(method, condition, measure):.{digits}f}" for condition in self.conditions)]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

    def __str__(self) -> str:
        return self.markdown()

    def save(self, folder: str | Path) -> None:
        with written_together(Path(folder)) as scratch:
            with (scratch / "scores.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["method", "image", "ratio", "noise", "psnr", "ssim", "seconds", "steps"])
                writer.writerows(
                    [
                        _text(each.method),
                        _text(each.image),
                        *each.condition,
                        f"{each.psnr:.3f}",
                        f"{each.ssim:.5f}",
                        each.seconds,
                        each.steps,
                    ]
                    for each in self.scores
                )
            tables = [self.markdown(*columns) for columns in (("psnr", 2), ("ssim", 4), ("seconds", 2))]
            (scratch / "table.md").write_text(
                f"Means over {len(self.truths)} images.\n\n" + "\n\n".join(tables) + "\n", "utf-8"
            )
            self._draw_curves(scratch / "curves.png")
            self._draw_grid(scratch / "grid.png")

    def _sweeps(self) -> list[list[Condition]]:
        """The noiseless conditions and the noisy ones, where there are any."""
        sweeps = [sorted(each for each in self.conditions if bool(each.noise) == noisy) for noisy in (False, True)]
        return [sweep for sweep in sweeps if sweep]

    def _draw_curves(self, path: Path) -> None:
        from fpinv.report.figure import panels, save  # matplotlib is slow to import

        figure, axes = panels(2, len(self._sweeps()), f"Means over {len(self.truths)} images")
        plots = [(measure, sweep) for measure in ("psnr", "ssim") for sweep in self._sweeps()]
        for plot, (measure, sweep) in zip(axes, plots, strict=True):
            along = [100 * (each.noise or each.ratio) for each in sweep]
            lines = [
                plot.plot(along, [self.mean(method, each, measure) for each in sweep], "o-")[0]
                for method in self.methods
            ]
            label = f"noise (%), with {100 * sweep[0].ratio:g}% of the pixels" if sweep[0].noise else "pixels kept (%)"
            plot.set(xlabel=label, ylabel="PSNR (dB)" if measure == "psnr" else "SSIM")
            plot.grid(alpha=0.3)
        legend = figure.legend(
            lines, self.methods, loc="upper center", bbox_to_anchor=(0.5, 0.965), ncols=5, fontsize=8, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        save(figure, path)

    def _draw_grid(self, path: Path) -> None:
        from fpinv.report.figure import panels, save, show  # matplotlib is slow to import

        shown = [sweep[len(sweep) // 2 if sweep[0].noise else min(1, len(sweep) - 1)] for sweep in self._sweeps()]
        rows = [(image, condition) for condition in shown for image in list(self.truths)[: GRID_ROWS // len(shown)]]
        figure, axes = panels(len(rows), 1 + len(self.methods), "Reconstructions, with their PSNR in dB", 2.4)
        figure.subplots_adjust(left=0.01, right=0.99, wspace=0.04, hspace=0.26)
        found, places = {(each.method, each.image, each.condition): each for each in self.scores}, iter(axes)
        for image, condition in rows:
            show(next(places), np.abs(self.truths[image]), f"{image[-22:]}\n{condition}", (0, 1))
            for score in (found[method, image, condition] for method in self.methods):
                show(next(places), score.amplitude, f"{score.method[-22:]}\n{score.psnr:.2f}", (0, 1))
        save(figure, path)


def _text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@") else cell
