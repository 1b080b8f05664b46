"""The trials as the page's script gets them. Users' names are values, never keys."""

import contextlib
import math
import re
import shlex
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sweeps.collectors.tables import metric_names, workers_of
from sweeps.collectors.timing import CLOCKS
from sweeps.errors import InputError
from sweeps.record.trial import Epoch, Trial
from sweeps.reporting.by_hand import shell_line
from sweeps.reporting.evidence import Evidence, is_logarithmic, is_numeric
from sweeps.reporting.fate import fate
from sweeps.reporting.one_trial import end_of_log, origin_text, replay_command
from sweeps.reporting.plots.style import Json, short
from sweeps.spec.distributions import Choice, is_number
from sweeps.spec.task.yaml_text import flow
from sweeps.wording import duration, exact_text, value_text
from trainables.config.fields import as_switch

_MOST_TRIALS, _MOST_VALUES, _MOST_CHOICES = 5000, 700_000, 12
_LOG_CHARACTERS, _MOST_REMOTE_LOGS = 1_500_000, 100
_COMMAND_CHARACTERS, _MOST_COMMANDS = 300_000, 50
_LONGEST_TEXT, _MOST_POINTS = 4000, 2000


def page_data(evidence: Evidence) -> Json:
    ranked = evidence.standings.ranked
    trials = sorted(ranked, key=lambda each: not each.is_baseline and each.id not in evidence.record.running)
    kept = {trial.id for trial in trials[:_MOST_TRIALS]}
    trials = [trial for trial in ranked if trial.id in kept]
    parameters = [
        _parameter(evidence, name, trials) for name in evidence.space.parameters | (evidence.file.baseline or {})
    ]
    scored = [evidence.scoring_metrics(trial) for trial in trials]
    metrics = metric_names([*scored, {evidence.metric.name: 0.0}])
    curves = metric_names(epoch.metrics for trial in trials for epoch in trial.epochs)
    curves += ["lr"] * ("lr" not in curves and any(epoch.lr is not None for trial in trials for epoch in trial.epochs))
    every = 1 + sum(len(trial.epochs) for trial in trials) * len(curves) // _MOST_VALUES
    longest = max((len(trial.epochs) for trial in trials), default=0)
    others, logs = defaultdict[str | None, list[Trial]](list), _logs(evidence, trials)
    for each in evidence.record.trials.values():
        others[each.confirms].append(each)
    commands = _commands(evidence, trials)
    return {
        "live": evidence.record.is_live,
        "written": time.time() if evidence.record.is_live else None,
        "metric": evidence.metric.name,
        "unit": evidence.metric.step or "epoch",
        "maximize": evidence.objectives.maximize,
        "objectives": [{"name": each.name, "maximize": each.goal == "maximize"} for each in evidence.objectives.all],
        "parameters": parameters,
        "metrics": metrics,
        "curves": curves,
        "thinned": max(every, 1 + longest // _MOST_POINTS),
        "omitted": len(ranked) - len(trials),
        "limits": [vars(limit) for limit in evidence.file.limits],
        "fixed": [[name, value_text(value)] for name, value in evidence.file.training.items()],
        "results": shlex.quote(evidence.folder.absolute),
        "logs": evidence.folder.show("logs/trials"),
        "trials": [
            _trial(evidence, each, curves, every)
            | {
                "rank": evidence.places[each.id],
                "command": commands.get(each.id),
                "values": [_value(each, parameter) for parameter in parameters],
                "metrics": [short(own.get(name)) for name in metrics],
                "runs": [_run(evidence, run, every) for run in [evidence.record.trials[each.id], *others[each.id]]]
                if others[each.id]
                else [],
                "log": logs.get(each.id),
            }
            for each, own in zip(trials, scored, strict=True)
        ],
    }


def _parameter(evidence: Evidence, name: str, trials: list[Trial]) -> Json:
    """Its choices are those of the file, and any other that a trial has, as a baseline may."""
    known = evidence.space.parameters.get(name)
    given = [trial.parameters[name] for trial in trials if name in trial.parameters]
    listed = list(known.distribution.values) if known and isinstance(known.distribution, Choice) else []
    numeric = all(is_number(each) and math.isfinite(each) for each in [*listed, *given])
    values: list[Any] = sorted({*listed, *given}) if numeric else list(dict.fromkeys(map(_text, [*listed, *given])))
    is_listed = not numeric or (bool(listed or not known) and len(values) <= _MOST_CHOICES)
    return {
        "name": name,
        "swept": bool(known and known.swept),
        "numeric": numeric,
        "log": bool(
            numeric and known and is_numeric(known) and known.swept and is_logarithmic(known) and min(values or [1]) > 0
        ),
        "whole": numeric and all(isinstance(each, int) for each in values),
        "choices": values if is_listed else None,
    }


def _text(value: Any) -> str:
    return exact_text(value)[:_LONGEST_TEXT]


def _value(trial: Trial, parameter: Json) -> Any:
    if parameter["name"] not in trial.parameters:
        return None
    value = trial.parameters[parameter["name"]]
    return value if parameter["numeric"] else _text(value)


def _shown(trial: Trial, every: int) -> list[Epoch]:
    return trial.epochs[:: -max(every, 1 + len(trial.epochs) // _MOST_POINTS)][::-1]


def _curves(trial: Trial, names: list[str], every: int) -> Json:
    epochs = _shown(trial, every)
    return {
        "epochs": [short(trial.position_of(epoch)) for epoch in epochs],
        "curves": [
            [short(epoch.metrics.get(name, epoch.lr if name == "lr" else None)) for epoch in epochs] for name in names
        ],
    }


def _run(evidence: Evidence, run: Trial, every: int) -> Json:
    kind = "first run" if run.confirms is None else "averaged run" if run.counts else "fresh seed"
    kind = "refit" if run.is_refit else kind
    about = {
        "id": run.id,
        "kind": kind,
        "status": evidence.status(run),
        "score": short(run.score) if run.metric.name == evidence.metric.name else None,
    }
    return about | _curves(run, [evidence.metric.name], every)


def _trial(evidence: Evidence, trial: Trial, curves: list[str], every: int) -> Json:
    scored, workers = trial.scoring_epoch if trial.score is not None else None, workers_of(trial)
    clocks = {
        part: sum(getattr(worker, clock) for worker in workers) / len(workers)
        for part, clock in CLOCKS.items()
        if workers
    }
    about = {
        "id": trial.id,
        "status": evidence.status(trial),
        "winner": trial is evidence.winner,
        "onFront": trial in evidence.standings.front,
        "baseline": trial.is_baseline,
        "kept": trial.predates_edit,
        "breaks": " and ".join(limit.text for limit in trial.broken_limits) * (trial.meets_limits is False),
        "cause": trial.ending.get("error", "").partition("\n")[0][:_LONGEST_TEXT],
        "means": len(evidence.file.runs) if trial.status == "completed" else 1,
        "seed": trial.settings["seed"],
        "bestEpoch": short(trial.epoch_at(scored.number)) if scored else None,
        "epochsRun": short(trial.epochs_run),
        "epochsPlanned": evidence.planned_epochs(trial),
        "pauses": [
            short(trial.position_of(trial.epochs[step - 1])) for step in trial.pauses if 0 < step <= len(trial.epochs)
        ],
        "scoredAt": trial.moment_of(scored) if scored else None,
        "fate": fate(evidence, trial)[:_LONGEST_TEXT],
        "yaml": "".join(f"{_key(name)}: {flow(value)}\n" for name, value in trial.parameters.items())[:_LONGEST_TEXT],
        "seconds": short(trial.seconds) if trial.epochs else None,
        "time": ", ".join(f"{part} {duration(seconds)}" for part, seconds in clocks.items() if seconds >= 0.005),
        "workers": [f"{each.node} ({each.device})" for each in workers],
        "error": (trial.ending.get("traceback") or trial.ending.get("error", ""))[-_LONGEST_TEXT:],
        "origin": origin_text(trial),
        "places": [epoch.place for epoch in _shown(trial, every) if epoch.place],
        "replay": replay_command(evidence, trial),
    }
    return about | _curves(trial, curves, every)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII) and as_switch(name) is None else flow(name)


def _commands(evidence: Evidence, trials: list[Trial]) -> dict[str, str]:
    """By rank, while there is room."""
    commands, room = {}, _COMMAND_CHARACTERS
    for trial in trials[:_MOST_COMMANDS]:
        with contextlib.suppress(InputError):  # no line trains it
            if (room := room - len(line := shell_line(evidence, trial))) < 0:
                break
            commands[trial.id] = line
    return commands


def _logs(evidence: Evidence, trials: list[Trial]) -> dict[str, str]:
    """Those of failed and running trials first, and then by rank, while there is room."""
    wanted = sorted(trials, key=lambda each: not each.ending.get("error") and each.finished)
    logs, room = {}, _LOG_CHARACTERS
    with ThreadPoolExecutor(16 if evidence.folder.remote else 1) as pool:
        wanted = wanted[:_MOST_REMOTE_LOGS] if evidence.folder.remote else wanted
        for trial, text in zip(wanted, pool.map(lambda each: end_of_log(evidence, each), wanted), strict=True):
            if (room := room - len(text[-_LONGEST_TEXT:])) < 0:
                break
            logs[trial.id] = text[-_LONGEST_TEXT:]
    return logs
