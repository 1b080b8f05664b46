"""What `bayes` does on formulas whose truth is known: python -m benchmarks.planted"""

import argparse
import math
import random

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.search import sweep_formula
from sweeps.spec.space.search_space import Point

NOISE, TRIALS = 0.01, 25
START = {name: {"around": 1.0} for name in "abc"}


def _search(
    seed: int, parameters: dict[str, dict], best: dict[str, float], scale=math.log10
) -> tuple[Point, list[Point]]:
    """The winner and all trials, on a bowl that ignores the parameters that `best` lacks."""
    noise = random.Random(seed)

    def metrics(point: Point) -> dict[str, float]:
        loss = sum((scale(point[name]) - scale(value)) ** 2 for name, value in best.items())
        return {"val_loss": loss + noise.gauss(0, NOISE)}

    ranked = sweep_formula(metrics, {"parameters": parameters, "run_cap": TRIALS, "seed": seed}).ranked
    return ranked[0].parameters, [trial.parameters for trial in ranked]


def far_optimum(seed: int) -> float:
    """The factor by which the winner misses an optimum that is 100 times from the start in one of three parameters."""
    best = dict.fromkeys("abc", 1.0) | {"abc"[seed % 3]: 100.0 ** (-1) ** seed}
    winner = _search(seed, START, best)[0]
    return max(max(winner[name] / best[name], best[name] / winner[name]) for name in best)


def drift(seed: int) -> float:
    """The factor by which the winner's value of a parameter that makes no difference has left its centre."""
    value = _search(seed, START, {"a": 30, "b": 0.3})[0]["c"]
    return max(value, 1 / value)


def crowding(seed: int) -> float:
    """The share of values in the outer tenth of closed ranges, of which two make no difference."""
    trials = _search(seed, {name: {"min": 0.0, "max": 1.0} for name in "abcd"}, {"a": 0.3, "b": 0.6}, float)[1]
    return float(np.mean([abs(value - 0.5) > 0.45 for point in trials for value in point.values()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    threadpool_limits(1)
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    misses, drifts, shares = (np.array([*map(each, seeds)]) for each in (far_optimum, drift, crowding))
    print(f"a far optimum: within 1.5 on {(misses <= 1.5).sum()} seeds, at worst {misses.max():.2f}")
    print(f"an inert parameter: off by {np.median(drifts):.1f} times in the median, at most {drifts.max():.1f}")
    print(f"closed ranges: {shares.mean():.0%} of the values lie in the outer tenth")


if __name__ == "__main__":
    main()
