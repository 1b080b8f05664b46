"""The record's trials as DataFrames."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.average_over import other_runs
from sweeps.scheduling.standings import Finalist, Standings
from sweeps.spec.schema import SweepFile
from trainables.goal import averaged_name
from trainables.parallel.performance import ParallelPerformanceMetrics, WorkerMetrics

TEXT = "object" if pd.__version__.startswith("2.") else "str"  # in pandas 2, "str" turns a gap into the word None
_LEADING = {
    "trial_id": TEXT,
    "status": TEXT,
    "score": "float64",
    "best_epoch": "Int64",
    "epochs_run": "int64",
    "seed": "int64",
}
_WITHIN_EPOCHS = {"best_epoch": "float64", "epochs_run": "float64"}
_TRAILING = {each.name: "float64" for each in fields(ParallelPerformanceMetrics)} | {
    "workers_used": "Int64",
    "memory_usage_mb": "object",
    "precision": TEXT,
    "error": TEXT,
}
_WORKERS = {"trial_id": TEXT} | {each.name: "float64" for each in fields(WorkerMetrics)}
_WORKERS |= {"rank": "int64", "node": TEXT, "device": TEXT, "samples": "int64"}
_CONFIRMATION = {
    "trial_id": TEXT,
    "seeds": "int64",
    **dict.fromkeys(("mean", "low", "high"), "float64"),
    "tied_with_winner": "bool",
}


def _columns(rows: Sequence[dict[str, Any]], dtypes: dict[str, str]) -> dict[str, pd.Series]:
    return {name: pd.Series([row.get(name) for row in rows], dtype=dtype) for name, dtype in dtypes.items()}


def _parameter_dtype(values: list[Any]) -> str:
    kinds, gaps = {type(value) for value in values if value is not None}, None in values
    if kinds == {bool}:
        return "boolean" if gaps else "bool"
    if any(type(value) is int and abs(value) >= 2**63 for value in values):
        return "object"
    if kinds == {int}:
        return "Int64" if gaps else "int64"
    return "float64" if kinds <= {int, float} else TEXT if kinds == {str} else "object"


def _add(columns: dict[str, pd.Series], name: str, column: pd.Series, prefix: str, reserved: Iterable[str]) -> None:
    """A name that is taken gets a prefix."""
    while name in columns or name in reserved:
        name = prefix + name
    columns[name] = column


def workers_of(trial: Trial) -> list[WorkerMetrics]:
    """Each rank's metrics, summed over the launches whose epochs count."""
    ranks: dict[int, WorkerMetrics] = {}
    for attempt in trial.attempts[trial.counted_from :]:
        for rank, worker in attempt.workers.items():
            ranks.setdefault(rank, WorkerMetrics(rank, worker.node, worker.device)).absorb(worker)
    return [ranks[rank] for rank in sorted(ranks)]


def _within_epochs(trials: Iterable[Trial]) -> bool:
    return any(trial.per_epoch > 1 for trial in trials)


def _trial_row(trial: Trial) -> dict[str, Any]:
    workers, scored = workers_of(trial), trial.scoring_epoch if trial.score is not None else None
    return {
        "trial_id": trial.id,
        "status": trial.status,
        "score": trial.score,
        "best_epoch": trial.epoch_at(scored.number) if scored else None,
        "epochs_run": trial.epochs_run,
        "seed": trial.settings["seed"],
        "precision": trial.facts.get("precision"),
        "error": trial.ending.get("error"),
        **(_performance(workers, trial.seconds) if workers and trial.epochs else {}),
    }


def _performance(workers: list[WorkerMetrics], seconds: float) -> dict[str, Any]:
    found = asdict(ParallelPerformanceMetrics.from_workers(workers, seconds))
    return found if any(found["memory_usage_mb"]) else found | {"memory_usage_mb": []}


def scoring_metrics(trial: Trial, standings: Standings) -> dict[str, float]:
    metrics = trial.compared_metrics if trial.score is not None else {}
    metrics = {name: value for name, value in metrics.items() if name != averaged_name(trial.metric.name)}
    return metrics | (trial.test or {}) if trial is standings.winner or trial.is_refit else metrics


def trials_table(standings: Standings, parameters: list[str], file: SweepFile) -> pd.DataFrame:
    trials = standings.ranked
    rows = [_trial_row(trial) for trial in trials]
    columns = _columns(rows, _LEADING | (_WITHIN_EPOCHS if _within_epochs(trials) else {}))
    if file.baseline is not None:
        columns["baseline"] = pd.Series([trial.is_baseline for trial in trials], dtype="bool")
    if any(trial.predates_edit for trial in trials):
        columns["kept"] = pd.Series([trial.predates_edit for trial in trials], dtype="bool")
    if file.require:
        columns["meets_require"] = pd.Series([each.meets_limits for each in trials], dtype="boolean")
    if file.metrics:
        columns["pareto"] = pd.Series([trial in standings.front for trial in trials], dtype="bool")
    for name in parameters:
        if name != "seed":
            values = [trial.parameters.get(name) for trial in trials]
            _add(columns, name, pd.Series(values, dtype=_parameter_dtype(values)), "parameter_", _TRAILING)
    metrics = [scoring_metrics(trial, standings) for trial in trials]
    for name, column in _columns(metrics, _metric_dtypes(metrics)).items():
        _add(columns, name, column, "figure_", _TRAILING)
    return pd.DataFrame(columns | _columns(rows, _TRAILING))


def runs_table(record: Record, file: SweepFile) -> pd.DataFrame:
    runs = [
        (trial.id, record.trials[name], values)
        for trial in _in_order(record.members.values())
        for name, values in ({trial.id: file.runs[0]} | other_runs(trial, file)).items()
        if name in record.trials
    ]
    rows = [_trial_row(run) | {"trial_id": owner, "run_id": run.id} for owner, run, _ in runs]
    within = _WITHIN_EPOCHS if _within_epochs(run for _, run, _ in runs) else {}
    columns = _columns(rows, {"trial_id": TEXT, "run_id": TEXT} | _LEADING | within)
    for name in (each for each in file.average_over if each != "seed"):
        given = [values[name] for _, _, values in runs]
        _add(columns, name, pd.Series(given, dtype=_parameter_dtype(given)), "parameter_", ["error"])
    metrics = [run.scoring_epoch.metrics if run.scoring_epoch and run.score is not None else {} for _, run, _ in runs]
    for name, column in _columns(metrics, _metric_dtypes(metrics)).items():
        _add(columns, name, column, "figure_", ["error"])
    return pd.DataFrame(columns | _columns(rows, {"error": TEXT}))


def metric_names(rows: Iterable[dict[str, float]]) -> list[str]:
    """The metrics' names, in an order that does not depend on which trial came first."""
    groups = {"train": 0, "val": 1, "test": 2}
    return sorted(set().union(*rows), key=lambda name: (groups.get(name.partition("_")[0], 3), name))


def _metric_dtypes(rows: Iterable[dict[str, float]]) -> dict[str, str]:
    return dict.fromkeys(metric_names(rows), "float64")


def _in_order(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: (len(trial.id), trial.id))


def epochs_table(trials: Iterable[Trial]) -> pd.DataFrame:
    trials = _in_order(trials)
    epochs = [(trial, epoch) for trial in trials for epoch in trial.epochs]
    columns: dict[str, pd.Series] = {
        "trial_id": pd.Series([trial.id for trial, _ in epochs], dtype=TEXT),
        "epoch": pd.Series(
            [trial.epoch_at(epoch.number) for trial, epoch in epochs],
            dtype="float64" if _within_epochs(trials) else "int64",
        ),
        "lr": pd.Series([epoch.lr for _, epoch in epochs], dtype="float64"),
    }
    metrics = [epoch.metrics for _, epoch in epochs]
    for name, column in _columns(metrics, _metric_dtypes(metrics)).items():
        if name != "lr":  # from a loop of the task's own, and already in its column
            _add(columns, name, column, "figure_", ())
    return pd.DataFrame(columns)


def workers_table(trials: Iterable[Trial]) -> pd.DataFrame:
    rows = [{"trial_id": trial.id, **vars(worker)} for trial in _in_order(trials) for worker in workers_of(trial)]
    table = pd.DataFrame(_columns(rows, _WORKERS))
    return table.assign(memory_usage_mb=table["memory_usage_mb"].replace(0, math.nan))  # a script's, on a GPU


def confirmation_table(finalists: list[Finalist]) -> pd.DataFrame:
    rows = []
    for finalist in finalists:
        values = (finalist.trial.id, len(finalist.scores), finalist.mean, *finalist.interval)
        rows.append(dict(zip(_CONFIRMATION, (*values, finalist.tied_with(finalists[0])), strict=True)))
    return pd.DataFrame(_columns(rows, _CONFIRMATION))
