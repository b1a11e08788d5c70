"""A comparison's figures: curves with error bars, and a grid of reconstructions."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fpinv.report.figure import panels, show
from fpinv.report.table import MEASURES, Column, Table

GRID_ROWS, LEGEND_COLUMNS = 8, 4
MARKERS = "os^Dv"  # one for each round of the ten colours


def png(figure: Figure) -> bytes:
    figure.savefig(written := io.BytesIO(), format="png")
    return written.getvalue()


def data_url(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(png(figure)).decode()


def _sweeps(table: Table) -> dict[str, list[Column]]:
    """The conditions along each axis, in order."""
    sweeps: dict[str, list[Column]] = {}
    for condition in sorted(table.conditions, key=lambda each: (isinstance(each.place[1], str), each.place[1])):
        sweeps.setdefault(condition.place[0], []).append(condition)
    return {axis: sweeps[axis] for axis in dict.fromkeys(each.place[0] for each in table.conditions)}


def curves(table: Table) -> Figure:
    sweeps, second = _sweeps(table), "phase_psnr" if "phase_psnr" in table.measures else table.measures[1]
    figure = Figure((max(6.5, 4.4 * len(sweeps)), 7.5), 100, layout="constrained")
    figure.suptitle(table.caption.partition(". ")[0].rstrip("."), fontsize=11, parse_math=False, wrap=True)
    for measure, row in zip((table.measures[0], second), figure.subplots(2, len(sweeps), squeeze=False), strict=True):
        for plot, (axis, sweep) in zip(row, sweeps.items(), strict=True):
            values, lines = [each.place[1] for each in sweep], []
            named = isinstance(values[0], str)
            along = np.arange(len(values)) if named else np.array(values)
            for number, method in enumerate(table.methods):
                means, errors = ([part(method, each, measure) for each in sweep] for part in (table.mean, table.error))
                style = {"color": "grey", "linestyle": "--"} if method == table.start else {"color": f"C{number}"}
                style |= {"marker": MARKERS[number // 10 % len(MARKERS)]} | ({"linestyle": ""} if named else {})
                beside = 0.4 * ((number + 0.5) / len(table.methods) - 0.5) if named else 0
                lines.append(plot.errorbar(along + beside, means, errors, capsize=3, markersize=4, **style))  # type: ignore[arg-type]
            if not named and along[0] > 0 and along[-1] > 15 * along[0]:
                plot.set_xscale("log")
                plot.xaxis.set_minor_locator(NullLocator())
            labels = [each[-22:] if isinstance(each, str) else f"{each:g}" for each in values]
            plot.set_xticks(along, labels, parse_math=False, rotation=20 if named else 0)
            plot.set(xlabel=axis, ylabel=MEASURES[measure].title)
            plot.set_xlim((-0.5, len(values) - 0.5) if named else None)
            plot.grid(alpha=0.3)
    labels = [f" {method[-40:]}" for method in table.methods]  # matplotlib hides a label that starts with _
    legend = figure.legend(lines, labels, loc="outside lower center", ncols=LEGEND_COLUMNS, fontsize=8, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def grid(table: Table, phase: bool) -> Figure:
    """The first repeat of the first images, under one of the harder conditions of each sweep."""
    if table.truths:
        harder_first = (
            sweep[::-1] if axis.startswith(("noise", "flaws")) else sweep for axis, sweep in _sweeps(table).items()
        )
        shown = [sweep[(len(sweep) - 1) // 2] for sweep in harder_first]
        rows = [(image, condition) for condition in shown for image in list(table.truths)[: GRID_ROWS // len(shown)]]
    else:
        rows = [(str(condition), condition) for condition in table.conditions[:GRID_ROWS]]
    measure = "phase_psnr" if phase and table.truths else table.measures[0]
    title = f"{'Phases' if phase else 'Amplitudes'}, with {MEASURES[measure].title}"
    figure, axes = panels(len(rows), bool(table.truths) + len(table.methods), title, 2.4)
    figure.subplots_adjust(left=0.01, right=0.99, top=1 - 1.0 / figure.get_figheight(), wspace=0.04, hspace=0.26)
    found = {(each.method, each.image, each.condition): each for each in table.scores if not each.repeat}
    places = iter(axes)
    for image, condition in rows:
        scores = [found[method, image, condition] for method in table.methods]
        named = "" if table.truths else f"{image[-14:]}: "
        fields = [(f"{image[-22:]}\n{condition}", table.truths[image])] if table.truths else []
        fields += [
            (f"{each.method[-22:]}\n{named}{each.measures[measure]:.{MEASURES[measure].digits}f}", each.field)
            for each in scores
        ]
        limits = tuple(np.percentile(_phase(fields[0][1]), [0.5, 99.5])) if phase else (0, 1)
        for name, field in fields:
            show(
                next(places),
                _phase(field) if phase else np.abs(field),
                name,
                limits if table.truths or not phase else None,
            )
    return figure


def _phase(field: np.ndarray) -> np.ndarray:
    """Of a field (rows, columns[, 3]), about its mean; of the middle colour."""
    field = field[..., 1] if field.ndim == 3 else field
    return np.angle(field * field.sum().conj())
