"""What the commands print at the end."""

import shlex

from sweeps.reporting import verdict
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.front import front_caption, front_rows
from sweeps.reporting.outlook import outlook
from sweeps.reporting.remarks import remarks
from sweeps.reporting.reports import Reports
from sweeps.spec.reading.document import FUNCTIONS
from sweeps.wording import aligned, duration, number, printable, value_text

_ROWS = 10


def _ranking(evidence: Evidence) -> list[str]:
    names, ranked = evidence.swept_names, evidence.standings.ranked
    means = {finalist.trial.id: number(finalist.mean) for finalist in evidence.standings.finalists}
    rows = [["trial", "status", evidence.metric.name, *["confirmed"] * bool(means), "epoch", *names]]
    shown = [*ranked[:_ROWS], *[each for each in ranked[_ROWS:] if evidence.status(each) == "running"][:_ROWS]]
    for trial in shown:
        scored = trial.scoring_epoch if trial.score is not None else None
        epoch = f"{f'{trial.epoch_at(scored.number):g}' if scored else '-'}/{trial.epochs_run:g}"
        if trial.status in ("stopped", "interrupted"):  # how far it has come
            epoch = f"{trial.epochs_run:g}/{evidence.planned_epochs(trial) or '?'}"
        values = [value_text(trial.parameters[name]) if name in trial.parameters else "-" for name in names]
        rows.append(
            [
                trial.id
                + " (baseline)" * trial.is_baseline
                + " (kept)" * trial.predates_edit
                + " (picked)" * bool(trial.picked_by),
                evidence.status(trial)
                + f", breaks {' and '.join(limit.text for limit in trial.broken_limits)}"
                * (trial.meets_limits is False),
                number(trial.score),
                *[means.get(trial.id, "")] * bool(means),
                epoch,
                *values,
            ]
        )
    return aligned(rows) + (
        [f"... and {len(ranked) - len(shown):,} more in trials.csv"] if ranked[len(shown) :] else []
    )


def _front(evidence: Evidence) -> list[str]:
    if not evidence.file.metrics:
        return []
    rows = front_rows(evidence)
    figures = aligned([[*row[:-1], "|"] for row in rows])  # the settings are too long for a cell
    return [front_caption(evidence), *(line[:-1] + printable(row[-1]) for line, row in zip(figures, rows, strict=True))]


def progress(evidence: Evidence) -> str:
    return "\n".join(
        [
            *_ranking(evidence),
            "",
            printable(verdict.headline(evidence)),
            f"{verdict.tally(evidence)} {outlook(evidence)}".strip(),
        ]
    )


def summary(reports: Reports) -> str:
    evidence, folder = reports.evidence, reports.folder
    parts = ", ".join(
        f"{part} {duration(seconds)}" for part, seconds in evidence.results.time.items() if seconds >= 0.05
    )
    # With no winner, the command's own error shows the traceback.
    errors = verdict.first_errors(evidence, most=1) if evidence.standings.winner else []
    following = [f"Next: python -m sweeps.run {shlex.quote(folder.show('next.yaml'))}"] if reports.advice else []
    sections = [
        [*_ranking(evidence), printable(verdict.goal(evidence))],
        *([f"{who}:", text] for who, text in errors),
        [printable(verdict.headline(evidence)), *verdict.certainty(evidence)],
        _front(evidence),
        [f"- {printable(each.text)}" for each in reports.advice]
        + (following if not folder.remote and evidence.file.task != FUNCTIONS else []),
        [verdict.tally(evidence), *([f"Time: {parts}."] if parts else []), *remarks(evidence), *reports.gaps],
        [f"In {folder.shown}: {', '.join(reports.written)}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
