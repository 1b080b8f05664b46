"""The Pareto front as a table: its trials, and what each step along it costs."""

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.wording import counted, number, settings_text

_MOST_ROWS = 12


def front_caption(evidence: Evidence) -> str:
    front, names = evidence.standings.front, [each.name for each in evidence.objectives.all]
    if not front:
        return f"There is no Pareto front: no completed trial that counts has a value for each of {', '.join(names)}."
    text = f"The Pareto front holds {counted(len(front), 'trial')} that no other beats in every objective."
    text += f" Here are {_MOST_ROWS}, and trials.csv marks them all." * (len(front) > _MOST_ROWS)
    for name in (each for each in names[1:] if _comes_late(front[0], each)):
        text += f" The task gives {name} after {names[0]}, so it counts one report late: give both together."
    text += " In brackets is the step from the row above." * (len(front) > 1)
    return text + " The front goes by first seeds, and only the winner by fresh ones." * bool(
        evidence.standings.finalists
    )


def _comes_late(trial: Trial, name: str) -> bool:
    values = [epoch.given.get(name) for epoch in trial.epochs]
    trails = values[0] is None and None not in values[1:] and len(set(values[1:])) > 1
    return trails and name not in trial.ending.get("metrics", {})  # with one more at the end, each has found its report


def front_rows(evidence: Evidence) -> list[list[str]]:
    """The header, and then the trials from the best by the first objective on."""
    front, names = evidence.standings.front, [each.name for each in evidence.objectives.all]
    if len(front) > _MOST_ROWS:
        front = [front[round(at * (len(front) - 1) / (_MOST_ROWS - 1))] for at in range(_MOST_ROWS)]
    rows = [
        [
            trial.id,
            *(_cell(trial, above, name) for name in names),
            settings_text(trial.parameters, evidence.swept_names),
        ]
        for above, trial in zip([None, *front], front, strict=False)
    ]
    return [["trial", *names, "settings"], *rows] if rows else []


def _cell(trial: Trial, above: Trial | None, name: str) -> str:
    value = trial.compared_metrics[name]
    return number(value) + (f" ({value - above.compared_metrics[name]:+.4g})" if above else "")
