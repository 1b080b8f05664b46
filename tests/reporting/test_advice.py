"""Each piece of advice where it must appear, and where it must not."""

import random
from pathlib import Path

import pytest

from sweeps import run_sweep
from sweeps.collectors.results import read_record
from sweeps.record.storage import Folder
from sweeps.reporting.advice import advise
from sweeps.reporting.evidence import Evidence
from tests.helpers import BLOBS, BOWL, report, started_in_last_launch, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
AROUND = {"x": [0.1, 1, 10]}
WIDE = {"x": [0.01, 0.1, 1, 10, 100]}


def rules(edit=lambda record: None):
    record = read_record(Folder(OUT))
    edit(record)
    return {each.rule: each.text for each in advise(Evidence(record, Folder("results/sweep")))}


@pytest.mark.parametrize(
    ("rule", "said", "parameters", "instead"),
    [
        ("edge", "x, 10, is at the upper edge", AROUND | {"centre": 500}, {"centre": 1}),
        (
            "edge",
            "lower edge",
            {"x": {"distribution": "log_uniform_values", "min": 0.1, "max": 10}, "centre": 0.001},
            {"centre": 1},
        ),
        ("divergence", "(x=10) diverged", WIDE | {"cliff": 10}, {"cliff": 100}),
        ("early_best", "Try training half as long", AROUND | {"turn": 1}, {"turn": 3}),
        ("late_best", "Try 12 epochs", AROUND | {"turn": 9, "epochs": 6}, {"turn": 3}),
        ("no_difference", "y makes no difference", WIDE | {"y": [0, 0.01, 0.02]}, {"y": [0, 1, 2]}),
        ("tied", "are tied on 3 seeds", {"x": [0.99, 1, 1.01], "noise": 0.1}, {"x": [0.001, 1, 1000]}),
    ],
)
@pytest.mark.slow
def test_a_rule_and_its_next_file(rule, said, parameters, instead):
    sweep = {"task": BOWL, "confirm": rule == "tied"}
    first = run_sweep(sweep | {"parameters": parameters})
    assert said in rules()[rule]
    assert said in (OUT / "report.html").read_text()
    following = run_sweep(OUT / "next.yaml")
    kept = set(following.trials.trial_id) & set(first.trials.trial_id)
    assert first.best.trial_id in kept
    assert not kept & set(started_in_last_launch(OUT))
    run_sweep(sweep | {"parameters": parameters | instead}, fresh=True)
    assert rule not in rules()


@pytest.mark.parametrize(
    ("clock", "said"), [("sync_secs", "for each other"), ("data_secs", "for data"), ("compute_secs", None)]
)
def test_waiting(clock, said):
    def spend_a_minute_on_two_workers(record):
        for trial in record.trials.values():
            workers = trial.attempts[0].workers
            setattr(workers[0], clock, 60)
            workers[1] = type(workers[0])(**vars(workers[0]) | {"rank": 1})

    run_sweep({"task": BLOBS, "training": {"epochs": 1}})
    found = rules(spend_a_minute_on_two_workers).get("waiting")
    assert said in found if said else found is None


@pytest.mark.parametrize(
    "rates", [[1e-4, 3e-4, 1e-3], {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-3}]
)
def test_with_the_optimum_outside_the_range_the_next_file_scores_better(rates):
    first = run_sweep({"task": BLOBS, "parameters": {"lr": rates}, "run_cap": 8, "training": {"epochs": 3}})
    following = run_sweep(OUT / "next.yaml")
    assert following.best.lr > 1e-3
    assert following.best.score < first.best.score


@pytest.mark.parametrize(("best", "said"), [(0.0087, None), (0.025, "Try up to 0.15.")])
def test_only_a_winner_at_the_very_edge_widens_a_range_and_not_far(best, said):
    space = {"x": {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.03}, "centre": 1}
    run_sweep({"task": BOWL, "parameters": space, "run_cap": 3, "enqueue": [{"x": x} for x in (2e-4, 1e-3, best)]})
    assert said in rules()["edge"] if said else "edge" not in rules()


def test_the_next_file_of_a_loop_of_its_own_has_the_advised_epochs_and_keeps_the_baseline():
    run_sweep({"task": BOWL, "parameters": AROUND | {"turn": 99, "epochs": 6}, "baseline": {"x": 0.1}})
    following = run_sweep(OUT / "next.yaml")
    assert following.best.epochs == 12 and following.trials.epochs[following.trials.baseline].tolist() == [6]


def test_a_parameter_that_starts_like_a_key_of_the_file():
    run_sweep(
        {
            "task": str(write("task.py", "def train(method): return {'val_loss': -method['alpha']}")),
            "parameters": {"method.alpha": [1, 2, 3]},
        }
    )
    assert run_sweep(OUT / "next.yaml").best["method.alpha"] > 3


def test_a_missing_first_value_is_not_the_best():
    def train(report, x):
        for loss in [float("nan"), *range(9, 0, -1)]:
            report({"val_loss": loss + x})

    run_sweep({"task": train, "parameters": {"x": [1, 2]}})
    assert set(rules()) == {"late_best"}


def test_a_tie_is_not_settled_for_a_baseline_that_breaks_a_limit():
    def train(seed, size):
        return {"val_loss": random.Random(f"{seed}{size}").random(), "size": size}

    keys = {"baseline": {"size": 9}, "require": "size <= 5", "confirm": True}
    run_sweep({"task": train, "parameters": {"size": [1, 2]}} | keys)
    assert "t0002" in rules()["tied"] and "t0001" not in rules()["tied"]


def test_a_baseline_that_wins_over_unfinished_trials_is_not_called_the_best():
    sweep = {"task": BOWL, "baseline": {"x": 100}, "epoch_budget": 11, "parameters": {"x": [1, 2, 3]}}
    assert run_sweep(sweep).best.baseline and not rules()
    said = report(OUT).stdout
    assert "no other setting did better" not in said and "A larger budget would let it finish" in said


def test_a_task_with_kwargs_gets_no_argument_from_next_yaml_or_a_refit():
    source = Path(BLOBS).read_text() + "\n_build = build_model\ndef build_model(**given): return _build(**given)"
    sweep = {"task": str(write("task.py", source)), "parameters": {"hidden": [4, 8]}, "training": {"epochs": 4}}
    assert run_sweep(sweep | {"refit": True}).refit.train_loss > 0 and "late_best" in rules()
    assert set(run_sweep(OUT / "next.yaml").trials.status) == {"completed"} and not started_in_last_launch(OUT)
