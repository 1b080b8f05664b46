"""Tune functions, Trainable classes and Train loops, unedited, and a sweep as Tune's own tools see it."""

import sys
from pathlib import Path

import pytest
import torch
from ray import tune
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from sweeps.errors import SweepError
from tests.helpers import BLOBS, LOCAL_SWEEP, ONE_AT_A_TIME, events, finish, run, wait_until, write
from tests.scripts.test_running import curves

OUT = Path("results/sweep")
TRAINABLES = """
import os, tempfile, torch
from ray import tune
from ray.tune import report

def make(config):
    weight = torch.nn.Parameter(torch.tensor(5.0))
    return weight, torch.optim.SGD([weight], config["x"], momentum=config["sgd"]["momentum-factor"])

def train_epoch(weight, optimizer):
    optimizer.zero_grad(), (weight**2).backward(), optimizer.step()
    return {"val": {"loss": weight.item() ** 2}}

def objective(config):
    (weight, optimizer), start = make(config), 0
    if "asking" not in config["forgets"] and (checkpoint := tune.get_checkpoint()):
        with checkpoint.as_directory() as folder:
            weight.data, state, done = torch.load(f"{folder}/state.pt")
        start = done * ("epoch" not in config["forgets"])
        if "optimizer" not in config["forgets"]:
            optimizer.load_state_dict(state)
    for epoch in range(start, 6):
        metrics = train_epoch(weight, optimizer)
        with tempfile.TemporaryDirectory() as folder:
            torch.save((weight.data, optimizer.state_dict(), epoch + 1), f"{folder}/state.pt")
            report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))

class Stepper(tune.Trainable):
    def setup(self, config):
        self.weight, self.optimizer = make(config)
    def step(self):
        return train_epoch(self.weight, self.optimizer) | {"seen": self.iteration}
    def save_checkpoint(self, folder):
        return {"weight": self.weight.data, "optimizer": self.optimizer.state_dict()}
    def load_checkpoint(self, state):
        self.weight.data = state["weight"]
        if "optimizer" not in self.config["forgets"]:
            self.optimizer.load_state_dict(state["optimizer"])
"""


def true_curve(rate):
    weight, velocity, curve = 5.0, 0.0, []
    for _ in range(6):
        velocity = 0.3 * velocity + 2 * weight
        weight -= rate * velocity
        curve.append(weight**2)
    return curve


@pytest.mark.parametrize(
    ("entry", "forgets", "notice"),
    [
        ("objective", "", None),
        ("objective", "epoch", "beyond the 6 reports"),
        ("objective", "optimizer", "optimizer's state differed"),
        ("objective", "asking", None),
        ("Stepper", "", None),
        ("Stepper", "optimizer", "optimizer's state differed"),
    ],
)
def test_a_paused_trainable_gives_its_unbroken_curve(without_ray, capfd, entry, forgets, notice):
    write("old.py", TRAINABLES)
    rates = [0.01, 0.02, 0.03, 0.04, 0.05, 0.06]
    file = {
        "task": f"old.py:{entry}",
        "metric": "val/loss",
        "parameters": {"x": rates, "sgd.momentum-factor": 0.3, "forgets": forgets},
        "enqueue": [{"x": rate} for rate in (0.04, 0.01, 0.06, 0.02, 0.03, 0.05)],
        "training": {"epochs": 6},
        "early_terminate": {"min_iter": 2, "eta": 2},
    }
    results, said = run_sweep(file), capfd.readouterr().err
    assert all(curve == pytest.approx(true_curve(x)[: len(curve)], rel=1e-4) for x, curve in curves("val/loss").items())
    assert results.best.x == 0.06 and results.best.epochs_run == 6 and "stopped" in set(results.trials.status)
    assert notice in said if notice else "cannot go on" not in said
    assert (len(events(OUT, "start")) > 6) == (forgets != "asking")
    if entry == "Stepper":
        assert (results.epochs.seen == results.epochs.epoch - 1).all()
    else:
        weight, _, epoch = torch.load(f"{results.tune.get_best_result().checkpoint.path}/state.pt")
        assert (epoch, weight.item() ** 2) == (6, results.best.score)


def test_a_function_of_a_notebook_and_what_is_not_offered(without_ray):
    def objective(config):
        import ray.train

        if config["shards"]:
            ray.train.get_dataset_shard("train")
        return {"val_loss": config["a"]["b"], "rank": ray.train.get_context().get_world_rank()}

    assert run_sweep({"task": objective, "parameters": {"a.b": [2, 1], "shards": False}}).best.score == 1
    with pytest.raises(SweepError, match=r"ray.train.get_dataset_shard is not offered"):
        run_sweep({"task": objective, "parameters": {"a.b": 1, "shards": True}}, fresh=True)


TRAIN_LOOP = """
import tempfile, torch, ray.train.torch
from ray import train

def loop(config):
    rank, start = train.get_context().get_world_rank(), 0
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, 5.0)
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            model.weight.data, start = torch.load(f"{folder}/rank{rank}.pt")
    model = train.torch.prepare_model(model)
    loader = train.torch.prepare_data_loader(torch.utils.data.DataLoader(torch.tensor([[1.0], [3.0]])))
    optimizer = torch.optim.SGD(model.parameters(), config["x"])
    for epoch in range(start, 4):
        for batch in loader:
            optimizer.zero_grad(), model(batch).square().sum().backward(), optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.module.weight.data, epoch + 1), f"{folder}/rank{rank}.pt")
            metrics = {"val_loss": model.module.weight.item(), "epoch": epoch}
            train.report(metrics, checkpoint=train.Checkpoint.from_directory(folder))
"""


@pytest.mark.slow
def test_a_train_loop_pauses_on_two_workers_with_a_shard_from_each():
    write("old.py", TRAIN_LOOP)
    file = {
        "task": "old.py:loop",
        "parameters": {"x": [0.01, 0.05, 0.02, 0.06]},
        "enqueue": [{"x": 0.06}, {"x": 0.05}],
        "resources": ONE_AT_A_TIME | {"workers": 2},
        "early_terminate": {"min_iter": 2, "eta": 2},
    }
    said = run(write("sweep.yaml", file)).stderr
    assert curves()[0.05] == pytest.approx([2.5, 1.25, 0.625, 0.3125]) and "over" not in said
    assert len(events(OUT, "start")) > 4 and len(events(OUT, "epoch")) == len(load_results(OUT).epochs)
    assert {path.name for path in OUT.glob("trials/t0001/checkpoint_000004/*")} == {"rank0.pt", "rank1.pt"}


@pytest.mark.slow
def test_rays_callback_for_lightning():
    source = """
        import lightning, torch
        from ray.train import lightning as rays
        class Model(lightning.LightningModule):
            def __init__(self, rate):
                super().__init__()
                self.weight, self.rate = torch.nn.Parameter(torch.tensor(5.0)), rate
            def training_step(self, *_):
                self.log("val_loss", self.weight.item())
                return self.weight**2
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.rate)
        def loop(config):
            keys = {"strategy": rays.RayDDPStrategy(), "plugins": [rays.RayLightningEnvironment()], "logger": False}
            trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[rays.RayTrainReportCallback()], **keys)
            rays.prepare_trainer(trainer).fit(Model(config["x"]), torch.utils.data.DataLoader([0.0]))
    """
    write("old.py", source)
    run(write("sweep.yaml", {"task": "old.py:loop", "parameters": {"x": [0.25]}}))
    assert curves() == {0.25: [5, 2.5, 1.25]} and (OUT / "trials/t0001/checkpoint_000003/checkpoint.ckpt").exists()


def test_tune_sees_each_trial_and_each_report_once_after_a_kill_and_pauses():
    file = {"task": BLOBS, "training": {"epochs": 9}, "early_terminate": True}
    write("sweep.yaml", file | {"parameters": {"learning_rate": [1e-4, 1e-3, 1e-2, 0.1, 0.3], "optimizer.name": "sgd"}})
    with Launch([*LOCAL_SWEEP, "sweep.yaml"]) as launch:
        wait_until(lambda: len(events(OUT, "epoch")) > 2, launch)
        launch.kill()
    assert len(load_results(OUT).tune) == len(events(OUT, "trial"))
    run("sweep.yaml")
    results = load_results(OUT)
    grid, analysis = results.tune, tune.ExperimentAnalysis(OUT.absolute() / "tune/sweep")
    board = EventMultiplexer().AddRunsFromDirectory(str(OUT)).Reload()
    assert len(grid) == len(analysis.trials) == len(board.Runs()) == 5 and not grid.errors
    for result, row in zip(grid, results.trials.itertuples(), strict=True):
        curve = results.epochs.val_loss[results.epochs.trial_id == row.trial_id].tolist()
        assert result.config == {"learning_rate": row.learning_rate, "optimizer": {"name": "sgd"}}
        assert (
            result.metrics_dataframe.val_loss.tolist()
            == analysis.trial_dataframes[row.trial_id].val_loss.tolist()
            == curve
        )
        assert [
            each.value for each in board.Scalars(f"tune/sweep/{row.trial_id}", "ray/tune/val_loss")
        ] == pytest.approx(curve)
    best = grid.get_best_result()
    assert (best.metrics["trial_id"], best.metrics["val_loss"]) == (results.best.trial_id, results.best.score)
    assert Path(best.checkpoint.path, "weights.pt").read_bytes() == (OUT / "best.pt").read_bytes()


def test_a_failed_trial_has_its_error_in_the_grid(without_ray):
    results = run_sweep({"task": lambda x: {"val_loss": 1 / x}, "parameters": {"x": [0, 1]}})
    assert len(results.tune) == 2 and "ZeroDivisionError" in str(*results.tune.errors)


def test_the_console_command():
    assert "usage: sweeps run" in finish(Launch([sys.executable, "-m", "sweeps", "run", "--help"])).stdout
    assert "invalid choice" in finish(Launch([sys.executable, "-m", "sweeps", "walk"]), status=2).stderr
