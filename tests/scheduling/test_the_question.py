"""`baseline`, `average_over` and `require`."""

import re
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from sweeps import SweepError, load_results, run_sweep
from sweeps.errors import InputError
from tests.helpers import BLOBS, BOWL, events, refusal, report, started_in_last_launch, write
from tests.trainables.support import curve, train

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
RATE = {"distribution": "log_uniform_values", "min": 1e-2, "max": 1e-1}
FOLDS = """
def train(report, seed, x=1.0, fold=0, breaks=None):
    if [x, fold] == breaks:
        raise ValueError("planted")
    for epoch in range(4):
        report({"val_loss": (x - fold) ** 2 + 1 / (1 + epoch) + seed % 7 / 100, "cost": 10 - x})
"""


def scores_of(prefix):
    found = {}
    for each in events(OUT, "epoch"):
        if each["trial"].startswith(prefix):
            found[each["trial"]] = min(found.get(each["trial"], 1e9), each["metrics"]["val_loss"])
    return [found[name] for name in sorted(found)]


@pytest.mark.parametrize("method", ["bayes", "tpe", "sobol"])
@pytest.mark.slow
def test_the_baseline_runs_first_to_its_end_and_the_gain_has_its_interval(method):
    sweep = {"task": BLOBS, "method": method, "run_cap": 12, "early_terminate": True, "confirm": {"top": 2, "seeds": 3}}
    sweep |= {"parameters": {"lr": RATE, "hidden": [16, 32], "test": True}, "training": {"epochs": 4}}
    results = run_sweep(sweep | {"baseline": {"learning_rate": "1e-4", "weight_decay": 0.5}})
    (row,) = results.trials[results.trials.baseline].to_dict("records")
    assert (row["trial_id"], row["status"], row["lr"], row["hidden"], row["test"]) == (
        "t0001",
        "completed",
        1e-4,
        8,
        True,
    )
    assert row["score"] == min(
        curve(train(epochs=4, batch_size=32, parameters={"lr": 1e-4, "weight_decay": 0.5, "test": True}))
    )
    assert (len(results.trials), len(results.confirmation)) == (13, 3)
    gains = stats.ttest_rel(scores_of("t0001-"), scores_of(f"{results.best.trial_id}-")).confidence_interval()
    said = re.search(r"is (\S+) better than your baseline \(95% interval (\S+) to (\S+)\)", report(OUT).stdout)
    assert list(map(float, said.groups())) == pytest.approx([sum(gains) / 2, *gains], rel=1e-3)
    assert "baseline:" not in (OUT / "best.yaml").read_text()
    assert run_sweep(OUT / "next.yaml").trials.baseline.sum() == 1
    assert "t0001" not in started_in_last_launch(OUT)


def test_a_baseline_that_wins_from_outside_the_ranges():
    sweep = {"task": BOWL, "parameters": {"x": {"min": 5.0, "max": 9.0}, "y": [1, 2]}, "run_cap": 14}
    results = run_sweep(sweep | {"baseline": {"x": 1, "turn": 2}})
    assert results.best_params == {"x": 1, "y": 0, "turn": 2}
    told = report(OUT).stdout
    assert "That is your baseline" in told
    assert "its x, 1, lies outside the range" in told
    assert run_sweep(OUT / "best.yaml").best.score == results.best.score
    assert run_sweep(OUT / "next.yaml").trials.x.between(1.01, 5).any()


def test_a_stopped_trial_that_becomes_the_baseline_goes_on_and_is_not_doubled():
    sweep = {
        "task": BLOBS,
        "parameters": {"offset": [0, 1, 2, 3, 4]},
        "training": {"epochs": 3},
        "early_terminate": True,
    }
    worst = run_sweep(sweep).trials.iloc[-1]
    assert worst.status == "stopped"
    trials = run_sweep(sweep | {"baseline": {"offset": worst.offset}}).trials
    assert trials[trials.baseline][["trial_id", "status"]].to_numpy().tolist() == [[worst.trial_id, "completed"]]
    assert len(trials) == 5
    assert "luckiest" in report(OUT).stdout


def test_a_baseline_that_fails_is_named(capsys):
    run_sweep(
        {"task": BLOBS, "parameters": {"lr": [0.1, 0.2]}, "baseline": {"fault": "raise"}, "training": {"epochs": 1}}
    )
    assert "[1/3] t0001 (the baseline) failed: ValueError: planted" in capsys.readouterr().err
    assert "ended as failed, so there is no gain" in report(OUT).stdout


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("baseline: {hiden: 3}", ":1: baseline.hiden.*Did you mean `hidden`"),
        ("baseline: {lr: -1}", ":1: baseline.lr"),
        ("baseline: {lr: [1, 2]}\nparameters: {lr: [1, 2]}", "one value"),
        ("baseline: {warmup_epochs: 50}", "baseline: the task cannot take.*longer than epochs"),
        ("baseline: {seed: 1}\naverage_over: {seed: [1, 2]}", "set already"),
        ("average_over: {fold: [0, 1]}", "average_over.fold: no training setting and no function"),
        ("average_over: {seed: 3}", "needs a list"),
        ("average_over: {seed: [1, 1]}", "listed twice"),
        ("average_over: {warmup_epochs: [1, 50]}", "longer than epochs"),
        ("average_over: {seed: [1, 2]}\nparameters: {seed: [1, 2]}", "one place"),
        ("require: [val_accuracy = 5]", ":1: require.*not a limit"),
        ("require: val_accuracy >= high", "not a limit"),
    ],
)
def test_bad_input(text, problem):
    assert re.search(problem, refusal(text))


def test_a_setting_is_scored_by_the_mean_of_its_runs():
    sweep = {
        "task": write("task.py", FOLDS),
        "parameters": {"x": [0, 1, 2]},
        "average_over": {"fold": [0, 1, 2], "seed": [0, 1]},
    }
    results = run_sweep(sweep)
    runs = pd.read_csv(OUT / "runs.csv").merge(results.trials[["trial_id", "x"]])
    assert (len(results.trials), len(runs), results.best.x) == (3, 18, 1)
    assert runs.score.tolist() == pytest.approx(((runs.x - runs.fold) ** 2 + 0.25 + runs.seed / 100).tolist())
    assert results.trials.score.tolist() == pytest.approx(
        runs.groupby("trial_id").score.mean()[results.trials.trial_id].tolist()
    )
    assert run_sweep(OUT / "best.yaml").best.score == results.best.score
    more = run_sweep(
        sweep | {"average_over": {"fold": [0, 1, 2, 5], "seed": [0, 1]}, "confirm": {"top": 2, "seeds": 2}}
    )
    assert len(started_in_last_launch(OUT)) == 3 * 2 + 2 * 2 * 4
    assert more.best.x == 2
    assert more.confirmation["mean"][0] == pytest.approx(14 / 4 + 0.25 + (1_000_001 % 7 + 1_000_002 % 7) / 200)
    assert "means of 8 runs, over fold and seed" in report(OUT).stdout


def test_a_run_that_fails_leaves_its_setting_without_a_score():
    parameters = {"x": [0, 1], "breaks": {"value": [1, 2]}}
    trials = run_sweep(
        {"task": write("task.py", FOLDS), "parameters": parameters, "average_over": {"fold": [1, 2]}}
    ).trials
    assert trials[["x", "status"]].to_numpy().tolist() == [[0, "completed"], [1, "failed"]]
    assert re.match(r"in t000\d-fold_2: ValueError", trials.error[1])


def test_the_built_in_loop_averaged_over_seeds():
    sweep = {"task": BLOBS, "parameters": {"lr": [0.01, 0.1], "test": True}, "training": {"epochs": 2, "batch_size": 8}}
    results = run_sweep(sweep | {"average_over": {"seed": [3, 4]}})
    alone = [min(curve(train(seed=seed, parameters=results.best_params))) for seed in (3, 4)]
    assert results.best.score == pytest.approx(sum(alone) / 2)
    assert (OUT / "best.pt").exists()
    assert results.best.test_loss > 0


@pytest.mark.parametrize("name", ["fold", "seed"])
def test_a_swept_fold_or_seed_is_pointed_to_average_over(name):
    run_sweep({"task": write("task.py", FOLDS), "parameters": {name: [0, 1, 2], "x": [-1, -2]}})
    told = report(OUT).stdout
    assert f"{name} is swept" in told
    assert f"The best {name}" not in told
    following = run_sweep(OUT / "next.yaml")
    assert (len(following.trials), len(following.runs)) == (2, 6)
    assert len(started_in_last_launch(OUT)) == 4


def test_a_trial_that_breaks_a_limit_keeps_its_row_and_ranks_below():
    sweep = {"task": write("task.py", FOLDS), "parameters": {"x": [0, 1, 2, 3]}, "require": ["cost <= 8"]}
    trials = run_sweep(sweep).trials
    assert trials[["x", "meets_require"]].to_numpy().tolist() == [[2, True], [3, True], [1, False], [0, False]]
    assert "2 trials scored better, but broke `" in report(OUT).stdout
    with pytest.raises(
        SweepError, match=r"No trial meets `require`. The nearest is t000\d \(x=3\), with cost 7 for `cost < 7`"
    ):
        run_sweep(sweep | {"require": "cost < 7"})
    assert started_in_last_launch(OUT) == []
    assert (load_results(OUT).best, (OUT / "best.yaml").exists()) == (None, False)


@pytest.mark.parametrize("method", ["bayes", "tpe"])
def test_the_search_steers_to_what_meets_the_limits(method):
    sweep = {"task": write("task.py", FOLDS), "parameters": {"x": {"min": 0.0, "max": 10.0}}, "require": ["cost <= 3"]}
    results = run_sweep(sweep | {"method": method, "run_cap": 30, "early_terminate": True})
    assert 7 <= results.best.x < 8
    assert results.trials.sort_values("trial_id").x[10:].between(6, 10).mean() > 0.6  # random draws give 0.4


@pytest.mark.parametrize("task", [BLOBS, BOWL], ids=["ours", "own"])
def test_a_limit_on_a_metric_that_never_appears_ends_the_sweep_at_once(task):
    with pytest.raises(InputError, match="require.* gives no metric `val_los`. Did you mean `val_loss`"):
        run_sweep({"task": task, "parameters": {"warmup_epochs": [0, 1, 2]}, "require": ["val_los < 1"]})
    assert len(events(OUT, "start")) == 1


def test_next_yaml_keeps_the_baseline_as_it_was():
    write("task.py", "def train(x=1.0, y=0.5):\n    return {'val_loss': x + 5 * (y == 0.5)}")
    sweeps = [
        {"task": "task.py", "parameters": {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, 0.2]}, "baseline": {"x": 3}},
        {"task": BLOBS, "parameters": {"lr": [0.001, 0.002]}, "training": {"epochs": 4}, "baseline": True},
    ]
    for sweep, advice in zip(sweeps, ("Fix it at", "Try 8 epochs"), strict=True):
        run_sweep(sweep, fresh=True)
        assert advice in (OUT / "next.yaml").read_text()
        trials = run_sweep(OUT / "next.yaml").trials
        assert trials.trial_id[trials.baseline].tolist() == ["t0001"]


def test_a_limits_metric_that_is_given_only_once():
    task = """
        def train(report, x):
            for loss in ([1, 0.5, 0.4], [1, 0.1, 0.2])[x]:
                report({"val_loss": loss} | ({"latency": 1.0} if loss == 1 else {}))
    """
    results = run_sweep({"task": write("task.py", task), "parameters": {"x": [0, 1]}, "require": "latency <= 5"})
    assert (results.best.x, results.trials.meets_require.all()) == (1, True)


def test_a_baseline_that_is_a_twin_takes_no_finalists_place():
    def train(seed, x=0.51):
        return {"val_loss": 0 if seed and x == 0.9 else {0.5: 1, 0.51: 2, 0.1: 3, 0.9: 4}[x]}

    keys = {"enqueue": [{"x": x} for x in (0.5, 0.1, 0.9)], "run_cap": 3, "baseline": True, "confirm": True}
    assert run_sweep({"task": train, "parameters": {"x": {"min": 0.0, "max": 1.0}}} | keys).best.x == 0.9


def test_a_fold_that_always_fails_ends_the_launch_and_is_tried_again(monkeypatch):
    task = write(
        "task.py",
        "import os\ndef train(x, fold):\n    assert not fold or os.getenv('MENDED')\n    return {'val_loss': x}",
    )
    sweep = {"task": str(task), "parameters": {"x": list(range(8))}, "average_over": {"fold": [0, 1]}}
    with pytest.raises(SweepError, match="Giving up"):
        run_sweep(sweep)
    monkeypatch.setenv("MENDED", "1")
    assert run_sweep(sweep).trials.status.tolist() == ["completed"] * 8
