"""`metrics`: the front, the search for it, and what keeps its weights."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.objectives import hypervolume
from sweeps import SweepError, run_sweep
from sweeps.scheduling.samplers.hypervolume import HypervolumeGain
from sweeps.scheduling.stopping import EarlyStopper
from tests.helpers import BLOBS, refusal, run, started_in_last_launch, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
BOTH = [{"name": "val_accuracy", "goal": "maximize"}, {"name": "val_size", "goal": "minimize"}]
TRADE = """
    def train(report, size, waste=0, fold=0, epochs=9):
        for epoch in range(1, epochs + 1):
            accuracy = (1 - 1 / size - waste) * epoch / epochs if waste < 5 else float("nan")
            report({"val_accuracy": accuracy, "val_size": size + fold, "val_latency": size})
"""


def trade(**keys):
    return run_sweep({"task": write("task.py", TRADE), "metrics": BOTH} | keys)


def unbeaten(trials):
    rows = trials[trials.status == "completed"]
    better = lambda row: (rows.val_accuracy >= row.val_accuracy) & (rows.val_size <= row.val_size)  # noqa: E731
    differs = lambda row: (rows.val_accuracy != row.val_accuracy) | (rows.val_size != row.val_size)  # noqa: E731
    return [row.trial_id for row in rows.itertuples() if not (better(row) & differs(row)).any()]


@pytest.mark.parametrize("objectives", [2, 3, 4])
def test_the_expected_gain_is_the_mean_of_sampled_gains(objectives):
    generator = np.random.default_rng(objectives)
    seen, mean, deviation = (
        generator.random((6, objectives)),
        np.full((1, objectives), 0.5),
        np.full((1, objectives), 0.2),
    )
    reference = list(seen.max(0) + 0.1)
    before = hypervolume(seen, reference)
    gains = [hypervolume(np.vstack([seen, generator.normal(mean, deviation)]), reference) - before for _ in range(600)]
    expected = np.exp(HypervolumeGain(seen, seen)(mean, deviation)[0])
    assert expected == pytest.approx(np.mean(gains), abs=3 * np.std(gains) / len(gains) ** 0.5)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_at_a_rung_none_is_ahead_of_the_front_and_all_else_is_behind_it(entries):
    stopper, latest = EarlyStopper(several_objectives=True), {}
    for name, *costs in entries:
        stopper.goes_on(str(name), 0, (False, *costs), False, 3)
        latest[str(name)] = costs
    for name, own in latest.items():
        is_beaten = any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in latest.values())
        assert (stopper.standing(name, 0)[0] > 0) == is_beaten


@pytest.mark.parametrize("method", ["grid", "bayes", "tpe", "optuna"])
@pytest.mark.parametrize("pause", [False, True])
@pytest.mark.slow
def test_early_stopping_keeps_the_whole_front(method, pause):
    space = {"size": [2, 4, 8, 16], "waste": [0, 0.1, 0.3, 0.4, 9]}
    results = trade(parameters=space, method=method, early_terminate={"pause": pause})
    assert results.pareto[["size", "waste"]].to_numpy().tolist() == [[16, 0], [8, 0], [4, 0], [2, 0]]
    assert results.trials.trial_id[results.trials.pareto].tolist() == unbeaten(results.trials)
    assert {"stopped", "diverged"} < set(results.trials.status)


def test_bayes_finds_more_of_the_front_than_sobol():
    space = {"size": {"min": 1.0, "max": 20.0}, "waste": {"min": 0.0, "max": 1.0}, "epochs": 1}
    volumes = [
        hypervolume(
            trade(parameters=space, method=name, name=name).pareto[["val_accuracy", "val_size"]].to_numpy() * [-1, 1],
            [0, 20],
        )
        for name in ("sobol", "bayes")
    ]
    best = 19 - np.log(20)
    assert best - volumes[1] < (best - volumes[0]) / 2


def test_with_require_folds_a_baseline_and_confirm():
    keys = {"require": "val_latency <= 8", "average_over": {"fold": [0, 2]}, "baseline": {"size": 3}, "confirm": True}
    results = trade(parameters={"size": [2, 4, 8, 16], "waste": [0, 0.1]}, **keys)
    assert results.pareto.val_size.tolist() == [9, 5, 4, 3]
    assert results.best_params == {"size": 8, "waste": 0} and len(results.confirmation) == 4


def test_a_tie_in_the_first_objective_goes_to_the_trial_on_the_front():
    write("task.py", "def train(x): return {'val_accuracy': min(x, 2), 'val_size': abs(x - 4)}")
    results = run_sweep({"task": "task.py", "metrics": BOTH, "parameters": {"x": [1, 2, 3, 4, 5]}})
    assert results.best.x == 4 and results.pareto.x.tolist() == [4]


def test_the_front_keeps_its_weights_and_an_objective_that_was_logged_retrains_nothing():
    write(
        "task.py",
        Path(BLOBS).read_text() + "\ndef evaluate(model, loader):\n    return {'size': model[0].out_features}",
    )
    sweep = {
        "task": "task.py",
        "parameters": {"hidden": [1, 2, 3, 16], "lr": [1e-4, 0.1]},
        "checkpoints": {"keep_top": 1},
    }
    sweep["training"] = {"epochs": 4}
    run_sweep(sweep | {"metric": BOTH[0]})
    added = run_sweep(sweep | {"metrics": BOTH})
    assert not started_in_last_launch(OUT) and len(added.pareto) > 2
    with pytest.raises(SweepError, match="metrics: the task gives no metric `val_sise`. Did you mean `val_size`"):
        run_sweep(sweep | {"metrics": [BOTH[0], {"name": "val_sise", "goal": "min"}]})
    fresh = run_sweep(sweep | {"metrics": BOTH}, fresh=True)
    assert fresh.pareto.trial_id.tolist() == added.pareto.trial_id.tolist() == unbeaten(fresh.trials)
    assert [fresh.load_model(name)[0].out_features for name in fresh.pareto.trial_id] == fresh.pareto.hidden.tolist()
    assert len(list(OUT.glob("checkpoints/*/weights.pt"))) == len(fresh.pareto)
    assert len(run_sweep(OUT / "next.yaml").pareto) and len(run_sweep(OUT / "best.yaml").pareto) == 1


def test_a_script_may_give_its_size_once_and_the_summary_shows_each_step():
    script = "import sys\nsize = int(sys.argv[1][7:])\nprint(f'val_size={size}')\n"
    write("train.py", script + "for epoch in (1, 2):\n    print(f'val_accuracy={epoch / 2 - 1 / size}')")
    said = run(write("sweep.yaml", {"program": "train.py", "metrics": BOTH, "parameters": {"size": [2, 4]}})).stdout
    assert "The Pareto front holds 2 trials" in said
    assert ["0.5", "(-0.25)", "2", "(-2)", "size=2"] in [line.split()[1:] for line in said.splitlines()]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("metrics: [val_loss]", ":1: metrics: needs two to four objectives, not 1"),
        ("metrics: [val_loss, val_loss]", "val_loss is listed twice"),
        ("metrics:\n- val_loss\n- val_size", ":3: metrics: is a higher val_size better"),
        ("metrics:\n- val_size\n- val_loss", ":2: metrics: is a higher val_size better"),
        ("metrics: [val_loss, {name: a_loss, window: 3}]", "Delete `window` from a_loss"),
        ("metrics: [val_loss, {name: a_loss, gaol: min}]", "Did you mean `goal`"),
        ("metric: val_loss\nmetrics: [val_loss, a_loss]", ":1: metric: `metrics` stands in its place"),
    ],
)
def test_refusals(text, said):
    assert said in refusal(text)
