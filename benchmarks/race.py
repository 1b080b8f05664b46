"""Real sweeps against Optuna's TPE with Hyperband: python -m benchmarks.race

Both train with our loop, two trials at a time, and we get half of Optuna's time, counted from the first update. Each
winner is then retrained on fresh seeds.
"""

import argparse
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import fmean, stdev
from typing import Any

import optuna
import torch
from optuna.storages import journal

from benchmarks import peers
from benchmarks.harness import TASKS, offline
from benchmarks.workloads import run_ours
from sweeps.scheduling.standings import rank_key
from trainables.failures import Diverged
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare

EVALUATIONS, FRESH_SEEDS = 9, [101, 102, 103]
RACES: dict[str, dict[str, Any]] = {
    "long_mlp": {
        "training": {"epochs": 9, "schedule": "smooth_cosine", "optimizer": {"name": "sgd", "momentum": 0.9}},
        "fixed": {"train_size": 16_000, "passes": 1},
        "ranges": {"learning_rate": (1e-3, 1), "weight_decay": (1e-6, 1e-2), "warmup_ratio": (0, 0.4)},
        "batch_size": [32, 64, 128, 256],
    },
    "fine_tune": {
        "training": {"epochs": 3, "evaluations_per_epoch": 3, "schedule": "linear"},
        "fixed": {},
        "ranges": {"learning_rate": (1e-5, 1e-1), "weight_decay": (1e-3, 1), "warmup_ratio": (0, 0.4)},
        "batch_size": [16, 32, 64],
    },
}
# From a rate 30 times below the MLP's best. We get `around`, and Optuna a factor of 10 each way, with the start first.
RACES["low_start"] = RACES["long_mlp"] | {
    "task": "long_mlp",
    "start": {"learning_rate": 2e-3, "weight_decay": 1e-4},
    "ranges": {"learning_rate": (2e-4, 2e-2), "weight_decay": (1e-5, 1e-3), "warmup_ratio": (0, 0.4)},
}


def task_of(name: str) -> str:
    return str(TASKS / f"{RACES[name].get('task', name)}.py")


def training_of(name: str) -> dict[str, Any]:
    return RACES[name]["training"] | {"validation": {"batch_size": 4000}, "verbose": 0}


def train(name: str, point: dict[str, Any], seed: int, asked: optuna.Trial | None = None) -> float:
    given = prepare(task_of(name), training_of(name), RACES[name]["fixed"] | point, seed)
    trainer, losses = Trainer(*given, ProcessGroup(torch.device("cpu"))), []
    while not trainer.finished:
        try:
            losses.append(trainer.advance().metrics["val_loss"])
        except Diverged:
            return math.inf
        if asked and not trainer.finished:
            asked.report(losses[-1], trainer.step)
            if asked.should_prune():
                raise optuna.TrialPruned
    return min(losses)


def optunas_winner(name: str, seed: int, seconds: float) -> dict[str, Any]:
    """A trial that it began in time may finish."""
    race = RACES[name]

    def open_study(process: int) -> optuna.Study:
        return optuna.create_study(
            storage=journal.JournalStorage(journal.JournalFileBackend(f"{scratch}/journal")),
            sampler=optuna.samplers.TPESampler(seed=seed * peers.AT_ONCE + process),
            pruner=optuna.pruners.HyperbandPruner(1, EVALUATIONS),
            study_name=str(seed),
            load_if_exists=True,
        )

    def point_of(asked: Any) -> dict[str, Any]:
        point = {key: asked.suggest_float(key, *ends, log=ends[0] > 0) for key, ends in race["ranges"].items()}
        return point | {"batch_size": race["batch_size"][asked.suggest_int("batch", 0, len(race["batch_size"]) - 1)]}

    with tempfile.TemporaryDirectory() as scratch:
        study = open_study(0)
        if "start" in race:
            study.enqueue_trial(race["start"])
        peers.forked(
            lambda process: open_study(process).optimize(
                lambda asked: train(name, point_of(asked), seed, asked), timeout=seconds
            )
        )
        return point_of(study.best_trial)


def our_winner(name: str, seed: int, seconds: float) -> dict[str, Any]:
    race = RACES[name]
    swept = {
        key: {"distribution": "log_uniform_values" if low else "uniform", "min": low, "max": high}
        for key, (low, high) in race["ranges"].items()
    } | {"batch_size": race["batch_size"]}
    swept |= {key: {"around": value} for key, value in race.get("start", {}).items()}
    sweep = {"task": task_of(name), "parameters": swept | race["fixed"], "training": training_of(name)}
    sweep |= {"method": "bayes", "early_terminate": True, "run_cap": 1000, "time_budget": seconds, "seed": seed}
    winner = min(run_ours(sweep)[1].members.values(), key=rank_key)
    return {key: winner.parameters[key] for key in swept}


def run_race(name: str, seeds: int, seconds: float) -> None:
    train(name, {"batch_size": RACES[name]["batch_size"][-1]}, 0)  # so that the forks have the data
    means, noise = {"ours": [], "Optuna's": []}, []
    for seed in range(seeds):
        for who, point in zip(
            means, (our_winner(name, seed, seconds / 2), optunas_winner(name, seed, seconds)), strict=True
        ):
            with ProcessPoolExecutor(peers.AT_ONCE, get_context("fork")) as pool:
                losses = list(pool.map(partial(train, name, point), FRESH_SEEDS))
            means[who].append(fmean(losses))
            noise += [stdev(losses)] if math.isfinite(sum(losses)) else []
        print(
            f"{name}, seed {seed}: " + ", ".join(f"{who} {found[-1]:.4f}" for who, found in means.items()), flush=True
        )
    gaps = [ours - theirs for ours, theirs in zip(*means.values(), strict=True)]
    print(
        f"{name}: "
        + ", ".join(f"{who} {fmean(found):.4f}" for who, found in means.items())
        + f"; ours less theirs {fmean(gaps):+.4f} ± {stdev(gaps) / math.sqrt(seeds):.4f}; "
        f"one setting's seeds have a deviation of {fmean(noise):.4f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=24, help="Optuna's")
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with offline():
        for name in given.tasks:
            run_race(name, given.seeds, given.seconds)


if __name__ == "__main__":
    main()
