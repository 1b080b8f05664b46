"""Importance finds what was planted, and does not guess. benchmarks.importance counts how often."""

import dataclasses
from pathlib import Path

import pytest

from benchmarks.importance import PLANTED, SEARCHES, measure, sweep_of, tells_apart
from sweeps import run_sweep
from sweeps.collectors.results import read_record
from sweeps.record.storage import Folder
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.importance import CannotTell, effects


@pytest.mark.parametrize(("name", "search"), list(zip(PLANTED, [*SEARCHES, *SEARCHES], strict=False)))
def test_the_planted_parameter_comes_first_with_a_range_that_holds_its_optimum(name, search):
    found = measure(name, search, 40, seed=99)
    assert found.pop("width") <= 0.7 and all(found.values())


def test_a_rate_that_depends_on_the_solver_has_a_range_for_each():
    assert tells_apart("sobol", 40, seed=99)


@pytest.mark.parametrize(
    ("change", "keys", "said"),
    [
        ({}, {"run_cap": 6}, "takes 10 trials"),
        ({"loss": lambda point: 0}, {}, "better than chance"),
        ({"loss": lambda point: 0, "noise": 0}, {}, "better than chance"),
        ({"loss": lambda point: 0}, SEARCHES["bayes, stopping"], "better than chance"),
        (
            {},
            {
                "run_cap": 12,
                "enqueue": [{"rate": 0.01, "drop": at / 100, "size": 16, "inert": 0.5} for at in range(12)],
            },
            "too alike",
        ),
    ],
)
def test_it_says_when_it_cannot_tell(change, keys, said):
    planted = dataclasses.replace(PLANTED["bowl"], **change)
    with pytest.raises(CannotTell, match=said):
        effects(sweep_of(planted, {"run_cap": 30, "seed": 0} | keys, str(Path("out").absolute())))


@pytest.mark.parametrize("keys", [{"require": "size <= 8"}, {}], ids=["breaks_a_limit", "fails"])
def test_good_values_stay_where_trials_can_be_used(keys, without_ray):
    def train(width, most):
        assert width <= most
        return {"val_loss": 1 / width, "size": width}

    parameters = {"width": {"min": 1.0, "max": 12.0}, "most": 99 if keys else 8}
    run_sweep({"task": train, "method": "sobol", "run_cap": 24, "parameters": parameters} | keys)
    (effect,) = effects(Evidence(read_record(folder := Folder("results/sweep")), folder))
    assert 7 < effect.good[1] <= 8
