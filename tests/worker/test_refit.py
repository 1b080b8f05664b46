"""`refit`, against the same training done by hand."""

import os
import signal
from pathlib import Path

import pytest
import torch

from sweeps import SweepError, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import Interrupted
from tests.helpers import BLOBS, BOWL, events, refusal, report, run, started_in_last_launch, write
from trainables import TrainingConfig, train_task

OUT = Path("results/sweep")
SWEEP = {"task": BLOBS, "parameters": {"lr": [0.001, 0.1], "test": True}, "training": {"epochs": 4}, "refit": True}
JOINED = """
_load = load_data
def load_data(test):
    train, validation, test = _load(test=True)
    return TensorDataset(*map(torch.cat, zip(train.tensors, validation.tensors))), test
"""


def by_hand(epochs):
    """It scores the test set in the validation set's place."""
    task = write("joined/task.py", Path(BLOBS).read_text() + JOINED)
    return train_task(str(task), TrainingConfig(epochs=epochs, learning_rate=0.1), {"test": True}, device="cpu")


def saved_as(model):
    return all(torch.equal(value, model.state_dict()[name]) for name, value in torch.load(OUT / "refit.pt").items())


def test_it_trains_on_both_sets_and_is_tested():
    said = run(write("sweep.yaml", SWEEP | {"refit": {"training": {"epochs": 6}}})).stdout
    expected = by_hand(6)
    assert saved_as(expected.model) and "best.pt, refit.pt" in said
    assert (
        f"refitted with the validation set, up to epoch 6, and then scored test_loss {expected.history[-1]['val_loss']:.4g}"
        in said
    )


def test_it_goes_on_after_an_interruption_and_follows_the_file(without_ray, monkeypatch):
    def interrupt(_, work, report):
        if work.purpose == "refit" and report.step == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Display, "on_report", interrupt)
        run_sweep(SWEEP)
    results = run_sweep(SWEEP)
    assert results.best.best_epoch == 4 and len(events(OUT, "epoch")) == 12 and len(results.trials) == 2
    assert saved_as(by_hand(4).model) and saved_as(results.load_model("refit"))
    assert results.refit.test_loss != results.best.test_loss
    assert run_sweep(SWEEP | {"refit": False}).refit is None and not (OUT / "refit.pt").exists()
    run_sweep(SWEEP)
    assert saved_as(by_hand(4).model) and not started_in_last_launch(OUT)


def test_it_ends_at_the_winners_best_epoch_and_a_held_out_split_is_given_back(without_ray):
    write("task.py", Path(BLOBS).read_text() + "\n_load = load_data\ndef load_data(): return _load(size=50)[0]")
    sweep = {"task": "task.py", "metric": {"name": "val_loss", "goal": "max"}, "training": {"epochs": 5, "patience": 2}}
    assert run_sweep(sweep | {"refit": True, "average_over": {"seed": [1, 2]}, "confirm": True}).best.best_epoch == 1
    assert [event["workers"][0]["samples"] for event in events(OUT, "epoch") if "refit" in event["trial"]] == [50]


def test_without_the_validation_set_its_own_best_epoch_counts_and_its_settings_replace_swept_ones(without_ray):
    results = run_sweep(
        SWEEP | {"refit": {"with_validation": False, "training": {"learning_rate": 0.05, "optimizer": "sgd"}}}
    )
    expected = train_task(BLOBS, TrainingConfig(epochs=4, learning_rate=0.05, optimizer="sgd"), device="cpu")
    assert results.refit.val_loss == min(row["val_loss"] for row in expected.history)


def test_a_sampler_sees_the_labels_of_both_sets(without_ray):
    sampler = "\ndef build_sampler(train_set): return list(range(len(train_set.tensors[1])))"
    run_sweep(SWEEP | {"task": write("task.py", Path(BLOBS).read_text() + sampler)})
    assert events(OUT, "epoch")[-1]["workers"][0]["samples"] == 65 + 21


def test_a_refit_that_fails_leaves_the_winner(without_ray):
    results = run_sweep(SWEEP | {"refit": {"training": {"learning_rate": 1e38, "optimizer": "sgd"}}})
    assert results.refit is None and results.best.lr == 0.1 and not (OUT / "refit.pt").exists()
    assert "Its refit ended as diverged" in (OUT / "report.html").read_text()


def test_refusals(without_ray):
    assert ":2: refit.training.epoch: unknown key. Did you mean `epochs`" in refusal("refit:\n  training: {epoch: 3}")
    assert "plateau schedule needs a validation set" in refusal("refit: true\ntraining: {schedule: plateau}")
    assert "is longer than epochs" in refusal("refit: {training: {epochs: 2}}\nparameters: {warmup_epochs: [1, 3]}")
    with pytest.raises(SweepError, match="only the built-in loop can refit"):
        run_sweep({"task": BOWL, "refit": True})


def test_a_scheduler_of_the_tasks_own_that_follows_the_metric_is_refused(without_ray):
    scheduler = "\ndef build_scheduler(optimizer): return torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)"
    run_sweep(SWEEP | {"task": str(write("task.py", Path(BLOBS).read_text() + scheduler))})
    assert "Set refit.with_validation to false" in report(OUT).stdout and not (OUT / "refit.pt").exists()
