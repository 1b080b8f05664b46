"""`around`: a search with no ranges."""

import math
from pathlib import Path

import pytest

from sweeps import run_sweep
from tests.helpers import refusal, write

pytestmark = pytest.mark.usefixtures("without_ray")


def search(loss, parameters, output="out", **keys):
    write(f"{output}.py", f"from math import log10\ndef train({', '.join(parameters)}): return {{'val_loss': {loss}}}")
    return run_sweep({"task": f"{output}.py", "parameters": parameters} | keys, output=output)


def in_order(results, name):
    return results.trials.sort_values("trial_id")[name].tolist()


def test_it_begins_at_the_centre_leaves_the_spread_and_keeps_an_inert_parameter_near():
    space = {"a": {"around": "3e-4"}, "b": {"around": 64}, "c": {"around": 0.5}}
    results = search("(log10(a) - log10(0.03)) ** 2 + log10(b / 64) ** 2", space, run_cap=25)
    assert [in_order(results, name)[0] for name in space] == [3e-4, 64, 0.5]
    best = results.best_params
    assert 0.02 < best["a"] < 0.045 and 0.05 <= best["c"] <= 5 and isinstance(best["b"], int)


@pytest.mark.parametrize("method", ["random", "sobol", "tpe", "optuna"])
def test_other_methods_stay_within_the_spread_and_the_limits(method):
    space = {
        "a": {"around": 1.0, "spread": 3},
        "b": {"around": 0, "scale": "linear", "spread": 12, "min": -4, "q": 4},
        "c": {"around": 0.9, "scale": "logit", "spread": math.log(9)},
    }
    trials = search("-a - b - c", space, method=method, run_cap=12).trials
    assert (
        trials.a.between(1 / 3, 3).all() and set(trials.b) <= {-4, 0, 4, 8, 12} and trials.c.between(0.5, 81 / 82).all()
    )
    assert trials.a.nunique() > 6


def test_a_direction_that_fails_is_left_after_two_trials():
    results = search("-log10(a) + log10(b) ** 2 if a < 50 else 1 / 0", {"a": {"around": 1.0}, "b": {"around": 1.0}})
    assert 1 <= (results.trials.status == "failed").sum() <= 2 and results.best_params["a"] > 10


@pytest.mark.parametrize(
    ("limit", "said"), [({}, "larger may be better still"), ({"max": 500}, "is at its `max`, 500")]
)
def test_a_parameter_that_never_stops_improving_is_named(limit, said):
    search("-log10(width)", {"width": {"around": 32} | limit}, run_cap=10)
    assert said in Path("out/next.yaml").read_text()
    assert len(run_sweep("out/next.yaml").trials) > 10


def test_a_resumed_sweep_decides_as_an_unbroken_one_beside_lists_conditions_and_constraints():
    space = {"a": {"around": 1.0}, "kind": [1, 2], "b": {"around": 8, "q": 4, "when": {"kind": 2}}}
    write("task.py", "def train(a, kind, b=4): return {'val_loss': (a - 20) ** 2 + kind / b}")
    sweep = {"task": "task.py", "parameters": space, "constraints": "a < 30", "run_cap": 12}
    run_sweep(sweep | {"run_cap": 6}, output="broken")
    broken, whole = (run_sweep(sweep, output=name) for name in ("broken", "whole"))
    assert in_order(broken, "a") == in_order(whole, "a") and whole.trials.a.max() < 30
    assert not (whole.trials.b.dropna() % 4).any()


def test_a_warm_start_moves_the_centres_and_takes_a_setting_to_the_edge(capsys):
    search("abs(a - 1000) + abs(b - 7)", {"a": [1.0, 1000.0], "b": [7.0]}, "small")
    space = {"a": {"around": 1.0, "spread": 2}, "b": {"min": 0.0, "max": 2.0}}
    results = search("a + b", space, warm_start="small", method="sobol", run_cap=6)
    assert (in_order(results, "a")[0], in_order(results, "b")[0]) == (1000, 2)
    assert results.trials.a.between(500, 2000).all()
    assert "had b 7.0, which this sweep does not allow. It is tried at 2.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{around: 0}", "use `scale: linear` with a `spread`"),
        ("{around: 0, scale: log}", "needs a value above 0"),
        ("{around: 1.5, scale: logit}", "between 0 and 1"),
        ("{around: 0.1, max: 0.01}", "outside its limits"),
        ("{around: 0.1, spread: 0.5}", "a factor"),
        ("{around: 0.1, scale: logarithmic}", "is not a scale"),
        ("{around: 0.1, q: 0.3}", "no multiple of q"),
        ("{around: 0.1, values: [1]}", "does not take `values`"),
        ("{around: 0.1}\nmethod: grid", "a grid cannot follow `around`"),
    ],
)
def test_refusals(text, said):
    assert said in (message := refusal(f"parameters:\n  lr: {text}")) and "sweep.yaml:2" in message
