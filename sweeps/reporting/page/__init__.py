"""report.html: one file, with its plotting library inside."""

import math
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from sweeps.reporting import verdict
from sweeps.reporting.advice import Advice
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.plots import costs, scores
from sweeps.reporting.plots.importance import importance
from sweeps.spec.distributions import is_number
from sweeps.wording import number, value_text

_MOST_ROWS = 5000
_MOST_CELLS = 100_000
_LONGEST_CELL = 200
_PERFORMANCE = [
    "total_time_secs",
    "parallel_time_secs",
    "sync_time_secs",
    "workers_used",
    "parallel_efficiency",
    "load_balance_efficiency",
    "memory_usage_mb",
]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[tuple[str, float | None]]]
    """Each cell's text, and the number that it sorts by."""
    omitted: int

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        shown = frame.head(min(_MOST_ROWS, _MOST_CELLS // len(frame.columns)))
        rows = [[_cell(value) for value in row] for row in shown.astype(object).itertuples(index=False)]
        return cls(list(frame.columns), rows, len(frame) - len(shown))


def _cell(value: Any) -> tuple[str, float | None]:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return "", None
    if is_number(value):
        return number(value) if isinstance(value, float) else str(value), value if math.isfinite(value) else None
    return value_text(value)[:_LONGEST_CELL], None


def _ranking(evidence: Evidence) -> pd.DataFrame:
    trials = evidence.results.trials
    constants = [
        name for name, each in evidence.space.parameters.items() if not each.swept and name not in trials.columns[:6]
    ]
    hidden = {*_PERFORMANCE, *constants, "precision", *(() if "seed" in evidence.swept_names else ["seed"])}
    ranking = trials[
        [name for name in trials if name not in hidden and trials[name].notna().any()] or ["trial_id"]
    ].copy()
    ranking.insert(0, "#", pd.Series(range(1, len(ranking) + 1)), allow_duplicates=True)
    return ranking


def _performance(evidence: Evidence) -> pd.DataFrame:
    table = evidence.results.trials[["trial_id", *_PERFORMANCE]].dropna()
    return table.assign(memory_usage_mb=table["memory_usage_mb"].map(max))


def render_page(evidence: Evidence, advice: list[Advice]) -> bytes:
    results, assets = evidence.results, files(__name__)
    plots = {
        "Scores": [
            scores.learning_curves(evidence),
            *scores.score_by_parameter(evidence),
            importance(evidence),
            scores.parallel_coordinates(evidence),
        ],
        "Batch size and compute": [
            scores.best_rate_by_batch_size(evidence),
            costs.throughput_by_batch_size(evidence),
            costs.best_by_compute(evidence),
        ],
        "Time": [costs.timeline(evidence), costs.time_account(evidence)],
    }
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string((assets / "report.html.j2").read_text("utf-8")).render(
        name=evidence.file.name,
        has_winner=evidence.standings.winner is not None,
        tally=verdict.tally(evidence),
        headline=verdict.headline(evidence),
        certainty=verdict.certainty(evidence),
        remarks=verdict.remarks(evidence),
        errors=verdict.first_errors(evidence, most=5),
        advice=advice,
        finalists=Table.of(results.confirmation),
        ranking=Table.of(_ranking(evidence)),
        performance=Table.of(_performance(evidence)),
        nodes=Table.of(results.nodes),
        plots=plots,
        style=(assets / "report.css").read_text("utf-8"),
        script=(assets / "report.js").read_text("utf-8"),
        plotly=get_plotlyjs(),
    )
    return page.encode(errors="backslashreplace")
