"""A series' folders: all the times of a position in each image, one summary of them, and contact sheets."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from fpinv.files import written_together
from fpinv.files.record import Origin, Record
from fpinv.io.results import load_result
from fpinv.report.folder import REPORT_FILE, holds_finished_result, result_written, summary_in, write_images
from fpinv.report.images import Lapse, Outputs
from fpinv.result import Result, StopReason, Verdict, worst

SHEET_FILE = "contact-sheet.png"
VERDICTS = tuple(each.value for each in Verdict)
BRIEF_KEYS = ("verdict", "residual", "steps", "stop_reason", "solve_seconds", "notes")
MOST_NOTES, MOST_SPANS = 20, 8

Brief = Mapping[str, Any]  # the main keys of one capture's summary


def brief_of(result: Result) -> Brief:
    return {key: result.summary[key] for key in BRIEF_KEYS if key in result.summary}


def unsolved(reason: str) -> Brief:
    return {"verdict": "failed", "notes": [reason]}


def save_times(
    first: Result,
    lapse: Lapse,
    names: Mapping[str, str],
    folder: Path,
    overwrite: bool,
    outputs: Outputs,
    inputs: Collection[Path],
    recipe: str,
) -> None:
    """`first` is the first time that could be solved. A position with only one time is saved as any result is."""
    from fpinv.report.contact_sheet import draw_contact_sheet  # matplotlib is slow to import
    from fpinv.report.figure import draw_report

    several = lapse.planned > 1
    summary = first.summary | dict(names) | (_of_all_times(lapse) if several else {})
    solved = (time for time, brief in enumerate(lapse.briefs) if "residual" in brief)
    worst_time = max(solved, key=lambda time: _rank(lapse.briefs[time]))
    with result_written(first, summary, folder, overwrite, inputs, recipe) as scratch:
        write_images(first, scratch, outputs, lapse if several else None)
        draw_report(lapse.result(worst_time) or first, scratch / REPORT_FILE)
        if several:
            seconds = lapse.seconds or [time * (lapse.step_s or 0) for time in range(lapse.count)]
            clock = [f", {duration(each)}" if lapse.step_s else "" for each in seconds]
            labels = [f"time {time}{clock[time]}" for time in range(lapse.count)]
            title = f"{', '.join(names.values())[-60:]}: {lapse.count} times"
            draw_contact_sheet(title, summary, "time", labels, lapse.briefs, lapse.result, scratch / SHEET_FILE)


def save_overview(name: str, folder: Path, positions: Sequence[str], inputs: Collection[Path]) -> Path:
    """The contact sheet of the positions that are saved in `folder`, each at its first time."""
    from fpinv.report.contact_sheet import draw_contact_sheet

    places = [folder / position for position in positions]
    briefs = [summary_in(place) if holds_finished_result(place) else unsolved("not solved") for place in places]
    verdicts = [(position, brief.get("verdict")) for position, brief in zip(positions, briefs, strict=True)]
    doubted = {each: [position for position, verdict in verdicts if verdict == each] for each in VERDICTS[:0:-1]}
    summary = _worst_verdict(briefs) | {"notes": [f"{key}: {', '.join(each)}" for key, each in doubted.items() if each]}

    def result(index: int) -> Result | None:
        return load_result(places[index]) if "residual" in briefs[index] else None

    with written_together(folder, Record(folder).result_names(), inputs, Origin.of(Path(name), folder)) as scratch:
        title = f"{name[-60:]}: {len(positions)} positions"
        draw_contact_sheet(title, summary, "position", positions, briefs, result, scratch / SHEET_FILE)
    return folder / SHEET_FILE


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"


def _of_all_times(lapse: Lapse) -> dict[str, Any]:
    """Sums, and the worst."""
    solved = [brief for brief in lapse.briefs if "residual" in brief]
    reasons = [StopReason(brief["stop_reason"]) for brief in solved]
    return {
        **_worst_verdict(lapse.briefs),
        "stop_reason": worst(reasons) if lapse.count == lapse.planned else StopReason.INTERRUPTED,
        "steps": sum(brief["steps"] for brief in solved),
        "solve_seconds": round(sum(brief["solve_seconds"] for brief in solved), 4),
        "residual": max(brief["residual"] for brief in solved),
        **({"notes": notes} if (notes := _notes(lapse.briefs)) else {}),
        "times": lapse.planned,
        "times_finished": lapse.count,
        "time_step_s": lapse.step_s,
        "each_time": list(lapse.briefs),
    }


def _rank(brief: Brief) -> int:
    return VERDICTS.index(brief.get("verdict", VERDICTS[0]))


def _worst_verdict(briefs: Sequence[Brief]) -> dict[str, Any]:
    judged = [brief for brief in briefs if "verdict" in brief]
    return {"verdict": max(judged, key=_rank)["verdict"]} if judged else {}


def _notes(briefs: Sequence[Brief]) -> list[str]:
    """Each one once, with its times unless it is of all that were solved. Those of the worst times come first."""
    times = defaultdict(list)
    for time in sorted(range(len(briefs)), key=lambda time: -_rank(briefs[time])):
        for note in briefs[time].get("notes", ()):
            times[note].append(time)
    solved = [time for time, brief in enumerate(briefs) if "residual" in brief]
    notes = [note if sorted(when) == solved else f"{_spans(sorted(when))}: {note}" for note, when in times.items()]
    more = [f"{len(notes) - MOST_NOTES} more notes are under each_time"] if notes[MOST_NOTES:] else []
    return notes[:MOST_NOTES] + more


def _spans(times: list[int]) -> str:
    """Such as "times 2, 5 to 9"."""
    runs = [[time for _, time in run] for _, run in groupby(enumerate(times), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"time{'s' if times[1:] else ''} {', '.join(spans[:MOST_SPANS])}{' and more' if spans[MOST_SPANS:] else ''}"
