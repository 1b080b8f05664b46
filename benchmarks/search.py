"""Runs our controller and the peers on surrogates of tables of curves, and gives the regret of what each names.

python -m benchmarks.search [FOLDER or FILE ...]
"""

import argparse
import contextlib
import io
import itertools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import ROOT, TASKS, offline
from benchmarks.inline import InlineBackend
from benchmarks.search_peers import optuna_hyperband, peer, tune_asha
from benchmarks.surrogates import KINDS, Surrogate
from benchmarks.tables import find_tables, name_of, read_table
from sweeps.errors import SweepError
from sweeps.launch import Options, launch_on
from sweeps.messages import Job, Message, Report
from sweeps.record.checkpoints import PROGRESS, WEIGHTS, Checkpoint
from sweeps.scheduling.standings import Standings
from sweeps.spec.checking import read_draft
from sweeps.spec.space.search_space import Point
from trainables.task.loading import load_task

BUDGETS = [3, 5, 10, 20]  # in full trainings
_PREFIX = "p_"  # so that a table's `epochs` or `lr` is no setting of the loop
_tasks: dict[str, Surrogate] = {}  # which the pool's forks inherit


def _unprefixed(point: Point) -> Point:
    return {name.removeprefix(_PREFIX): value for name, value in point.items()}


class Replay(InlineBackend):
    """Gives the controller a surrogate's curves. A trial whose checkpoint was pruned pays for its epochs again."""

    def __init__(self, task: Surrogate, seed: int, slots: int) -> None:
        super().__init__(lambda: load_task(str(TASKS / "replayed.py"), TASKS).signatures, self._replay, slots)
        self._task, self._seed, self.epochs = task, seed, 0

    def _replay(self, job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        if job.purpose not in ("search", "confirm"):
            raise SweepError("a replay has no weights")
        raw, *averaged = self._task.run(point := _unprefixed(point), self._seed + job.settings["seed"])
        raw = raw[: job.settings["training"]["epochs"]]
        facts = {"warmup_epochs": self._task.table.warmup_epochs(point)}
        for step in range(int(job.checkpoint.name.partition(".")[2]) + 1 if job.checkpoint else 1, len(raw) + 1):
            self.epochs += job.purpose == "search"
            saved = Checkpoint(f"{job.trial_id}.{step}", {WEIGHTS: "", PROGRESS: ""}) if step in job.rungs else None
            metrics = {"val_loss": float(raw[step - 1])}
            if averaged and step in job.loop.averaged_at:
                metrics["val_loss_averaged"] = float(averaged[0][step - 1])
            if not send(Report(step, metrics, checkpoint=saved, facts=facts, last=step == len(raw))):
                return


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        yield scratch


def run_inline(backend: InlineBackend, file: dict[str, Any], output: str) -> Standings:
    """A sweep through the real controller, of a task that takes any parameter."""
    draft = read_draft({"task": TASKS / "replayed.py", "workdir": os.path.dirname(output)} | file)
    with contextlib.redirect_stderr(io.StringIO()):
        record = launch_on(lambda *_: backend, draft, Options(output), time.time(), attrgetter("record"))
    return Standings.of(record, draft.file)


def sweep_formula(metrics: Callable[[Point], dict[str, float]], file: dict[str, Any]) -> Standings:
    """By `bayes`, where a trial is one call of `metrics`."""

    def train(job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        if job.purpose != "search":
            raise SweepError("there are no weights")
        send(Report(1, metrics(point), last=True))

    backend = InlineBackend(lambda: load_task(str(TASKS / "replayed.py"), TASKS).signatures, train)
    with scratch_folder() as scratch:
        return run_inline(
            backend, {"method": "bayes", "training": {"epochs": 1, "verbose": 0}} | file, f"{scratch}/out"
        )


def file_for(task: Surrogate, seed: int, epochs: int) -> dict[str, Any]:
    parameters = {_PREFIX + name: distribution for name, distribution in task.table.space.items()}
    return {"seed": seed, "method": "bayes", "parameters": parameters, "training": {"epochs": epochs, "verbose": 0}}


def ours(task: Surrogate, seed: int, budgets: list[int], slots: int = 1, **keys: Any) -> list[float]:
    """A sweep for each budget, since the search plans its end."""
    epochs, regrets = task.table.epochs, []
    for budget in budgets:
        replay, file = Replay(task, seed, slots), file_for(task, seed, epochs)
        file |= {"run_cap": 10_000, "epoch_budget": budget * epochs, "early_terminate": True}
        with scratch_folder() as scratch:
            winner = run_inline(replay, file | keys, f"{scratch}/out").winner
        assert replay.epochs <= budget * epochs
        regrets.append(task.regret(_unprefixed(winner.parameters) if winner and winner.status == "completed" else None))
    return regrets


class _Unrelated:
    """A task on the same parameters whose best setting lies at a random place."""

    def __init__(self, task: Surrogate, seed: int) -> None:
        self.table = task.table
        self._best = self.table.positions(self.table.draw(np.random.default_rng([seed, 1]), 1))

    def run(self, point: Point, seed: int) -> list[np.ndarray]:
        position = self.table.positions({name: [value] for name, value in point.items()})
        return [np.full(self.table.epochs, np.linalg.norm(position - self._best))]


def warm_started(task: Surrogate, seed: int, budgets: list[int], related: bool = True) -> list[float]:
    """From a sweep of 20 trials and three epochs, on other seeds. Its cost is not counted."""
    earlier: Any = task.of_three_epochs if related else _Unrelated(task, seed)
    with scratch_folder() as scratch:
        run_inline(Replay(earlier, seed + 1000, 1), file_for(task, seed + 1000, 3), f"{scratch}/out")
        return ours(task, seed, budgets, warm_start=f"{scratch}/out")


def around(task: Surrogate, seed: int, budgets: list[int], share: float) -> list[float]:
    """From a random start among that share of the table which is best. The table's edges are hard limits."""
    table, start, parameters = task.table, task.start(seed, share), {}
    for name, value in start.items():
        parameters[_PREFIX + name] = table.space[name]
        if limits := table.limits(name):
            start[name], scale = float(value), table.scales[name]
            parameters[_PREFIX + name] = {"around": start[name], "scale": scale, "min": limits[0], "max": limits[1]}
    first = {_PREFIX + name: value for name, value in start.items()}
    return ours(task, seed, budgets, parameters=parameters, enqueue=[first])


SEARCHES = {
    "bayes": ours,
    "bayes-4-workers": partial(ours, slots=4),
    "bayes-warm": warm_started,
    "bayes-warm-unrelated": partial(warm_started, related=False),
    "bayes-raw": partial(ours, early_terminate={"weights": "raw"}),
    "bayes-averaged": partial(ours, early_terminate={"weights": "averaged"}),
    "bayes-no-pause": partial(ours, early_terminate={"pause": False}),
    "tpe-no-pause": partial(ours, method="tpe", early_terminate={"pause": False}),
    "sobol": partial(ours, method="sobol"),
    "tune-asha": partial(peer, tune_asha),
    "optuna": partial(peer, optuna_hyperband),
    "optuna-gp": partial(peer, partial(optuna_hyperband, sampler="GPSampler")),
    "around": partial(around, share=0.5),
    "around-any": partial(around, share=1),
    "optuna-box": partial(peer, partial(optuna_hyperband, start_among=0.5)),
    "optuna-box-any": partial(peer, partial(optuna_hyperband, start_among=1)),
}


def _regrets(search: str, budgets: list[int], name: str, seed: int) -> list[float]:
    return SEARCHES[search](_tasks[name], seed, budgets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="*", type=Path, default=[ROOT / "benchmarks" / "curves"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=["bayes", "tune-asha", "optuna"])
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    threadpool_limits(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    for path, kind in itertools.product(find_tables(given.places), KINDS):
        _tasks[f"{name_of(path)} ({kind})"] = Surrogate(read_table(path), kind)
    with offline(), ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for search in given.searches:
            cases = zip(*itertools.product(_tasks, seeds), strict=True)
            regrets = np.reshape(
                list(pool.map(partial(_regrets, search, given.budgets), *cases)), (len(_tasks), len(seeds), -1)
            )
            shown = pd.DataFrame(regrets.mean(1), list(_tasks), given.budgets)
            shown.loc["mean"] = regrets.mean((0, 1))
            shown.loc["standard error"] = regrets.mean(0).std(0, ddof=1) / math.sqrt(len(seeds))
            print(f"{search}: regret after so many full trainings\n{shown.round(3)}\n", flush=True)


if __name__ == "__main__":
    main()
