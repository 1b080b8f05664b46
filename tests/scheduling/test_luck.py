"""Twins, averaged weights at the rungs, and metrics that say nothing."""

import copy
import itertools
import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from sweeps import run_sweep
from sweeps.collectors.noise import looks_like_noise
from sweeps.errors import InputError
from tests.helpers import BLOBS, BOWL, events, report, write
from tests.scheduling.test_pausing import OUT, RATE, SWEEP, on_slots, steps
from tests.trainables.support import blobs_module, curve, task_of, train
from trainables.hooks import Hook
from trainables.loop.averaged_scores import AveragedScores
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare

pytestmark = pytest.mark.usefixtures("without_ray")
BAYES = {"method": "bayes", "early_terminate": True, "training": {"epochs": 9}}


def test_under_a_budget_the_model_resumes_a_paused_twin_in_place_of_starting_another():
    on_slots(1, BAYES | {"epoch_budget": 120})
    rates, paused = {}, set()
    for event in events(OUT):
        if event["event"] == "trial":
            rates[event["trial"]] = rate = math.log10(event["parameters"]["lr"]) / 3
            assert len(rates) <= 5 or all(abs(rate - rates[other]) >= 0.05 for other in paused)
        elif "trial" in event:
            (paused.add if event.get("end", {}).get("paused") else paused.discard)(event["trial"])
    assert len(rates) > 8


def test_a_baseline_takes_no_turn_from_the_search_and_stands_for_a_middle_that_is_its_twin():
    baseline, middle, *_ = on_slots(1, BAYES | {"run_cap": 4, "baseline": {"lr": 0.9}})
    assert baseline.is_baseline and steps()[9:18] == [(middle.id, step) for step in range(1, 10)]
    trials = run_sweep(
        SWEEP | {"parameters": {"lr": RATE}, "method": "bayes", "run_cap": 2, "baseline": {"lr": 0.03}}, output="near"
    ).trials
    assert trials.lr.between(0.025, 0.04).sum() == 1


def test_finalists_are_not_twins_unless_they_have_reruns_already(monkeypatch):
    def train(x, seed):
        return {"val_loss": x + seed * 1e-9}

    sweep = {"task": train, "method": "grid", "parameters": {"x": {"min": 1, "max": 30}}, "confirm": {"seeds": 2}}
    assert run_sweep(sweep, output="apart").confirmation["mean"].round().tolist() == [1, 3, 5]
    with monkeypatch.context() as as_released:
        as_released.setattr("sweeps.scheduling.standings.TWINS_WITHIN", 0)
        run_sweep(sweep)
    assert run_sweep(sweep).confirmation["mean"].round().tolist() == [1, 2, 3]


def test_the_averaged_score_is_that_of_a_plain_average_and_leaves_the_raw_curve_alone():
    config, iterates = {"epochs": 3, "batch_size": 8, "learning_rate": 0.3}, []
    trainer = Trainer(*prepare(BLOBS, config, {}, 0), ProcessGroup(torch.device("cpu")))
    scores = AveragedScores(trainer, "val_loss", [1, 2])
    (watch := Hook()).after_update = lambda: iterates.append(copy.deepcopy(trainer.model.state_dict()))
    trainer.hooks.append(watch)
    rows = [scores.advance().metrics for _ in range(3)]
    assert [row["val_loss"] for row in rows] == curve(train(**config)) and "val_loss_averaged" not in rows[2]
    average, blobs = iterates[0], blobs_module()
    for k, weights in enumerate(iterates[:18], 1):
        average = {name: value + 9 / (k + 8) * (weights[name] - value) for name, value in average.items()}
    (model := blobs.build_model().eval()).load_state_dict(average)
    expected = blobs.compute_loss(model, blobs.load_data()[1].tensors)["loss"].item()
    assert rows[1]["val_loss_averaged"] == pytest.approx(expected, abs=1e-6) != rows[1]["val_loss"]


def test_a_task_whose_scoring_changes_its_state_is_not_scored_twice():
    def compute_loss(model, batch):
        model.calls = getattr(model, "calls", 0) + 1
        return blobs_module().compute_loss(model, batch)

    trainer = Trainer(*prepare(task_of(compute_loss=compute_loss), {}, {}, 0), ProcessGroup(torch.device("cpu")))
    assert "val_loss_averaged" not in AveragedScores(trainer, "val_loss", [1]).advance().metrics


def test_averaged_weights_decide_at_the_rungs_and_resume_bit_for_bit(monkeypatch):
    def sweep(name, weights, **keys):
        return run_sweep(SWEEP | {"run_cap": 8, "early_terminate": {"weights": weights} | keys}, output=name)

    paused, straight = sweep("paused", "averaged").epochs, sweep("straight", "averaged", pause=False).epochs
    both = paused.merge(straight, on=["trial_id", "epoch"]).query("epoch in (1, 3)")
    assert both.val_loss_averaged_x.tolist() == both.val_loss_averaged_y.tolist() and (both.epoch == 3).sum() > 1
    assert "val_loss_averaged" not in (raw := sweep("raw", "raw")).epochs
    advance = AveragedScores.advance

    def upside_down(scores):
        evaluation = advance(scores)
        evaluation.metrics["val_loss_averaged"] = -evaluation.metrics["val_loss"]
        return evaluation

    monkeypatch.setattr(AveragedScores, "advance", upside_down)
    misled = sweep("misled", "averaged")
    assert misled.best.score > 0 and misled.trials.set_index("trial_id").status[raw.best.trial_id] == "stopped"
    with pytest.raises(InputError, match="only the built-in loop"):
        run_sweep({"task": BOWL, "early_terminate": {"weights": "averaged"}})


@pytest.mark.parametrize(
    ("value", "said"), [("1.0", "No winner"), ("1 / epoch", "No winner"), ("generator.random()", "No clear winner")]
)
def test_a_metric_that_says_nothing_starves_no_search_and_gives_no_claim(value, said):
    source = f"""
        import random
        def train(report, x, resume_from, epochs=9):
            generator = random.Random(x)
            for epoch in range(1, epochs + 1):
                report({{"val_loss": {value}}})
    """
    parameters = {"x": {"min": 0.0, "max": 1.0}}
    results = run_sweep({"task": str(write("task.py", source)), "parameters": parameters, "run_cap": 24} | BAYES)
    assert len(results.trials) == 24 and results.trials.x.std() > 0.1 and results.trials.status[0] == "completed"
    assert results.best is results.best_params is None and not Path(OUT, "best.yaml").exists()
    assert said in (verdict := report(OUT).stdout) and "Winner" not in verdict and "Next:" not in verdict


def test_noise_is_told_from_a_weak_signal_and_from_curves_that_cross():
    def curves(seed, value):
        generator = random.Random(seed)
        return [[value(trial, step) + generator.gauss() for step in range(9)] for trial in range(12)]

    kinds = (lambda trial, step: 0, lambda trial, step: 0.3 * trial, lambda trial, step: trial * (step - 4))
    found = np.reshape(
        [looks_like_noise(curves(seed, kind)) for kind, seed in itertools.product(kinds, range(20))], (3, 20)
    )
    assert found[0].sum() >= 19 and not found[1:].any()


def test_one_trial_that_learns_among_many_that_do_not_is_no_noise():
    for generator in map(random.Random, range(10)):
        curves = [[(trial == 7) + generator.gauss(0, 0.01) for _ in range(5)] for trial in range(20)]
        assert not looks_like_noise(curves)
