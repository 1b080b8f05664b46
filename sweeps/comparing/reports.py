"""A comparison in the terminal, as JSON, and in its two files."""

from typing import Any

from sweeps.collectors.csv_files import to_csv
from sweeps.comparing import Sweeps, trials_of
from sweeps.comparing.differences import differences
from sweeps.comparing.plots import plots
from sweeps.comparing.verdict import has_one_metric, judge, overview
from sweeps.record.ownership import ReportFolder
from sweeps.record.storage import Folder
from sweeps.reporting.as_json import trial_as_json
from sweeps.reporting.page import render
from sweeps.wording import aligned, printable

_PAGE, _TABLE = "comparison.html", "comparison.csv"


def report_comparison(sweeps: Sweeps, target: Folder | None) -> tuple[str, dict[str, Any]]:
    """Gives the text for the terminal, and the object of `--json`."""
    verdict, differed = judge(sweeps), differences(sweeps)
    rows, where = overview(sweeps, verdict.order), f"With --output DIR, it also writes {_PAGE} and {_TABLE}."
    if target:
        destination = ReportFolder(target, [_PAGE, _TABLE])
        drawn = plots(sweeps) if has_one_metric(sweeps) else []
        values = {"verdict": verdict.sentences, "overview": rows, "differences": differed, "plots": drawn}
        destination.write(_PAGE, render("comparison.html.j2", ("comparison", "plotting", "fixed"), **values))
        destination.write(_TABLE, to_csv(trials_of(sweeps)))
        where = f"In {target.shown}: {_PAGE}, {_TABLE}"
    figures = aligned([[*row[:-1], "|"] for row in rows])  # the settings are too long for a cell
    changes = [f"- {what}: " + "; ".join(f"{value} in {names}" for names, value in groups) for what, groups in differed]
    sections = [
        verdict.sentences,
        [line[:-1] + row[-1] for line, row in zip(figures, rows, strict=True)],
        ["What differed:", *changes] if changes else ["Nothing that was recorded differed."],
        [where],
    ]
    answer = {
        "best": verdict.best,
        "verdict": verdict.sentences,
        "winners": {name: each.winner and trial_as_json(each, each.winner) for name, each in sweeps.items()},
        "differences": {what: dict(groups) for what, groups in differed},
    }
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections), answer
