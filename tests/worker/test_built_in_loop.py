"""The loop's settings and hooks in a whole sweep."""

import re
from pathlib import Path

import pytest
import torch

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from tests.helpers import BLOBS, LOCAL_SWEEP, events, read_sweep, refusal, report, run, sweep_of, wait_until, write
from tests.trainables.support import blobs_module, curve, train

OUT = Path("results/sweep")
HOOKS = """
def build_sampler(train_set, seed):
    return torch.utils.data.RandomSampler(train_set, generator=torch.Generator().manual_seed(seed))

def build_scheduler(optimizer, total_steps, lr):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps)
"""
BACKBONE = """
def build_model(unseeded=False):
    frozen = nn.Sequential(nn.Linear(6, 600), nn.Linear(600, 600)).requires_grad_(False)
    if unseeded:
        frozen[1].bias.data[0] = int.from_bytes(os.urandom(2)) * 1e-12
    model = nn.Sequential(frozen, nn.Linear(600, 3))
    model.steps = 0
    return model
"""


def blobs_with(code):
    return str(write("task.py", Path(BLOBS).read_text() + code))


def val_loss(model):
    return torch.nn.functional.cross_entropy(model((held := blobs_module().load_data()[1].tensors)[0]), held[1]).item()


@pytest.mark.parametrize(("hooks", "workers"), [(HOOKS, 1), (HOOKS, 2), ("", 2)], ids=["hooks", "hooks_2", "named_2"])
def test_a_killed_sweep_goes_on_within_an_epoch(hooks, workers):
    task = blobs_with(hooks)
    parameters = {"ema_decay": [0, 0.7], "delay": 0.02} | (
        {} if hooks else {"schedule": ["one_cycle", "wsd", "plateau"]}
    )
    training = {"epochs": 2, "batch_size": 8, "learning_rate": 0.05, "drop_last": True, "evaluations_per_epoch": 4}
    training |= {"patience": 3}
    resources = {"workers": workers, "max_concurrent": 1}
    write("sweep.yaml", {"task": task, "parameters": parameters, "training": training, "resources": resources})
    with Launch([*LOCAL_SWEEP, "sweep.yaml"]) as launch:
        wait_until(lambda: len(events(OUT, "epoch")) >= 10, launch)
    run("sweep.yaml")
    results = load_results(OUT)
    assert sum(each["step"] == 1 for each in events(OUT, "epoch")) == len(results.trials)
    for trial in results.trials.to_dict("records"):
        alone = train(task, parameters={name: trial[name] for name in parameters} | {"delay": 0}, **training)
        epochs = results.epochs[results.epochs.trial_id == trial["trial_id"]]
        assert epochs.epoch.tolist() == curve(alone, "epoch") == [step / 4 for step in range(1, 9)]
        assert epochs.val_loss.tolist() == pytest.approx(curve(alone), rel=0, abs=1e-5 * (workers > 1))


@pytest.mark.parametrize("decay", [None, 0.9])
@pytest.mark.parametrize("code", ["", BACKBONE], ids=["whole", "frozen"])
def test_load_model_and_best_pt_reproduce_the_score(without_ray, code, decay):
    training = {"epochs": 3, "batch_size": 8, "ema_decay": decay}
    results = run_sweep(
        {"task": blobs_with(code), "parameters": {"lr": [0.01, 0.1], "test": True}, "training": training}
    )
    for trial in results.trials.itertuples():
        assert val_loss(results.load_model(trial.trial_id)) == pytest.approx(trial.score, abs=1e-6)
    (model := results.load_model(results.trials.trial_id[1])).load_state_dict(torch.load(OUT / "best.pt"))
    assert val_loss(model) == pytest.approx(results.best.score, abs=1e-6)
    held = blobs_module().load_data(test=True)[2].tensors
    assert results.best.test_loss == pytest.approx(torch.nn.functional.cross_entropy(model(held[0]), held[1]).item())


def test_only_best_pt_holds_a_frozen_backbone(without_ray):
    sweep = {"task": blobs_with(BACKBONE), "parameters": {"lr": [0.01, 0.1]}, "training": {"epochs": 2}}
    run_sweep(sweep)
    best = (OUT / "best.pt").read_bytes()
    assert 0 < max(each.stat().st_size for each in OUT.glob("checkpoints/*/*")) < len(best) / 20
    run_sweep(sweep)
    assert len(events(OUT, "exported")) == 1
    (OUT / "best.pt").write_bytes(best[:-1])
    assert "There is no best.pt" in report(OUT).stdout
    run_sweep(sweep)
    assert (OUT / "best.pt").read_bytes() == best


def test_a_backbone_that_cannot_be_built_again_is_retrained_for_best_pt(without_ray, capsys):
    results = run_sweep({"task": blobs_with(BACKBONE), "parameters": {"unseeded": True}, "training": {"epochs": 2}})
    assert "other values for the frozen 0.1.bias" in capsys.readouterr().err
    assert val_loss(results.load_model()) == pytest.approx(results.best.score, abs=1e-6)
    assert "0.1.bias" in torch.load(OUT / "best.pt")


def test_early_stopping_within_one_epoch(without_ray):
    training = {"epochs": 1, "batch_size": 4, "evaluations_per_epoch": 8, "learning_rate": 0.01}
    results = run_sweep(
        {"task": BLOBS, "parameters": {"offset": [0, 1, 2]}, "training": training, "early_terminate": True}
    )
    stopped = results.trials[results.trials.status == "stopped"]
    assert len(stopped) > 0
    assert stopped.epochs_run.max() < 0.5
    assert results.best.epochs_run == 1
    assert re.search(r"stopped .* 0\.\d+/1 ", report(OUT).stdout)


def test_a_trial_that_followed_another_metric_is_trained_again(without_ray):
    training = {"epochs": 40, "patience": 2, "learning_rate": 0.05}
    by_loss = run_sweep({"task": BLOBS, "training": training}).best
    metric = {"name": "val_accuracy", "goal": "maximize"}
    by_accuracy = run_sweep({"task": BLOBS, "training": training, "metric": metric}).best
    assert (by_loss.trial_id, by_accuracy.trial_id) == ("t0001", "t0002")
    assert by_accuracy.status == "completed"
    assert by_accuracy.epochs_run == by_accuracy.best_epoch + 2 < by_loss.epochs_run


def test_an_argument_named_like_a_later_setting_stays_the_tasks_own():
    task = blobs_with("def evaluate(model, loader, ema_decay=0.5, factor=1): return {}")
    sweep = read_sweep({"task": task, "parameters": {"ema_decay": 7, "factor": [2, 3]}})
    settings = sweep.survey.specs[0].settings
    assert (settings.training.ema_decay, settings.arguments["evaluate"]["ema_decay"]) == (None, 7)
    assert "write training.ema_decay" in "".join(sweep.notices)
    for given in ({"parameters": {"training.ema_decay": 0.9}}, {"training": {"ema_decay": 0.9}}):
        settings = read_sweep({"task": task} | given).survey.specs[0].settings
        assert (settings.training.ema_decay, settings.arguments) == (0.9, {})


def test_settings_that_change_nothing_are_named():
    assert "the schedule is not plateau" in refusal("parameters: {schedule.factor: [0.1, 0.5]}")
    assert "pct_start" in "".join(sweep_of("training: {schedule: {name: one_cycle, warmup_epochs: 1}}").notices)
    notices = read_sweep({"task": blobs_with(HOOKS), "training": {"schedule": "linear", "shuffle": False}}).notices
    assert ["own code replaces it" in each for each in notices] == [True, True]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "def build_model():\n    model = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))\n    model.steps = 0\n    return model",
            "batch_size=32.*drop_last",
        ),
        (f"{HOOKS}\ndef get_optimizer(model): pass", "name it `build_optimizer`.*Forecast"),
        (
            "class Forgetful(torch.optim.SGD):\n    def load_state_dict(self, state): raise KeyError('planted')\n"
            "def build_optimizer(model): return Forgetful(model.parameters())",
            "in load_state_dict.*planted",
        ),
    ],
    ids=["last_batch", "notices", "resuming"],
)
@pytest.mark.slow
def test_the_dry_run_meets_what_a_sweep_would(code, expected):
    write("sweep.yaml", {"task": blobs_with(code), "parameters": {"batch_size": [20, 32, 50]}})
    done = run("sweep.yaml", "--dry-run", status=2 * ("planted" in code))
    assert re.search(expected, done.stderr + done.stdout, re.DOTALL)
