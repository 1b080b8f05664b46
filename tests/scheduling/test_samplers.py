"""One contract for every method."""

import json
import math
import tracemalloc

import pytest
from optuna.trial import TrialState

from sweeps.record.trial import Epoch, Trial
from sweeps.scheduling.samplers import make_sampler
from sweeps.scheduling.samplers.base import Observation
from tests.helpers import sweep_of

METHODS = ["grid", "random", "sobol", "bayes", "tpe", "optuna"]
DISCRETE = """
parameters:
  hidden: {min: 1, max: 4}
  optimizer: [adamw, sgd]
  momentum: {values: [0.5, 0.9], when: {optimizer: sgd}}
  batch_size: [8, 64]
constraints: ["hidden * batch_size < 256"]
"""
CONTINUOUS = "parameters: {lr: {distribution: log_uniform_values, min: 1e-4, max: 1}, dropout: {min: 0.1, max: 0.5}}"


def search(sweep, count, outcome=lambda point: ("completed", len(str(point)))):
    sampler, points = make_sampler(sweep), []
    while len(points) < count and (spec := sampler.propose()):
        trial = Trial(f"t{len(points)}", spec.point, {}, [], sweep.file.metric)
        sampler.began(trial, spec)
        trial.status, score = outcome(spec.point)
        trial.add_epoch(Epoch(1, None, {"val_loss": score}, 0, None))
        sampler.ended(trial)
        badness = math.inf if math.isnan(score) else score
        sampler.observe(trial, Observation(None, 0.0, (badness,), (), badness))
        points.append(spec.point)
    return points, sampler


@pytest.mark.parametrize("method", METHODS)
def test_a_discrete_space_is_drawn_whole_and_without_repeats(method):
    points, _ = search(sweep_of(DISCRETE, f"method={method}", "run_cap=50"), 50)
    expected = [
        {"hidden": hidden, "batch_size": batch_size, **optimizer}
        for hidden in (1, 2, 3, 4)
        for batch_size in (8, 64)
        for optimizer in (
            {"optimizer": "adamw"},
            {"optimizer": "sgd", "momentum": 0.5},
            {"optimizer": "sgd", "momentum": 0.9},
        )
        if (hidden, batch_size) != (4, 64)
    ]
    assert sorted(json.dumps(each, sort_keys=True) for each in points) == sorted(
        json.dumps(each, sort_keys=True) for each in expected
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_decides_the_draws(method):
    first, again, other = (
        search(sweep_of(DISCRETE, f"method={method}", "run_cap=10", f"seed={seed}"), 10)[0] for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("method", METHODS[1:])
def test_draws_keep_to_their_bounds_and_scale(method):
    points, _ = search(sweep_of(CONTINUOUS, f"method={method}"), 40)
    assert all(1e-4 <= each["lr"] <= 1 and 0.1 <= each["dropout"] <= 0.5 for each in points)
    assert len({each["lr"] for each in points}) == 40
    assert min(each["lr"] for each in points) < (1e-2 if method == "tpe" else 1e-3)  # an older Optuna explores less


@pytest.mark.parametrize("method", METHODS)
def test_a_billion_points_are_never_built(method):
    sweep = sweep_of(
        "run_cap: 8\nparameters: {hidden: {min: 1, max: 1000}, size: {min: 1, max: 1000}, batch_size: {min: 1, max: 1000}}",
        f"method={method}",
    )
    search(sweep, 8)  # for the imports
    tracemalloc.start()
    points, _ = search(sweep, 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(points) == 8
    assert peak < 10_000_000


def test_a_grid_starts_its_longest_trials_first():
    points, _ = search(sweep_of("parameters: {epochs: [1, 2, 9], hidden: [1, 2, 3, 4]}"), 12)
    assert points[0]["epochs"] == 9
    assert [each["epochs"] for each in points[3:]] == [9, 9, 9, 2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize("method", ["bayes", "tpe"])
def test_a_model_moves_away_from_divergence(method):
    def outcome(point):
        distance = abs(math.log10(point["lr"]) + 3)
        return (
            ("diverged", math.nan) if point["lr"] > 0.03 else ("stopped" if distance > 0.6 else "completed", distance)
        )

    points, sampler = search(sweep_of(CONTINUOUS, f"method={method}"), 40, outcome)
    if method == "tpe":
        told = [trial.state for trial in sampler.study().trials if trial.state.is_finished()]
        assert told == [
            TrialState.COMPLETE if outcome(each)[0] == "completed" else TrialState.PRUNED for each in points
        ]
    statuses = [outcome(each)[0] for each in points[10:]]
    assert statuses.count("completed") >= 15  # random draws would give 9
    assert statuses.count("diverged") <= 5  # and 11 of these


def test_bayes_finds_the_best_name_and_the_value_that_only_it_has():
    text = """
        method: bayes
        parameters:
          label: [a, b, c, d]
          dropout: {min: 0.0, max: 1.0, when: {label: c}}
          hidden: {min: 1, max: 5000}
        constraints: ["hidden > 1000"]
    """

    def outcome(point):
        return "completed", point["hidden"] / 10_000 + (abs(point["dropout"] - 0.7) if point["label"] == "c" else 0.6)

    points, _ = search(sweep_of(text), 40, outcome)
    assert min(point["hidden"] for point in points) > 1000
    assert min(outcome(point)[1] for point in points) < 0.13  # one random draw in 180 is


def test_bayes_spreads_the_workers_that_ask_at_once():
    sweep = sweep_of("method: bayes\nparameters: {dropout: {min: 0.0, max: 1.0}}")
    _, sampler = search(sweep, 5, lambda point: ("completed", abs(point["dropout"] - 0.3)))
    asked = []
    for number in range(4):
        sampler.began(Trial(f"running{number}", {}, {}, [], sweep.file.metric), spec := sampler.propose())
        asked.append(spec.point["dropout"])
    assert max(asked) - min(asked) > 0.03
