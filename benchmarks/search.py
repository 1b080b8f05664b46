"""Replays tables of learning curves through our controller and through the peers, and reports regret.

python -m benchmarks.search [FOLDER or FILE ...]
"""

import argparse
import contextlib
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
import pandas as pd

from benchmarks.harness import ROOT, TASKS, offline
from benchmarks.tables import Table, find_tables, name_of, read_table
from sweeps.backends.inline import InlineBackend
from sweeps.errors import SweepError
from sweeps.launch import Options, launch_on
from sweeps.messages import Job, Message, Report
from sweeps.record.checkpoints import PROGRESS, WEIGHTS, Checkpoint
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import read_draft
from trainables.task.loading import load_task

BUDGETS = [10, 20, 40]  # in full trainings
_PREFIX = "p_"  # so that a table's `epochs` or `lr` is no setting of the loop


class Replay(InlineBackend):
    """Gives the controller recorded curves. A trial whose checkpoint was pruned pays for its epochs again."""

    def __init__(self, table: Table, budget: int, slots: int) -> None:
        super().__init__(lambda: load_task(str(TASKS / "replayed.py"), TASKS).signatures, self._replay, slots)
        self._table, self._left = table, budget
        self._rows, self.completed = dict[str, int](), list[int]()

    def start(self, job: Job, point: Point) -> None:
        if job.trial_id not in self._rows:
            point = {name.removeprefix(_PREFIX): value for name, value in point.items()}
            if (row := self._table.nearest(point, self._rows.values())) is not None:
                self._rows[job.trial_id] = row
        if job.purpose != "search" or job.trial_id not in self._rows:
            raise SweepError("the replay is over")
        super().start(job, point)

    def _replay(self, job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        table, row = self._table, self._rows[job.trial_id]
        facts = {"warmup_epochs": table.warmup_epochs(row)}
        for step in range(int(job.checkpoint.name.partition(".")[2]) + 1 if job.checkpoint else 1, table.epochs + 1):
            self._left, last = self._left - 1, step == table.epochs
            self.completed += [row] * (last and self._left >= 0)
            saved = Checkpoint(f"{job.trial_id}.{step}", {WEIGHTS: "", PROGRESS: ""}) if step in job.rungs else None
            metrics = {"val_loss": float(table.curves[row, step - 1])}
            if not send(Report(step, metrics, checkpoint=saved, facts=facts, last=last)):
                return


def ours(table: Table, seed: int, budgets: list[int], slots: int = 1, **keys: Any) -> list[float]:
    """A sweep for each budget, since the search plans its end."""
    regrets = []
    for budget in budgets:
        replay = Replay(table, budget * table.epochs, slots)
        with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
            file = {"task": TASKS / "replayed.py", "workdir": scratch, "seed": seed, "run_cap": len(table.curves)}
            file |= {"parameters": {_PREFIX + name: distribution for name, distribution in table.space.items()}}
            file |= {"epoch_budget": budget * table.epochs, "training": {"epochs": table.epochs, "verbose": 0}}
            draft = read_draft(file | {"method": "bayes", "early_terminate": True} | keys)
            try:
                launch_on(lambda *_, replay=replay: replay, draft, Options(f"{scratch}/out"), time.time(), id)
            except SweepError as error:
                if "the replay is over" not in str(error):
                    raise
        regrets.append(table.regret(replay.completed))
    return regrets


Ran = Iterator[tuple[int, int]]  # each trial's row, and the epochs that it ran


def tune_asha(table: Table, seed: int) -> Ran:
    from ray import tune

    grace = max(round(table.epochs / 9), 1)
    scheduler = tune.schedulers.ASHAScheduler("epoch", "loss", "min", table.epochs, grace, reduction_factor=3)
    generator, tried = np.random.default_rng(seed), list[int]()
    space = {
        name: tune.choice(distribution["values"])
        if "values" in distribution
        else (tune.loguniform if table.scales[name] == "log" else tune.uniform)(
            distribution["min"], distribution["max"]
        )
        for name, distribution in table.space.items()
    }
    while len(tried) < len(table.curves):
        tried.append(
            row := table.nearest(
                {name: distribution.sample(random_state=generator) for name, distribution in space.items()}, tried
            )
        )
        scheduler.on_trial_add(None, trial := SimpleNamespace(trial_id=str(row)))
        for epoch, loss in enumerate(table.curves[row], 1):
            if math.isinf(loss) or scheduler.on_trial_result(None, trial, {"epoch": epoch, "loss": loss}) == "STOP":
                break
        yield row, epoch


def optuna_hyperband(table: Table, seed: int) -> Ran:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.HyperbandPruner(max(round(table.epochs / 9), 1), table.epochs)
    study = optuna.create_study(study_name=str(seed), sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    tried = list[int]()

    def suggest(trial: optuna.Trial, name: str, distribution: dict[str, Any]) -> Any:
        if "values" not in distribution:
            return trial.suggest_float(name, distribution["min"], distribution["max"], log=table.scales[name] == "log")
        if table.scales[name] == "categorical":
            return trial.suggest_categorical(name, distribution["values"])
        return distribution["values"][trial.suggest_int(name, 0, len(distribution["values"]) - 1)]

    while len(tried) < len(table.curves):
        trial = study.ask()
        tried.append(
            row := table.nearest(
                {name: suggest(trial, name, distribution) for name, distribution in table.space.items()}, tried
            )
        )
        for epoch, loss in enumerate(table.curves[row], 1):
            trial.report(loss, epoch)
            if math.isinf(loss) or (epoch < table.epochs and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, table.scores[row])
        yield row, epoch


def peer(search: Callable[[Table, int], Ran], table: Table, seed: int, budgets: list[int]) -> list[float]:
    spent, completed = 0, {}
    with contextlib.closing(search(table, seed)) as trials:
        for row, epochs in trials:
            if (spent := spent + epochs) > max(budgets) * table.epochs:
                break
            completed |= {row: spent} if epochs == table.epochs else {}
    return [table.regret([row for row, at in completed.items() if at <= budget * table.epochs]) for budget in budgets]


SEARCHES = {
    "bayes": ours,
    "bayes-4-workers": partial(ours, slots=4),
    "bayes-no-pause": partial(ours, early_terminate={"pause": False}),
    "tpe-no-pause": partial(ours, method="tpe", early_terminate={"pause": False}),
    "sobol": partial(ours, method="sobol"),
    "tune-asha": partial(peer, tune_asha),
    "optuna": partial(peer, optuna_hyperband),
}


def _regrets(search: str, budgets: list[int], path: Path, seed: int) -> list[float]:
    return SEARCHES[search](read_table(path).for_seed(seed), seed, budgets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="*", type=Path, default=[ROOT / "benchmarks" / "curves"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=["bayes", "tune-asha", "optuna"])
    given = parser.parse_args()
    paths, seeds = find_tables(given.places), range(given.first_seed, given.first_seed + given.seeds)
    with offline(), ProcessPoolExecutor() as pool:
        for search in given.searches:
            cases = zip(*itertools.product(paths, seeds), strict=True)
            regrets = np.reshape(
                list(pool.map(partial(_regrets, search, given.budgets), *cases)), (len(paths), len(seeds), -1)
            )
            shown = pd.DataFrame(regrets.mean(1), list(map(name_of, paths)), given.budgets)
            shown.loc["mean"] = regrets.mean((0, 1))
            shown.loc["standard error"] = regrets.mean(0).std(0, ddof=1) / math.sqrt(len(seeds))
            print(f"{search}: regret after so many full trainings\n{shown.round(3)}\n", flush=True)


if __name__ == "__main__":
    main()
