"""Where a loop of the task's own is judged, and against whom."""

from pathlib import Path

import pytest

from sweeps import load_results, run_sweep
from tests.helpers import BLOBS, report, write
from tests.scripts.test_running import OUT, sweep
from tests.scripts.test_series import HEAD


def reports_of(results, name):
    counts = results.epochs.groupby("trial_id").size()
    return {getattr(trial, name): counts[trial.trial_id] for trial in results.trials.itertuples()}


def test_trials_of_different_batch_sizes_meet_after_the_same_share_of_training(without_ray):
    def train(report, batch_size):
        for step in range(1, 9 * 64 // batch_size + 1):
            report({"val_loss": 1 / (1 + step * batch_size / 64) + {8: 5, 32: 0.15, 64: 0.2}[batch_size]})

    file = {"task": train, "parameters": {"batch_size": [64, 32, 8]}, "early_terminate": True}
    results = run_sweep(file | {"enqueue": [{"batch_size": 64}, {"batch_size": 32}]})
    assert reports_of(results, "batch_size") == {64: 9, 32: 18, 8: 8} and results.best.batch_size == 32


@pytest.mark.parametrize(
    ("positions", "stops_at"),
    [([tenth / 10 for tenth in range(1, 181)], 20), ([0, *range(1, 19)], 3), ([6, 12, 18], 1)],
    ids=["ten_an_epoch", "before_training", "seldom"],
)
def test_a_counter_places_the_rungs(without_ray, positions, stops_at):
    def train(report, x, epochs=18):
        for epoch in positions:
            report({"val_loss": x, "epoch": epoch})

    results = run_sweep({"task": train, "parameters": {"x": [1, 2]}, "early_terminate": True, "enqueue": [{"x": 1}]})
    assert reports_of(results, "x") == {1: len(positions), 2: stops_at}


WARMING = """
weight = 1.0
for epoch in range(1, 10):
    for step in range(10 * epoch - 9, 10 * epoch + 1):
        time.sleep(0.02)
        rate = 0.1 * min(1, step / x)
        weight -= rate * weight
        STEP
    print(f"Época {epoch}/9", {"val_loss": weight + 0.2 / (1 + x / 10), LOGGED})
"""


@pytest.mark.parametrize("is_tapped", [True, False])
@pytest.mark.slow
def test_a_trial_that_warms_up_is_not_judged_against_those_that_do_not(is_tapped):
    opening = "import torch\noptimizer = torch.optim.SGD([torch.zeros(1)], 0.1)\n" * is_tapped
    step = "optimizer.param_groups[0]['lr'] = rate; optimizer.step()" if is_tapped else ""
    source = HEAD + opening + WARMING.replace("STEP", step).replace("LOGGED", "" if is_tapped else '"lr": rate')
    keys = {"enqueue": [{"warmup": 5}, {"warmup": 1}], "resources": {"max_concurrent": 1}, "early_terminate": True}
    sweep(source, parameters={"warmup": [1, 5, 30]}, **keys)
    trials = load_results(OUT).trials
    assert trials[["warmup", "status"]].to_numpy().tolist() == [[30, "completed"], [5, "completed"], [1, "stopped"]]


JITTER = "print('val_loss =', x + drawn + random.SystemRandom().gauss(0, 1e-6))"
TAPPED = """import torch
SEEDING
(weight := torch.randn(3, requires_grad=True)).sum().backward(), torch.optim.SGD([weight]).step()
drawn = weight.mean().item() / 100
"""


@pytest.mark.parametrize(
    ("source", "has_effect"),
    [
        ("random.seed(42)\ndrawn = random.random()\n", False),
        pytest.param(TAPPED.replace("SEEDING", "torch.manual_seed(42)"), False, marks=pytest.mark.slow),
        pytest.param(TAPPED.replace("SEEDING", "random.seed(42)"), True, marks=pytest.mark.slow),
    ],
    ids=["no_optimizer", "own_seed", "our_seed"],
)
def test_reruns_show_nothing_if_the_seed_had_no_effect(source, has_effect):
    said = sweep(f"{HEAD}import random\n{source}{JITTER}", confirm=True).stdout
    assert ("clearly better" in said) == has_effect and ("--seed=${seed}" in said) != has_effect


def test_a_parameter_of_the_loss_is_said_to_change_the_metric(without_ray):
    source = (
        Path(BLOBS).read_text()
        + "\n\ndef compute_loss(model, batch, penalty=0.0):\n    return model(batch[0]).square().mean() + WEIGHT\n"
    )
    for weight, is_said in ("penalty", True), ("penalty * model.training", False):
        write("task.py", source.replace("WEIGHT", weight))
        run_sweep(
            {"task": "task.py", "parameters": {"penalty": [0.0, 1.0]}, "training": {"epochs": 1, "learning_rate": 0.01}}
        )
        assert ("penalty changes val_loss itself" in report(OUT).stdout) == is_said
