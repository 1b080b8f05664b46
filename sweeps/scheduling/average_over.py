"""`average_over`: a trial is its setting's first run. Once that has completed, the other runs follow it."""

import copy
import json
import re
from dataclasses import replace
from typing import Any

from sweeps.digests import checksum
from sweeps.record.state import Record
from sweeps.record.trial import STEERED, Trial
from sweeps.spec.schema import SweepFile


def other_runs(trial: Trial, file: SweepFile) -> dict[str, dict[str, Any]]:
    """The values of each, by its id. A finalist's rerun keeps its fresh seed."""
    runs = {}
    for run in file.runs if file.average_over else ():
        values = {name: value for name, value in run.items() if not (name == "seed" and trial.confirms)}
        label = "-".join(f"{name}={json.dumps(value)}" for name, value in values.items())
        plain = re.fullmatch(r"[\w=-]{1,60}", label.replace('"', ""), re.ASCII)
        runs[f"{trial.id}-{plain[0].replace('=', '_') if plain else checksum(label.encode())[:12]}"] = values
    return dict(list(runs.items())[1:])


def averaged(trial: Trial, record: Record, file: SweepFile) -> Trial:
    """A stand-in for the whole setting: the trial, with the mean of each metric, or with the ending of a run that gave
    no score. Its curve and weights stay the first run's."""
    if trial.status != "completed" or not (names := other_runs(trial, file)):
        return trial
    whole, runs = copy.copy(trial), [trial, *(record.trials[name] for name in names if name in record.trials)]
    if stopped := next((run for run in runs if run.ending.get("reason") == STEERED), None):
        whole.status, whole.ending, whole.ended_at = stopped.status, stopped.ending, stopped.ended_at
        return whole
    if len(runs) <= len(names) or not all(run.finished for run in runs):
        whole.status = "interrupted"
        return whole
    whole.ended_at = max(run.ended_at for run in runs)
    if unscored := next((run for run in runs if run.score is None), None):
        whole.status = unscored.status
        whole.ending = unscored.ending | {"error": f"in {unscored.id}: {unscored.ending.get('error')}"}
    else:
        assert trial.scoring_epoch
        scored = [run.compared_metrics for run in runs]
        shared = [name for name in scored[0] if all(name in metrics for metrics in scored)]
        means = {name: sum(metrics[name] / len(scored) for metrics in scored) for name in shared}
        whole.scoring_epoch = replace(trial.scoring_epoch, metrics=means)
        whole.ending = trial.ending | {"metrics": {}}  # the means hold them
    return whole
