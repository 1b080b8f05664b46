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
from sweeps.reporting.front import front_caption, front_rows
from sweeps.reporting.importance import CannotTell, Effect, effects
from sweeps.reporting.outlook import outlook
from sweeps.reporting.page.trials import page_data
from sweeps.reporting.page.winner import winner_table
from sweeps.reporting.plots import costs
from sweeps.reporting.remarks import remarks
from sweeps.spec.distributions import is_number
from sweeps.wording import number, value_text

_SCRIPTS = ("model", "plotting", "curves", "scatter", "parallel", "tables", "filters", "trial", "fixed", "main", "live")
_MOST_ROWS = 200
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
        shown = frame.head(_MOST_ROWS)
        rows = [[_cell(value) for value in row] for row in shown.astype(object).itertuples(index=False)]
        return cls(list(frame.columns), rows, len(frame) - len(shown))


def _cell(value: Any) -> tuple[str, float | None]:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return "", None
    if is_number(value):
        return number(value) if isinstance(value, float) else str(value), value if math.isfinite(value) else None
    return value_text(value)[:_LONGEST_CELL], None


def _finalists(evidence: Evidence) -> pd.DataFrame:
    table = evidence.results.confirmation
    standing = ["winner", *("tied with the winner" if each else "behind" for each in table["tied_with_winner"][1:])]
    return table.drop(columns="tied_with_winner").assign(standing=standing[: len(table)])


def _performance(evidence: Evidence) -> pd.DataFrame:
    table = evidence.results.trials[["trial_id", *_PERFORMANCE]].dropna()
    return table.assign(memory_usage_mb=table["memory_usage_mb"].map(lambda peaks: max(peaks, default=None)))


def _importance(evidence: Evidence) -> list[Effect] | str:
    try:
        return effects(evidence)
    except CannotTell as reason:
        return f"This sweep can't tell what matters: {reason}."


def render(template: str, scripts: tuple[str, ...], **values: Any) -> bytes:
    assets = files(__name__)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string((assets / template).read_text("utf-8")).render(
        style=(assets / "report.css").read_text("utf-8"),
        script="\n".join((assets / f"{name}.js").read_text("utf-8") for name in scripts),
        plotly=get_plotlyjs(),
        **values,
    )
    return page.encode(errors="backslashreplace")


def render_page(evidence: Evidence, advice: list[Advice]) -> bytes:
    results = evidence.results
    plots = [
        costs.throughput_by_batch_size(evidence),
        costs.best_by_compute(evidence),
        costs.timeline(evidence),
        costs.time_account(evidence),
    ]
    return render(
        "report.html.j2",
        _SCRIPTS,
        name=evidence.file.name,
        has_winner=evidence.winner is not None,
        lenders=evidence.launch.lenders,
        tally=verdict.tally(evidence),
        headline=verdict.headline(evidence),
        outlook=outlook(evidence),
        doubt=verdict.doubt(evidence),
        title="Winner" if evidence.finished else "Leading",
        winner=winner_table(evidence),
        front=(front_caption(evidence), front_rows(evidence)) if evidence.file.metrics else None,
        importance=_importance(evidence),
        certainty=verdict.certainty(evidence, with_scores=False),
        remarks=remarks(evidence),
        errors=verdict.first_errors(evidence, most=5),
        advice=advice,
        finalists=Table.of(_finalists(evidence)),
        order=verdict.order(evidence),
        data=page_data(evidence),
        performance=Table.of(_performance(evidence)),
        nodes=Table.of(results.nodes),
        plots=plots,
    )
