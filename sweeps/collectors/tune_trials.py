"""The record in Ray Tune's terms, as plain data."""

import math
from typing import Any

from sweeps.record.checkpoints import CHECKPOINTS, WEIGHTS
from sweeps.record.keeper import scoring_checkpoint
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.storage import Folder
from sweeps.record.trial import Epoch, Trial
from sweeps.scheduling.standings import Standings, contenders

SCORE = "sweep_score"
"""Only the trials that can win have it, so that Tune's best result is the sweep's."""


def tune_trials(folder: Folder, standings: Standings) -> list[dict[str, Any]]:
    """The best first, since Tune takes the first of a tie. A trial's `last` result is its scoring one."""
    can_win, trials = set(contenders(standings.ranked)), []
    stored = set(folder.list(CHECKPOINTS)), set(folder.list(TRIAL_DIRS))
    for trial in standings.ranked:
        seconds, results = 0.0, []
        for epoch in trial.epochs:
            seconds += epoch.seconds
            results.append(_result(trial, epoch, epoch.given) | {"time_total_s": seconds})
        last = results[-1] if results else {"trial_id": trial.id}
        if scoring := trial.scoring_epoch:
            last = results[scoring.number - 1] | _result(trial, scoring, scoring.metrics | (trial.test or {}))
        config = _nested(trial.parameters)
        about = {"config": config, "status": trial.status, "done": trial.finished}
        trials.append(
            {
                "name": trial.id,
                "config": config,
                "results": [result | {"config": config, "status": trial.status} for result in results],
                "last": last | about | {SCORE: trial.score if trial in can_win else math.nan},
                "checkpoint": (name := _checkpoint(trial, folder, *stored))
                and (folder.path(name), folder.filesystem if folder.remote else None),
                "error": trial.ending.get("traceback") or trial.ending.get("error") or "",
                "began": trial.attempts[0].requested if trial.attempts else 0.0,
            }
        )
    return trials


def _result(trial: Trial, epoch: Epoch, metrics: dict[str, float]) -> dict[str, Any]:
    own = {"epoch": trial.epoch_at(epoch.number)} | ({} if epoch.lr is None else {"lr": epoch.lr})
    return own | metrics | {"training_iteration": epoch.number, "trial_id": trial.id}


def _nested(parameters: dict[str, Any]) -> dict[str, Any]:
    """As a trainable gets them. Names stay dotted where one is the beginning of another."""
    if any(other.startswith(f"{name}.") for name in parameters for other in parameters):
        return dict(parameters)
    config: dict[str, Any] = {}
    for name, value in parameters.items():
        *outer, last = name.split(".")
        inner = config
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[last] = value
    return config


def _checkpoint(trial: Trial, folder: Folder, checkpoints: set[str], trial_dirs: set[str]) -> str | None:
    """The name of a folder in the results."""
    if (saved := scoring_checkpoint(trial)) and saved.name in checkpoints and folder.exists(saved.path(WEIGHTS)):
        return f"{CHECKPOINTS}/{saved.name}"
    if trial.id not in trial_dirs:
        return None
    if kept := trial.facts.get("kept"):
        step = trial.scoring_epoch.number if trial.scoring_epoch and trial.scoring_epoch.number in kept else kept[-1]
        return f"{TRIAL_DIRS}/{trial.id}/checkpoint_{step:06d}"
    return f"{TRIAL_DIRS}/{trial.id}" if trial.saved else None
