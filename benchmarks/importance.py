"""Whether the page finds the parameter that decides a planted function: python -m benchmarks.importance"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import TASKS
from benchmarks.inline import InlineBackend
from benchmarks.search import run_inline, scratch_folder
from sweeps.errors import SweepError
from sweeps.messages import Job, Message, Report
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.reporting.evidence import Evidence, is_numeric, position
from sweeps.reporting.importance import CannotTell, effects
from trainables.task.loading import load_task

Point = dict[str, Any]
_RATE, _UNIT = {"distribution": "log_uniform_values", "min": 1e-5, "max": 1.0}, {"min": 0.0, "max": 1.0}


@dataclass(frozen=True)
class Planted:
    """Its first parameter decides, and `inert` does nothing."""

    space: dict[str, Any]
    loss: Callable[[Point], float]
    optimum: Any
    noise: float


def _decades(point: Point, best: float) -> float:
    return abs(math.log10(point["rate"] / best))


PLANTED = {
    "bowl": Planted(
        {"rate": _RATE, "drop": _UNIT, "size": [16, 32, 64], "inert": _UNIT},
        lambda point: _decades(point, 3e-2) ** 2 / 4 + (point["drop"] - 0.3) ** 2 + 8 / point["size"],
        3e-2,
        0.05,
    ),
    "conditional": Planted(
        {"solver": ["sgd", "adamw"], "beta": _UNIT | {"when": {"solver": "sgd"}}, "rate": _RATE, "inert": _UNIT},
        lambda point: (1 + 0.3 * point["beta"] if "beta" in point else 0) + 0.1 * _decades(point, 1e-3),
        "adamw",
        0.05,
    ),
    "names": Planted(
        {"layer": ["a", "b", "c", "d"], "rate": _RATE, "drop": _UNIT, "inert": ["x", "y", "z"]},
        lambda point: (
            {"a": 1, "b": 0.6, "c": 0, "d": 1.4}[point["layer"]] + 0.15 * _decades(point, 1e-3) + point["drop"] / 5
        ),
        "c",
        0.05,
    ),
    "cliff": Planted(
        {"rate": _RATE, "drop": _UNIT, "depth": {"min": 1, "max": 8}, "inert": _UNIT},
        lambda point: (
            math.nan
            if point["rate"] > 0.1
            else 0.4 * _decades(point, 1e-2) + 0.2 * point["drop"] + 0.02 * point["depth"]
        ),
        1e-2,
        0.05,
    ),
    "noisy": Planted(
        {"drop": _UNIT, "rate": _RATE, "size": [16, 32, 64], "solver": ["sgd", "adamw"], "inert": _UNIT},
        lambda point: 4 * (point["drop"] - 0.7) ** 2 + 0.1 * _decades(point, 1e-3) + 0.1 * (point["solver"] == "sgd"),
        0.7,
        0.2,
    ),
}
SEARCHES: dict[str, dict[str, Any]] = {
    "sobol": {"method": "sobol"},
    "bayes": {"method": "bayes"},
    "bayes, stopping": {
        "method": "bayes",
        "early_terminate": {"pause": False},
        "training": {"epochs": 9, "verbose": 0},
    },
}


def sweep_of(planted: Planted, keys: dict[str, Any], output: str) -> Evidence:
    def train(job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        if job.purpose != "search":
            raise SweepError("there are no weights")
        loss, epochs = planted.loss(point) + luck.gauss(0, planted.noise), job.settings["training"]["epochs"]
        for step in range(1, epochs + 1):
            if not send(Report(step, {"val_loss": 1 + loss + 1 / step}, last=step == epochs)):
                return

    luck = random.Random(keys["seed"])
    backend = InlineBackend(lambda: load_task(str(TASKS / "replayed.py"), TASKS).signatures, train)
    run_inline(backend, {"parameters": planted.space, "training": {"epochs": 1, "verbose": 0}} | keys, output)
    return Evidence(Record.read(Folder(output)), Folder(output))


def measure(name: str, search: str, trials: int, seed: int) -> dict[str, float]:
    planted = PLANTED[name]
    with scratch_folder() as scratch:
        try:
            found = effects(sweep_of(planted, SEARCHES[search] | {"run_cap": trials, "seed": seed}, f"{scratch}/out"))
        except CannotTell:
            return {"told": 0}
    by_name = {effect.parameter.name: effect for effect in found}
    own, inert = by_name[next(iter(planted.space))], by_name["inert"].share
    if is_numeric(own.parameter):
        holds = own.good[0] <= planted.optimum <= own.good[1]
        width = position(own.parameter, own.good[1]) - position(own.parameter, own.good[0])
    else:
        holds, width = planted.optimum in own.good, len(own.good) / (own.parameter.distribution.size or 1)
    return {
        "told": 1,
        "first": found[0] is own,
        "inert under 10%": inert < 0.1,
        "holds the optimum": holds,
        "width": width,
    }


def tells_apart(search: str, trials: int, seed: int) -> bool:
    """Whether each solver's range of good rates holds its own optimum, and not the other's."""
    best = {"sgd": 1e-1, "adamw": 3e-4}
    space = {"rate": _RATE, "solver": list(best), "drop": _UNIT}
    planted = Planted(
        space, lambda point: _decades(point, best[point["solver"]]) ** 2 / 4 + point["drop"] / 5, None, 0.05
    )
    with scratch_folder() as scratch, contextlib.suppress(CannotTell):
        found = effects(sweep_of(planted, SEARCHES[search] | {"run_cap": trials, "seed": seed}, f"{scratch}/out"))
        ranges = next(effect.by_choice for effect in found if effect.parameter.name == "rate")
        return len(ranges) == 2 and all(
            (low <= rate <= high) == (words == f"solver {solver}")
            for words, (low, high) in ranges.items()
            for solver, rate in best.items()
        )
    return False


def tells_from_noise(seed: int) -> bool:
    keys = {"method": ["sobol", "bayes"][seed % 2], "run_cap": 30, "seed": seed}
    with scratch_folder() as scratch, contextlib.suppress(CannotTell):
        return bool(effects(sweep_of(replace(PLANTED["bowl"], loss=lambda point: 0), keys, f"{scratch}/out")))
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=200)
    parser.add_argument("--trials", type=int, default=40)
    given, rows = parser.parse_args(), {}
    threadpool_limits(1)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for search in SEARCHES:
            apart = pool.map(
                partial(tells_apart, search, given.trials), range(given.first_seed, given.first_seed + given.seeds)
            )
            print(f"{search}: each solver has its own range of rates on {sum(apart)} seeds", flush=True)
        for name, search in itertools.product(PLANTED, SEARCHES):
            seeds = pd.DataFrame(
                pool.map(
                    partial(measure, name, search, given.trials),
                    range(given.first_seed, given.first_seed + given.seeds),
                ),
                dtype=float,
            )
            rows[name, search] = seeds.sum().to_dict() | {"width": seeds["width"].mean()}
        noise = sum(pool.map(tells_from_noise, range(5 * given.seeds)))
    print(f"It named parameters in {noise} of {5 * given.seeds} sweeps whose scores were only noise.")
    print(f"Of {given.seeds} seeds, and the good range's mean share of the whole:")
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
