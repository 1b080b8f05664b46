"""Replays recorded learning curves through our search and through the peers': python -m benchmarks.search [TASK...]

The rules were chosen on `mlp` and `cnn`. `transformer` is held out.
"""

import argparse
import contextlib
import itertools
import math
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean, stdev

import numpy as np
import optuna
import pandas as pd

from benchmarks.harness import ROOT, TASKS
from sweeps.backends.inline import InlineBackend
from sweeps.errors import SweepError
from sweeps.launch import Options, launch_on
from sweeps.messages import Failed, Job, Message, Report
from sweeps.spec.space import Point
from sweeps.spec.sweep import read_draft
from trainables.failures import Failure
from trainables.task import load_task

NAMES = ["learning_rate", "warmup_epochs", "batch_size"]
EPOCHS = 9
BUDGETS = [45, 90, 180, 270]  # of the full grid's 864 epochs
MOST_PEER_TRIALS = 200
Config = tuple[float, ...]
Curves = dict[Config, list[float]]
Step = tuple[Config, int]  # a trial, and how many epochs it ran


@cache
def curves_of(task: str) -> Curves:
    table = pd.read_csv(ROOT / "benchmarks" / "curves" / f"{task}.csv").fillna(math.inf)
    return {tuple(row[:3]): list(row[3:]) for row in table.itertuples(index=False)}


def axes(curves: Curves) -> dict[str, list[float]]:
    return {name: sorted(set(values)) for name, values in zip(NAMES, zip(*curves, strict=True), strict=True)}


class _Replay(InlineBackend):
    """Gives the controller recorded curves, until they have taken `budget` epochs."""

    def __init__(self, curves: Curves, budget: float) -> None:
        super().__init__(lambda: load_task(str(TASKS / "tiny.py"), TASKS).signatures, self._replay)
        self._curves, self._left, self.ran = curves, budget, dict[Config, int]()

    def _replay(self, job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        config = tuple(point[name] for name in NAMES)
        if config not in self._curves:
            send(Failed(Failure("error", "not in the table", origin=job.trial_id)))
        for epoch, loss in enumerate(self._curves.get(config, ()), 1):
            self.ran[config], self._left = epoch, self._left - 1
            if not send(Report(epoch, {"val_loss": loss}, facts={"warmup_epochs": config[1]}, last=epoch == EPOCHS)):
                return

    def start(self, job: Job, point: Point) -> None:
        if self._left <= 0 or job.purpose != "search":
            raise SweepError("the replay is over")
        super().start(job, point)


def ours(curves: Curves, seed: int, method: str) -> Iterator[Step]:
    replay = _Replay(curves, math.inf if method == "grid" else BUDGETS[-1])
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        file = {"task": TASKS / "tiny.py", "workdir": scratch, "method": method, "seed": seed, "run_cap": 1000}
        file |= {"early_terminate": True, "parameters": axes(curves), "training": {"epochs": EPOCHS, "verbose": 0}}
        with contextlib.suppress(SweepError):
            launch_on(
                lambda *_: replay, read_draft(file), Options(f"{scratch}/out"), time.time(), lambda recorder: None
            )
    assert replay.ran
    return iter(replay.ran.items())


@dataclass
class _TuneTrial:
    trial_id: str


def tune_asha(curves: Curves, seed: int, eta: int, grid: bool = False) -> Iterator[Step]:
    from ray import tune

    scheduler = tune.schedulers.ASHAScheduler(metric="loss", mode="min", max_t=EPOCHS, reduction_factor=eta)
    generator, space = np.random.default_rng(seed), [tune.choice(values) for values in axes(curves).values()]
    draws = (tuple(each.sample(random_state=generator) for each in space) for _ in range(MOST_PEER_TRIALS))
    for number, config in enumerate(random.Random(seed).sample(list(curves), len(curves)) if grid else draws):
        trial = _TuneTrial(str(number))
        scheduler.on_trial_add(None, trial)
        for epoch, loss in enumerate(curves[config], 1):
            if scheduler.on_trial_result(None, trial, {"training_iteration": epoch, "loss": loss}) == scheduler.STOP:
                break
        yield config, epoch


def optuna_hyperband(curves: Curves, seed: int) -> Iterator[Step]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=EPOCHS)
    study = optuna.create_study(study_name=str(seed), sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    for _ in range(MOST_PEER_TRIALS):
        trial = study.ask()
        config = tuple(values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in axes(curves).items())
        for epoch, loss in enumerate(curves[config], 1):
            trial.report(loss, epoch)
            if epoch < EPOCHS and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(curves[config]))
        yield config, epoch


Search = Callable[[Curves, int], Iterator[Step]]
SEARCHES: dict[str, Search] = {
    "ours (bayes)": partial(ours, method="bayes"),
    "Tune random + ASHA, eta 4": partial(tune_asha, eta=4),
    "Tune random + ASHA, eta 3": partial(tune_asha, eta=3),
    "Optuna TPE + Hyperband": optuna_hyperband,
}
GRIDS: dict[str, Search] = {"ours": partial(ours, method="grid"), "Tune's ASHA": partial(tune_asha, eta=4, grid=True)}


def regrets(task: str, name: str, seed: int) -> list[float]:
    """The best loss seen less the grid's best, at each budget. A peer that draws settings again pays nothing for it."""
    curves, trained, seen = curves_of(task), dict[Config, int](), list[float]()
    for config, epochs in SEARCHES[name](curves, seed):
        seen += curves[config][trained.get(config, 0) : epochs]
        trained[config] = max(epochs, trained.get(config, 0))
        if len(seen) >= BUDGETS[-1]:
            break
    best = min(map(min, curves.values()))
    return [min(seen[:budget]) - best for budget in BUDGETS]


def survival(task: str, name: str, warmup: float | None, seed: int) -> tuple[float, bool]:
    """The share of a grid's epochs spent, and whether its winner ran to the end. For a winner with a given warm-up,
    the settings that beat that warm-up's best are taken out of the grid."""
    curves = curves_of(task)
    winner = min((each for each in curves if warmup in (None, each[1])), key=lambda each: min(curves[each]))
    curves = {config: curve for config, curve in curves.items() if min(curve) >= min(curves[winner])}
    ran = dict(GRIDS[name](curves, seed))
    return sum(ran.values()) / (len(curves) * EPOCHS), ran[winner] == EPOCHS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["mlp", "cnn", "transformer"])
    parser.add_argument("--orders", type=int, default=50)
    arguments = parser.parse_args()
    seeds = range(arguments.orders)
    with ProcessPoolExecutor() as pool:
        print("task, grid with early stopping: epochs spent, winner kept; kept by the winner's warm-up")
        for task, name in itertools.product(arguments.tasks, GRIDS):
            warmups = [None, *axes(curves_of(task))["warmup_epochs"]]
            whole, *parts = (np.mean(list(pool.map(partial(survival, task, name, each), seeds)), 0) for each in warmups)
            by_warmup = ", ".join(f"{each:g}: {kept:.0%}" for each, (_, kept) in zip(warmups[1:], parts, strict=True))
            print(f"{task}, {name}: {whole[0]:.0%}, {whole[1]:.0%}; {by_warmup}", flush=True)
        print(f"\ntask, search: mean regret after {BUDGETS} epochs; their mean and its standard error")
        for task in arguments.tasks:
            means = []
            for name in SEARCHES:
                rows = list(pool.map(partial(regrets, task, name), seeds))
                means.append(np.mean(rows))
                error = stdev(map(fmean, rows)) / math.sqrt(len(rows))
                print(f"{task}, {name}: {np.mean(rows, 0).round(4)}; {means[-1]:.4f} +- {error:.4f}", flush=True)
            print(f"{task}: ours is {means[0] / min(means[1:]):.2f} of the best peer's")


if __name__ == "__main__":
    main()
