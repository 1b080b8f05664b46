"""The searches that ours is compared with, on a surrogate. Each names its completed trial with the best score."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna

from benchmarks.surrogates import Surrogate
from benchmarks.tables import Table

Ran = Iterator[tuple[dict[str, Any], np.ndarray]]  # each trial's setting, and as much of its curve as it ran


def _first_rung(table: Table) -> int:
    return max(round(table.epochs / 9), 1)


def _until(curve: np.ndarray, stops: Callable[[int, float], bool]) -> np.ndarray:
    return curve[: next((epoch for epoch, loss in enumerate(curve[:-1].tolist(), 1) if stops(epoch, loss)), None)]


def tune_asha(task: Surrogate, seed: int) -> Ran:
    from ray import tune

    table, generator = task.table, np.random.default_rng(seed)
    scheduler = tune.schedulers.ASHAScheduler("epoch", "loss", "min", table.epochs, _first_rung(table), 3)
    for number in itertools.count():
        point = {name: column[0] for name, column in table.draw(generator, 1).items()}
        scheduler.on_trial_add(None, trial := SimpleNamespace(trial_id=str(number)))

        def stops(epoch: int, loss: float, trial: Any = trial) -> bool:
            return scheduler.on_trial_result(None, trial, {"epoch": epoch, "loss": loss}) == "STOP"

        yield point, _until(task.run(point, seed)[0], stops)


def _suggest(trial: optuna.Trial, name: str, table: Table) -> Any:
    distribution = table.space[name]
    if "values" not in distribution:
        return trial.suggest_float(name, distribution["min"], distribution["max"], log=table.scales[name] == "log")
    if table.scales[name] == "categorical":
        return trial.suggest_categorical(name, distribution["values"])
    return distribution["values"][trial.suggest_int(name, 0, len(distribution["values"]) - 1)]


def optuna_hyperband(task: Surrogate, seed: int, sampler: str = "TPESampler", start_among: float = 0) -> Ran:
    """With `start_among`, it begins at a random start, and searches the box around that."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    table, pruner = task.table, optuna.pruners.HyperbandPruner(_first_rung(task.table), task.table.epochs)
    study = optuna.create_study(
        study_name=str(seed), sampler=getattr(optuna.samplers, sampler)(seed=seed), pruner=pruner
    )
    if start_among:
        table = table.box_around(start := task.start(seed, start_among))
        by_rank = (name for name in start if "values" in table.space[name] and table.scales[name] != "categorical")
        study.enqueue_trial(start | {name: table.space[name]["values"].index(start[name]) for name in by_rank})
    while trial := study.ask():
        point = {name: _suggest(trial, name, table) for name in table.space}

        def stops(epoch: int, loss: float, trial: optuna.Trial = trial) -> bool:
            trial.report(loss, epoch)
            return trial.should_prune()

        if len(curve := _until(task.run(point, seed)[0], stops)) < table.epochs:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, curve.min())
        yield point, curve


def peer(search: Callable[[Surrogate, int], Ran], task: Surrogate, seed: int, budgets: list[int]) -> list[float]:
    epochs, spent, best, named = task.table.epochs, 0, math.inf, dict.fromkeys(budgets)
    with contextlib.closing(search(task, seed)) as trials:
        for point, curve in trials:
            if (spent := spent + len(curve)) > max(budgets) * epochs:
                break
            if len(curve) == epochs and curve.min() < best:
                best = curve.min()
                named |= {budget: point for budget in budgets if spent <= budget * epochs}
    return [task.regret(named[budget]) for budget in budgets]
