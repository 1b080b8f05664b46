import csv
import json
from pathlib import Path

import pandas as pd
import pytest
import torch

from sweeps import load_results, run_sweep
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.plots.costs import timeline
from tests.helpers import BLOBS, report, write
from tests.trainables.support import blobs_module

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
OVERFITS = {
    "task": BLOBS,
    "parameters": {"lr": [0.2, 0.3], "size": 12, "test": True},
    "training": {"epochs": 12, "batch_size": 4},
}


@pytest.mark.parametrize("summary", ["best", "last"])
def test_the_score_the_weights_and_the_test_metrics_are_of_one_epoch(summary):
    results = run_sweep(OVERFITS | {"metric": {"summary": summary}})
    curve = results.epochs.query("trial_id == @results.best.trial_id").val_loss
    assert curve.argmin() < 11
    assert (results.best.score, results.best.best_epoch) == (
        (curve.min(), curve.argmin() + 1) if summary == "best" else (curve.iloc[-1], 12)
    )
    blobs = blobs_module()
    model = blobs.build_model()
    model.load_state_dict(torch.load(OUT / "best.pt", weights_only=True))
    losses = [
        blobs.compute_loss(model.eval(), part.tensors)["loss"].item()
        for part in blobs.load_data(size=12, test=True)[1:]
    ]
    assert losses == pytest.approx([results.best.score, results.best.test_loss], abs=1e-5)
    assert results.trials.test_loss.notna().tolist() == [True, False]


def test_best_yaml_replays_the_winner_from_anywhere(monkeypatch):
    write("home/task.py", Path(BLOBS).read_text())
    parameters = {"lr": {"min": 0.01, "max": 0.2}, "seed": [1, 2], "dropout": 0.2, "label": "1.10"}
    first = run_sweep(
        write("home/sweep.yaml", {"task": "task.py", "parameters": parameters, "run_cap": 3, "confirm": True})
    )
    monkeypatch.chdir(write("elsewhere/notes.txt", "").parent)
    again = run_sweep(".." / OUT / "best.yaml")
    assert (len(again.trials), again.best.score, again.best.label) == (1, first.best.score, "1.10")


def test_columns_dtypes_and_full_precision():
    parameters = {"lr": {"min": 0.01, "max": 0.2}, "hidden": [4, 8], "shuffle": [True, False], "optimizer": "sgd"}
    results = run_sweep({"task": BLOBS, "parameters": parameters, "run_cap": 3, "training": {"epochs": 2}})
    assert list(results.trials) == [
        *["trial_id", "status", "score", "best_epoch", "epochs_run", "seed", *parameters],
        *["train_accuracy", "train_loss", "val_accuracy", "val_loss", "total_time_secs", "parallel_time_secs"],
        *["sync_time_secs", "workers_used", "parallel_efficiency", "load_balance_efficiency", "memory_usage_mb"],
        *["precision", "error"],
    ]
    assert list(results.workers) == [
        "trial_id",
        "rank",
        "node",
        "device",
        "compute_secs",
        "data_secs",
        "sync_secs",
        "checkpoint_secs",
        "samples",
        "memory_usage_mb",
    ]
    assert [str(results.trials[name].dtype) for name in parameters] == [
        "float64",
        "int64",
        "bool",
        str(pd.Series([""]).dtype),
    ]
    for name in ("epochs", "workers"):
        pd.testing.assert_frame_equal(
            pd.read_csv(OUT / f"{name}.csv", float_precision="round_trip"), getattr(results, name), check_exact=True
        )
    trials = pd.read_csv(OUT / "trials.csv", float_precision="round_trip")
    assert trials.lr.tolist() == results.trials.lr.tolist()
    assert json.loads(trials.memory_usage_mb[0]) == results.best.memory_usage_mb
    launch = results._record.launches[0]
    assert results.time.sum() == pytest.approx(launch.ended - launch.began)


def test_formulas_are_made_harmless_and_the_true_values_stay():
    labels = ["=1+1", "+SUM(A1)", "-x", "@cmd", "\t=1", 'a,"b"\nc', "学习"]
    run_sweep({"task": BLOBS, "parameters": {"label": labels, "offset": -5}, "training": {"epochs": 1}})
    with open(OUT / "trials.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {*(f"'{each}" for each in labels[:5]), *labels[5:]}
    assert all(float(row["score"]) < 0 and float(row["offset"]) == -5 for row in rows)
    assert set(load_results(OUT).trials.label) == set(labels)


def test_the_report_command_writes_the_same_files_elsewhere():
    results = run_sweep(OVERFITS)
    assert f"Winner: {results.best.trial_id}" in report(OUT, "--output", "copy").stdout
    for path in Path("copy").glob("[!.]*"):
        assert path.read_bytes() == (OUT / path.name).read_bytes().replace(b'workdir: "../.."', b'workdir: ".."')
    assert len(list(Path("copy").glob("[!.]*"))) == 7
    assert "holds no sweep's results" in report("nowhere", status=2).stderr


def test_best_yaml_keeps_text_that_looks_like_a_number():
    write("task.py", "def train(version):\n    return {'val_loss': -len(version)}")
    first = run_sweep({"task": "task.py", "parameters": {"version": ["1.10", "1.1"]}})
    assert run_sweep(OUT / "best.yaml").best_params == first.best_params == {"version": "1.10"}


def test_the_timeline_has_a_row_for_each_slot():
    results = run_sweep({"task": BLOBS, "parameters": {"lr": [0.1, 0.2, 0.3]}, "training": {"epochs": 2}})
    plot = timeline(Evidence(results._record, results._folder))
    assert [row for trace in plot.traces for row in trace["y"]] == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_model_with_a_computed_weight_loads():
    model = "\n_build = build_model\ndef build_model():\n  torch.nn.utils.weight_norm((model := _build())[0])\n  return model"
    results = run_sweep({"task": str(write("task.py", Path(BLOBS).read_text() + model))})
    blobs = blobs_module()
    loss = blobs.compute_loss(results.load_model(), blobs.load_data()[1].tensors)["loss"]
    assert loss.item() == pytest.approx(results.best.score)
