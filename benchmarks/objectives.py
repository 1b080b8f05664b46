"""The hypervolume that `bayes` and Optuna's samplers reach on several objectives: python -m benchmarks.objectives"""

import argparse
import math
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import optuna
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks.search import sweep_formula

Point = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    costs: Callable[[Point], list[float]]
    ranges: dict[str, tuple[float, float, bool]]
    """The ends of each, and whether its scale is logarithmic. Whole ends give whole numbers."""
    reference: list[float]


def zdt1(point: Point) -> list[float]:
    first, *rest = point.values()
    away = 1 + 9 * sum(rest) / len(rest)
    return [first, away * (1 - math.sqrt(first / away))]


def dtlz2(point: Point) -> list[float]:
    up, around, *rest = point.values()
    radius, up, around = 1 + sum((value - 0.5) ** 2 for value in rest), up * math.pi / 2, around * math.pi / 2
    return [radius * math.cos(up) * math.cos(around), radius * math.cos(up) * math.sin(around), radius * math.sin(up)]


@cache
def _digits() -> tuple[torch.Tensor, torch.Tensor]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return torch.tensor(images[order] / 16, dtype=torch.float32), torch.tensor(labels[order])


def digits(point: Point) -> list[float]:
    """Really trains an MLP, and gives its error rate and its thousands of weights."""
    (images, labels), width = _digits(), round(point["width"])
    torch.manual_seed(0)
    inner = [part for _ in range(point["depth"] - 1) for part in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), *inner, nn.Linear(width, 10))
    optimizer = torch.optim.AdamW(model.parameters(), point["rate"], weight_decay=point["decay"], fused=True)
    for batch in [batch for _ in range(5) for batch in torch.randperm(1280).split(128)]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    error = (model(images[1280:]).argmax(1) != labels[1280:]).float().mean().item()
    return [error, sum(weights.numel() for weights in model.parameters()) / 1000]


_CUBE = {f"x{index}": (0.0, 1.0, False) for index in range(6)}
_MLP = {"width": (2.0, 128.0, True), "depth": (1, 3, False), "rate": (1e-3, 0.3, True), "decay": (1e-4, 1.0, True)}
PROBLEMS = {
    "ZDT1": Problem(zdt1, _CUBE, [1.1, 5]),
    "DTLZ2": Problem(dtlz2, _CUBE, [1.5, 1.5, 1.5]),
    "digits": Problem(digits, _MLP, [0.3, 10]),
}
PEERS = {"tpe": "TPESampler", "nsga-ii": "NSGAIISampler", "gp": "GPSampler"}


def hypervolume(costs: np.ndarray, reference: list[float]) -> float:
    """By slices along the last objective. It shares no code with the search."""
    costs = costs[(costs < reference).all(1)]
    if not len(costs) or len(reference) == 1:
        return reference[0] - costs.min(initial=reference[0])
    costs = costs[costs[:, -1].argsort()]
    depths = np.diff([*costs[:, -1], reference[-1]])
    return sum(depth * hypervolume(costs[:count, :-1], reference[:-1]) for count, depth in enumerate(depths, 1))


def _ours(problem: Problem, seed: int, trials: int) -> list[list[float]]:
    names = [f"val_{index}" for index in range(len(problem.reference))]

    def metrics(point: Point) -> dict[str, float]:
        return dict(zip(names, problem.costs({name: point[name] for name in problem.ranges}), strict=True))

    parameters = {
        name: {"min": low, "max": high} | ({"distribution": "log_uniform_values"} if log else {})
        for name, (low, high, log) in problem.ranges.items()
    }
    file = {"metrics": [{"name": name, "goal": "minimize"} for name in names], "parameters": parameters}
    return [list(trial.costs) for trial in sweep_formula(metrics, file | {"run_cap": trials, "seed": seed}).front]


def _optunas(problem: Problem, sampler: str, seed: int, trials: int) -> list[list[float]]:
    def objective(asked: optuna.Trial) -> list[float]:
        suggest: Any = {int: asked.suggest_int, float: asked.suggest_float}
        ranges = problem.ranges.items()
        return problem.costs({name: suggest[type(low)](name, low, high, log=log) for name, (low, high, log) in ranges})

    # With its default of 50, NSGA-II would never leave its random first generation.
    made = getattr(optuna.samplers, sampler)(seed=seed, **{"population_size": 10} if "NSGA" in sampler else {})
    study = optuna.create_study(sampler=made, directions=["minimize"] * len(problem.reference))
    study.optimize(objective, trials)
    return [trial.values for trial in study.trials]


def costs_found(name: str, search: str, trials: int, seed: int) -> np.ndarray:
    problem = PROBLEMS[name]
    return np.array(
        _ours(problem, seed, trials) if search == "bayes" else _optunas(problem, PEERS[search], seed, trials)
    )


def ends_text(found: list[np.ndarray]) -> str:
    """For the digits. An error counts as the lowest if it is within 0.01, or five images, of any seed's."""
    errors, sizes = np.transpose([costs.min(0) for costs in found])
    smallest = digits({name: ends[0] for name, ends in _MLP.items()})[1]
    accurate = (errors <= errors.min() + 0.01).sum()
    return f"; the least error ({errors.min():.3f}) on {accurate} seeds, the least size on {(sizes == smallest).sum()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--searches", nargs="+", choices=["bayes", *PEERS], default=["bayes", *PEERS])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=50)
    given = parser.parse_args()
    threadpool_limits(1), torch.set_num_threads(1), warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for name in given.problems:
            for search in given.searches:
                found = list(pool.map(partial(costs_found, name, search, given.trials), range(given.seeds)))
                volumes = np.array([hypervolume(costs, PROBLEMS[name].reference) for costs in found])
                ends = ends_text(found) if name == "digits" else ""
                error = volumes.std(ddof=1) / math.sqrt(given.seeds)
                print(f"{name}, {search}: {volumes.mean():.3f} ± {error:.3f}{ends}", flush=True)


if __name__ == "__main__":
    main()
