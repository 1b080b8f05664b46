"""Pausing, promotion and the budgets."""

import contextlib
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import search
from benchmarks.inline import InlineBackend
from benchmarks.surrogates import Surrogate
from benchmarks.tables import read_table
from sweeps import load_results, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import Interrupted
from sweeps.launch import Options, launch_on
from sweeps.messages import Report
from sweeps.record.checkpoints import PROGRESS, WEIGHTS, Checkpoint
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.trial import Epoch, Trial
from sweeps.scheduling.samplers import make_sampler
from sweeps.scheduling.scheduler import Scheduler
from sweeps.spec.checking import read_draft
from tests.helpers import BLOBS, BOWL, events, read_sweep, started_in_last_launch, sweep_of, write
from tests.trainables.support import curve, train
from trainables.task.loading import load_task

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
RATE = {"distribution": "log_uniform_values", "min": 1e-3, "max": 1}
TRAINING = {"epochs": 9, "batch_size": 33}
SWEEP = {"task": BLOBS, "parameters": {"lr": RATE, "warmup_epochs": [0, 2], "dropout": 0.2}, "training": TRAINING}
SWEEP |= {"early_terminate": True, "run_cap": 14}
DIVERGING = """
def build_model():
    model = nn.Linear(6, 3)
    model.register_buffer("updates", torch.zeros(()))
    return model

def compute_loss(model, batch, blows_up=False):
    model.updates += model.training
    return nn.functional.cross_entropy(model(batch[0]), batch[1]) + (float("nan") if blows_up and model.updates > 2 else 0)
"""


def steps(folder=OUT):
    return [(each["trial"], each["step"]) for each in events(folder, "epoch")]


def resumed():
    return [name for name, count in Counter(each["trial"] for each in events(OUT, "start")).items() if count > 1]


@pytest.mark.parametrize("keep", [20, 0])
@pytest.mark.parametrize("method", ["bayes", "tpe", "sobol"])
@pytest.mark.slow
def test_a_paused_trial_ends_with_the_bits_of_one_that_ran_straight_through(method, keep):
    results = run_sweep(SWEEP | {"method": method, "checkpoints": {"keep_paused": keep}})
    assert resumed()
    assert set(results.trials.status) == {"completed", "stopped"}
    assert (len(steps()) == len(set(steps()))) == bool(keep)
    for trial in results.trials[results.trials.trial_id.isin(resumed())].to_dict("records"):
        straight = train(parameters={name: trial[name] for name in SWEEP["parameters"]}, **TRAINING)
        ours = results.epochs.val_loss[results.epochs.trial_id == trial["trial_id"]].tolist()
        assert ours == curve(straight)[: trial["epochs_run"]]
    assert not list(OUT.glob("checkpoints/*/progress.pt"))
    run_sweep(SWEEP | {"method": method, "checkpoints": {"keep_paused": keep}})
    assert started_in_last_launch(OUT) == []


@pytest.mark.parametrize(
    "more",
    [
        {"method": "bayes", "epoch_budget": 50, "run_cap": 99, "checkpoints": {"keep_paused": 2}},
        {"method": "bayes", "run_cap": 9, "baseline": {"lr": 0.01}, "average_over": {"seed": [0, 1]}},
        {"method": "tpe", "run_cap": 8},
        {"method": "bayes", "parameters": {"lr": RATE, "blows_up": [False, True]}, "task": "task.py"},
    ],
    ids=["budget", "averaged", "tpe", "diverging"],
)
@pytest.mark.slow
def test_a_sweep_that_is_interrupted_again_and_again_makes_the_same_decisions(more, monkeypatch):
    write("task.py", Path(BLOBS).read_text() + DIVERGING)
    unbroken = run_sweep(SWEEP | more, output="unbroken")
    monkeypatch.setattr("sweeps.launch._write_reports", lambda recorder: None)
    monkeypatch.setattr(Display, "on_report", lambda *_: len(steps()) % 2 or signal.raise_signal(signal.SIGINT))
    while len(steps()) < len(steps("unbroken")) - 2:
        with pytest.raises(Interrupted):
            run_sweep(SWEEP | more)
    monkeypatch.setattr(Display, "on_report", lambda *_: None)
    with contextlib.suppress(AttributeError):  # there are no reports to return
        run_sweep(SWEEP | more)
    assert events(OUT, "close")[-1]["outcome"] == "finished"
    assert steps() == steps("unbroken")
    assert load_results(OUT).epochs.equals(unbroken.epochs)


def test_paused_checkpoints_keep_to_their_bound(monkeypatch):
    held = []

    def count(*_):
        held.append(len({each.parent.name.partition(".")[0] for each in OUT.glob("checkpoints/*/progress.pt")}))

    monkeypatch.setattr(CheckpointKeeper, "delete", lambda self, names: [self._folder.delete(name) for name in names])
    monkeypatch.setattr(Display, "on_trial_end", count)
    run_sweep(SWEEP | {"checkpoints": {"keep_paused": 3}})
    assert max(held) == 3


def test_raising_run_cap_resumes_a_trial_that_had_ended_as_stopped():
    first = run_sweep(SWEEP | {"run_cap": 5}).trials
    run_sweep(SWEEP | {"run_cap": 25})
    assert set(first.trial_id[first.status == "stopped"]) & set(started_in_last_launch(OUT))


def test_without_pausing_a_stop_is_final():
    run_sweep(SWEEP | {"method": "bayes", "early_terminate": {"pause": False}})
    assert not resumed()
    own = [read_sweep({"task": BOWL, "early_terminate": given}).pauses for given in (True, {"pause": True})]
    assert own == [False, True]  # a loop that cannot resume pauses only when it is asked to


@pytest.mark.parametrize("budget", [4, 30])
@pytest.mark.parametrize(
    "task", [SWEEP, {"task": BOWL, "parameters": {"x": {"min": 1.0, "max": 9.0}}}], ids=["ours", "own"]
)
def test_the_epoch_budget_is_kept_and_can_be_raised(task, budget, capsys):
    sweep = task | {"method": "bayes", "run_cap": 99, "epoch_budget": budget}
    run_sweep(sweep), run_sweep(sweep)
    assert budget - 6 < len(steps()) <= budget
    assert started_in_last_launch(OUT) == []
    assert "Raise epoch_budget" in capsys.readouterr().err
    assert run_sweep(OUT / "next.yaml").best.status == ("completed" if budget > 4 else "stopped")
    assert budget < len(steps()) <= 2 * budget
    shutil.rmtree(OUT)
    run_sweep(sweep | {"run_cap": 2, "epoch_budget": 100})
    assert "run_cap (2) ended the search before epoch_budget did" in capsys.readouterr().err


@pytest.mark.parametrize("slots", [1, 4])
def test_on_a_surrogate_the_model_beats_random_halving(slots):
    settings = pd.DataFrame(np.random.default_rng(0).random((200, 4)), columns=list("abcd"))
    distance = ((settings - [0.2, 0.8, 0.7, 0.3]) ** 2).sum(axis=1)
    settings.assign(**{f"e{epoch}": distance + 1 / epoch for epoch in range(1, 10)}).to_csv("bowl.csv", index=False)
    task = Surrogate(read_table(Path("bowl.csv")), "gp")
    ours = [search.ours(task, seed, [15], slots) for seed in range(3)]
    assert np.mean(ours) < 0.5 * np.mean([search.peer(search.tune_asha, task, seed, [15]) for seed in range(30)])


def on_slots(slots, sweep, seconds=0.0):
    """Trials whose loss is their rate, until `patience` ends them after five epochs."""

    def run(job, point, send):
        training, first = job.settings["training"], int(job.checkpoint.name.partition(".")[2]) if job.checkpoint else 0
        length = job.last_step or (5 if training["patience"] else training["epochs"])
        for step in range(first + 1, length + 1):
            time.sleep(seconds)
            name = f"{job.trial_id}.{step}"
            saved = {"checkpoint": Checkpoint(name, {WEIGHTS: "", PROGRESS: ""})}
            if not send(Report(step, {"val_loss": point["lr"]}, seconds=slots * seconds, last=step == length, **saved)):
                return

    backend = InlineBackend(lambda: load_task(BLOBS, Path.cwd()).signatures, run, slots)
    draft = read_draft({"task": BLOBS, "parameters": {"lr": RATE}, "run_cap": 99} | sweep)
    return launch_on(
        lambda *_: backend, draft, Options(), time.time(), lambda recorder: list(recorder.record.members.values())
    )


@pytest.mark.parametrize("slots", [1, 6])
@pytest.mark.parametrize(
    ("sweep", "least"),
    [
        ({"training": {"epochs": 10}, "average_over": {"seed": [0, 1, 2, 3, 4]}}, 100),
        ({"training": {"epochs": 200, "patience": 2}}, 95),
        ({"parameters": {"lr": RATE, "epochs": [2, 30]}}, 70),
    ],
    ids=["averaged", "patience", "lengths"],
)
def test_the_epoch_budget_goes_to_trials_that_can_finish(slots, sweep, least):
    trials = on_slots(slots, sweep | {"epoch_budget": 100})
    assert least <= len(steps()) <= 100
    assert {each.status for each in trials} == {"completed"}


@pytest.mark.parametrize("improving", [0, 1])
def test_of_two_paused_trials_with_one_score_the_model_prefers_that_which_is_still_improving(improving):
    sweep = sweep_of(
        "method: bayes\nearly_terminate: true\ntraining: {epochs: 27}\nparameters: {label: [a, b]}", "epoch_budget=99"
    )
    scheduler, trials = Scheduler(sweep, make_sampler(sweep), [], {}, []), []
    for number in range(2):
        spec = scheduler.suggest().spec
        trials.append(trial := Trial(f"t{number}", spec.point, {}, [], sweep.file.metric))
        scheduler.on_start(trial, spec)
    for number, trial in enumerate(trials):
        for step in (1, 2):
            trial.add_epoch(Epoch(step, None, {"val_loss": 2.0 if number == improving else 1.0}, 0, None))
        scheduler.on_report(trial, Report(3, {"val_loss": 1.0}), epochs_left=10)
    assert scheduler.least_promising({"t0", "t1"}, 1) == [trials[1 - improving]]


def test_a_time_budget_too_short_for_any_trial_is_still_spent():
    trials = on_slots(4, {"training": {"epochs": 9000}, "early_terminate": {"min_iter": 2}, "time_budget": 1}, 0.002)
    assert "time_budget" in {each.ending["reason"] for each in trials}


def test_a_trial_that_must_start_over_is_costed_in_full():
    run_sweep(SWEEP | {"method": "bayes", "run_cap": 8})
    run_sweep(SWEEP | {"method": "bayes", "run_cap": 8, "epoch_budget": len(steps()) + 8})
    assert started_in_last_launch(OUT) == []
