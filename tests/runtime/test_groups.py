"""Trials on several workers."""

import json
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.harness import Launch
from sweeps import load_results
from tests.helpers import BLOBS, events, finish, run_on_ray, write
from tests.trainables.support import curve, train

OUT = Path("results/sweep")
TWO = {"task": BLOBS, "resources": {"workers": 2}}


def test_two_workers_give_one_workers_curve():
    """65 examples in batches of 8 end with a batch of one, and 21 validate."""
    phases = {"warmup_steps": 2, "full_steps": 1, "predict_steps": 3, "correct_every": 2}
    parameters = {
        "accumulation_steps": [1, 3],
        "phases": [False, phases],
        "optimizer": ["adamw", "sgd"],
        "max_gradient_norm": 0.5,
        "test": True,
    }
    training = {"epochs": 3, "batch_size": 8, "learning_rate": 0.05}
    run_on_ray(write("sweep.yaml", TWO | {"parameters": parameters, "training": training}))
    results = load_results(OUT)
    assert results.trials.workers_used.tolist() == [2] * 8
    for trial in results.trials.to_dict("records"):
        alone = train(parameters={name: trial[name] for name in parameters}, **training)
        epochs = results.epochs[results.epochs.trial_id == trial["trial_id"]]
        for metric in ("train_loss", "val_loss", "val_accuracy", "lr"):
            assert epochs[metric].tolist() == pytest.approx(curve(alone, metric), abs=1e-5)
    plain = results.trials.trial_id[results.trials.phases.eq(False)]
    assert set(results.workers[results.workers.trial_id.isin(plain)].groupby("trial_id").samples.sum()) == {3 * 65}
    assert len({process for each in events(OUT, "epoch") for process in each["processes"]}) == 16
    assert results.best.test_loss > 0


@pytest.mark.slow
def test_a_slowed_rank_shows_in_the_metrics():
    parameters = {"delay": 1.0, "rank": 1, "size": 16}
    done = run_on_ray(write("sweep.yaml", TWO | {"parameters": parameters, "training": {"epochs": 2, "batch_size": 8}}))
    results, delay = load_results(OUT), 2 * 2 * 1.0
    quick, slow = results.workers.to_dict("records")
    # A busy machine only adds to the clocks, so the figures are held to each other and not to the delay.
    assert slow["compute_secs"] >= delay and quick["sync_secs"] > max(delay / 2, 2 * slow["sync_secs"])
    useful = (results.workers.compute_secs + results.workers.data_secs).agg(["mean", "max"])
    assert results.best.load_balance_efficiency == pytest.approx(useful["mean"] / useful["max"])
    assert results.best.parallel_efficiency <= results.best.load_balance_efficiency < 0.75
    assert results.best.sync_time_secs == pytest.approx(results.workers.sync_secs.mean())
    assert len(results.best.memory_usage_mb) == 2
    assert "The straggler is rank 1" in done.stdout
    assert results.nodes.samples.tolist() == [32]


@pytest.mark.slow
def test_a_scaling_study_is_one_line():
    parameters = {"resources.workers": [1, 2], "resources.cpus_per_worker": [0.5, 1], "mixed_precision": "float16"}
    run_on_ray(write("sweep.yaml", {"task": BLOBS, "parameters": parameters, "training": {"epochs": 2}}))
    trials = load_results(OUT).trials
    assert trials.workers_used.tolist() == trials["resources.workers"].tolist()
    assert trials.score.tolist() == pytest.approx([trials.score[0]] * 4, abs=1e-2)


@pytest.mark.slow
def test_the_loop_under_the_users_own_torch_trainer():
    config = {"task": BLOBS, "training": {"epochs": 3, "batch_size": 8}, "parameters": {"hidden": 5}}
    script = f"""
        import json, os, shutil, ray
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer
        from trainables.ray_train import train_loop_per_worker

        ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
        result = TorchTrainer(
            train_loop_per_worker,
            train_loop_config={config!r},
            scaling_config=ScalingConfig(num_workers=2),
            run_config=RunConfig(storage_path=os.path.abspath("storage")),
        ).fit()
        shutil.copy(result.checkpoint.path + "/weights.pt", ".")
        json.dump(result.metrics, open("metrics.json", "w"))
    """
    finish(Launch([sys.executable, write("script.py", script)]))
    metrics, alone = json.loads(Path("metrics.json").read_text()), train(epochs=3, parameters={"hidden": 5})
    assert (metrics["epoch"], metrics["workers_used"]) == (3, 2)
    assert metrics["val_loss"] == pytest.approx(curve(alone)[-1], abs=1e-5)
    torch.testing.assert_close(torch.load("weights.pt"), alone.model.state_dict())
