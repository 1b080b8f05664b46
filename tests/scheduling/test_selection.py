"""Stopping early, and telling luck from merit."""

import pandas as pd
import pytest
from scipy import stats

from sweeps import run_sweep
from sweeps.scheduling.stopping import EarlyStopper
from tests.helpers import BLOBS, BOWL, events, sweep_of

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.mark.parametrize(
    ("written", "epochs", "rungs"),
    [
        ("true", 9, {1: 2, 3: 3}),
        ("true", 27, {3: 2, 9: 3}),
        ("true", 4, {1: 3}),
        ("{min_iter: 2, eta: 2}", 20, {2: 2, 4: 2, 8: 2, 16: 2}),
        ("{max_iter: 27, s: 2}", 30, {3: 3, 9: 3}),
    ],
)
def test_where_the_checks_fall(written, epochs, rungs):
    sweep = sweep_of(f"early_terminate: {written}\ntraining: {{epochs: {epochs}}}")
    assert sweep.rungs(sweep.survey.specs[0]) == rungs


def test_a_trial_in_warmup_is_judged_only_against_its_like():
    stopper = EarlyStopper()
    assert [
        stopper.goes_on(name, 1, (False, loss), False, 3) for name, loss in (("a", 1.0), ("b", 2.0), ("c", 0.5))
    ] == [
        True,
        False,
        True,
    ]
    assert stopper.goes_on("d", 1, (False, 9.0), warming=True, eta=3)
    assert not stopper.goes_on("e", 1, (False, 9.5), warming=True, eta=3)


def test_a_loop_of_the_tasks_own_is_stopped_and_a_slow_starter_survives():
    parameters = {"x": [1, 3, 10, 30], "warmup_epochs": [0, 3]}
    trials = run_sweep({"task": BOWL, "parameters": parameters, "early_terminate": True}).trials
    assert set(trials.loc[trials.x == 1, "status"]) == {"completed"}
    assert set(trials.loc[trials.status == "stopped", "epochs_run"]) <= {1, 2}  # a ninth and a third of 6
    assert (trials.status == "stopped").sum() >= 2


def test_a_nan_trial_ends_at_once_and_never_wins():
    parameters = {"fault": ["none", "nan"], "fault_step": 12, "offset": [0, -100], "batch_size": 8}
    trials = run_sweep(
        {"task": BLOBS, "parameters": parameters, "constraints": ["(fault == 'nan') == (offset < 0)"]}
    ).trials
    assert trials[["status", "epochs_run"]].to_numpy().tolist() == [["completed", 10], ["diverged", 1]]
    assert pd.isna(trials.score[1])
    assert "update 12" in trials.error[1]


def test_a_setting_lucky_on_one_seed_loses_after_confirm():
    sweep = {"task": BOWL, "parameters": {"x": [1, 10, 100, 1000], "lucky": 10, "noise": 0.01}}
    assert run_sweep(sweep).best.x == 10
    results = run_sweep(sweep | {"confirm": {"top": 3, "seeds": 4}})
    assert (results.best.x, len(results.trials)) == (1, 4)

    table = pd.read_csv("results/sweep/confirmation.csv")
    assert table.tied_with_winner.tolist() == [True, False, False]
    reruns = [each for each in events("results/sweep", "trial") if each["confirms"]]
    assert len({each["settings"]["seed"] for each in reruns} - {0}) == 4
    ours = [each["trial"] for each in reruns if each["confirms"] == results.best.trial_id]
    scores = [
        min(each["metrics"]["val_loss"] for each in events("results/sweep", "epoch") if each["trial"] == name)
        for name in ours
    ]
    assert (table.low[0], table.high[0]) == pytest.approx(tuple(stats.ttest_1samp(scores, 0).confidence_interval()))


def test_reruns_are_never_stopped_early():
    run_sweep(
        {"task": BOWL, "parameters": {"x": [1, 2, 3, 4, 5, 6], "noise": 1}, "early_terminate": True, "confirm": True}
    )
    ends = [each for each in events("results/sweep") if "end" in each and "seed" in each["trial"]]
    assert {each["end"]["status"] for each in ends} == {"completed"}


def test_the_time_budget_ends_the_search_and_a_resume_remembers_it(capsys):
    sweep = {
        "task": BOWL,
        "parameters": {"x": {"min": 1.0, "max": 9.0}, "pause": 0.05},
        "run_cap": 500,
        "time_budget": "1s",
    }
    first = run_sweep(sweep)
    assert len(first.epochs) <= 21
    assert "time budget is spent" in capsys.readouterr().err
    assert run_sweep(sweep).epochs.equals(first.epochs)
    assert len(run_sweep(sweep | {"time_budget": 3}).epochs) > len(first.epochs)


def test_a_small_space_ends_early_and_says_so(capsys):
    assert len(run_sweep({"task": BOWL, "method": "bayes", "parameters": {"x": [1, 2, 3]}}).trials) == 3
    assert "holds only 3 trials" in capsys.readouterr().err


def test_a_stopped_trial_wins_only_if_none_completed():
    from sweeps.record.trial import Epoch, Trial
    from sweeps.scheduling.standings import rank_key
    from sweeps.spec.metric import Metric

    trials = [Trial(status, {}, {}, [], Metric(), status=status) for status in ("diverged", "stopped", "completed")]
    for score, trial in enumerate(trials):
        trial.add_epoch(Epoch(1, None, {"val_loss": score}, 0, None))
    assert [trial.id for trial in sorted(trials, key=rank_key)] == ["completed", "stopped", "diverged"]
