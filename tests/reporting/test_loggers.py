"""The runs that real MLflow and real wandb are left with."""

import json
import math
import socket
import struct
import sys
from pathlib import Path

import pytest

from benchmarks.harness import Launch
from sweeps import SweepError, load_results, run_sweep
from sweeps.collectors.results import read_record
from sweeps.following.runs import Run
from sweeps.record.storage import Folder
from tests.helpers import BLOBS, BOWL, LOCAL_SWEEP, events, free_port, run, wait_until, write
from tests.reporting.test_following import HELD


def mlflow_runs(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return client, client.search_runs([each.experiment_id for each in client.search_experiments()])


def wandb_records(path):
    """A .wandb file is a header, and then a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts = path.read_bytes(), 7, b""
    while at < len(data):
        at += (left := -at % 32768) * (left < 7)
        size, kind = struct.unpack_from("<HB", data, at + 4)
        parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def wandb_runs(folder):
    def values(items):
        return {each.key or ".".join(each.nested_key): json.loads(each.value_json) for each in items}

    runs = []
    for path in Path(folder).rglob("offline-run-*/*.wandb"):
        records = list(wandb_records(path))
        about = next(each.run for each in records if each.HasField("run"))
        curve = [values(each.history.item) for each in records if each.HasField("history")]
        summary = values(item for each in records if each.HasField("summary") for item in each.summary.update)
        runs.append((about, values(about.config.update), curve, summary))
    return runs


@pytest.mark.slow
def test_after_a_kill_and_a_resume_each_trial_is_one_run_with_its_whole_curve():
    write(
        "task.py",
        HELD.replace("batch, learning_rate):", "batch, learning_rate, fault):").replace(
            "(model, batch)", "(model, batch, fault)"
        ),
    )
    write("hold", "")
    sweep = {"task": "task.py", "parameters": {"learning_rate": [0.1, 0.01], "fault": ["none", "raise"]}}
    sweep |= {
        "training": {"epochs": 8},
        "loggers": ["mlflow", "wandb"],
        "constraints": "fault == 'none' or learning_rate == 0.1",
    }
    command, uri = [write("sweep.yaml", sweep), "--output=out"], f"sqlite:///{Path('mlflow.db').absolute()}"
    env = {"MLFLOW_TRACKING_URI": uri}
    mlflow_runs(uri)
    with Launch([*LOCAL_SWEEP, *command], env=env) as launch:
        wait_until(lambda: len(events("out", "epoch")) == 14, launch)
        wait_until(
            lambda: sorted(each.data.metrics.get("epoch", 0) for each in mlflow_runs(uri)[1]) == [0, 0, 6, 8], launch
        )
        wait_until(lambda: len(list(Path("out/logs/wandb").glob("offline-run-*"))) == 3, launch)
        launch.kill()
        assert not launch.survivors()
    Path("hold").unlink()
    assert "The logger" not in run(*command, env=env).stderr
    results, (client, runs) = load_results("out"), mlflow_runs(uri)
    (parent,) = (each for each in runs if "mlflow.parentRunId" not in each.data.tags)
    assert (parent.info.status, parent.data.tags["winner"]) == ("FINISHED", results.best.trial_id)
    sent = {about.display_name: (about, *rest) for about, *rest in wandb_runs("out")}
    assert len(runs) - 1 == len(wandb_runs("out")) == len(results.trials) == 3
    assert len({about.run_group for about, *_ in sent.values()}) == 1
    for trial in results.trials.itertuples():
        losses = results.epochs.val_loss[results.epochs.trial_id == trial.trial_id].tolist()
        (child,) = (each for each in runs if each.info.run_name == trial.trial_id)
        assert child.data.params == {"learning_rate": str(trial.learning_rate), "fault": trial.fault}
        assert (child.data.tags["status"], child.data.tags["mlflow.parentRunId"]) == (trial.status, parent.info.run_id)
        assert child.info.status == {"completed": "FINISHED", "failed": "FAILED"}[trial.status]
        assert sorted(
            (each.step, each.value) for each in client.get_metric_history(child.info.run_id, "val_loss")
        ) == list(enumerate(losses, 1))
        _, config, curve, summary = sent[trial.trial_id]
        assert (config["learning_rate"], summary["status"]) == (trial.learning_rate, trial.status)
        assert [(each["_step"], each["val_loss"]) for each in curve] == list(enumerate(losses, 1))


def test_a_script_that_uses_wandb_has_its_own_run_and_no_second():
    write("train.py", "import wandb\nwandb.init()\nwandb.log({'val_loss': wandb.config.x, 'own': 1})")
    run(write("sweep.yaml", {"program": "train.py", "parameters": {"x": [1, 2]}, "loggers": "wandb"}), "--output=out")
    runs = wandb_runs("out")
    assert sorted((about.display_name, curve[0]["own"]) for about, _, curve, _ in runs) == [("t0001", 1), ("t0002", 1)]
    assert len({about.run_group for about, *_ in runs} - {""}) == 1


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("fault", ["down", "silent"])
@pytest.mark.slow
def test_a_tracker_that_is_down_or_silent_gets_one_notice_and_a_later_launch_sends_all(fault, monkeypatch, capsys):
    sweep = {"task": BLOBS, "parameters": {"lr": [0.1, 0.01]}, "training": {"epochs": 2}, "loggers": ["mlflow"]}
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        port = silent.getsockname()[1] if fault == "silent" else free_port()
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setattr("sweeps.following.trackers.SILENCE_SECONDS", 5 if fault == "silent" else 120)
        assert len(run_sweep(sweep).trials) == 2
    assert capsys.readouterr().err.count("The logger mlflow") == 1
    if fault == "down":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path('mlflow.db').absolute()}")
        monkeypatch.setattr("sweeps.following.trackers.SILENCE_SECONDS", 120)
        run_sweep(sweep)
        assert sorted(each.data.metrics.get("epoch", 0) for each in mlflow_runs(uri)[1]) == [0, 2, 2]


def test_a_logger_that_is_unknown_or_not_installed_is_refused(monkeypatch):
    with pytest.raises(SweepError, match="Did you mean .mlflow"):
        run_sweep({"task": BOWL, "loggers": ["mlfow"]})
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(SweepError, match="pip install wandb"):
        run_sweep({"task": BOWL, "loggers": ["wandb"]})


@pytest.mark.slow
def test_neither_a_deleted_experiment_nor_a_refused_trial_blocks_the_rest(without_ray, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path('mlflow.db').absolute()}")
    client = mlflow_runs(uri)[0]
    client.delete_experiment(client.create_experiment("sweep"))
    # The second name becomes the first in MLflow's alphabet, and it refuses a parameter twice.
    space = {"x": [1, 2, 3], "a_b": 0, "a+b": {"value": 1, "when": {"x": 2}}}
    write("task.py", "def train(x, **others): return {'val_loss': x, 'score': 7}")
    run_sweep({"task": "task.py", "parameters": space, "loggers": "mlflow", "enqueue": {"x": 2}})
    runs = client.search_runs([client.get_experiment_by_name("sweep-2").experiment_id], "metrics.val_loss > 0")
    assert sorted((each.data.metrics["sweep_score"], each.data.metrics["score"]) for each in runs) == [(1, 7), (3, 7)]
    assert capsys.readouterr().err.count("The logger mlflow failed") == 1


def test_a_wandb_run_that_cannot_be_resumed_gets_a_new_id(without_ray, monkeypatch):
    """wandb is real and offline. Only the server's refusal is stood in for."""
    import wandb

    from sweeps.following.runs import Outcome, Parent, Run
    from sweeps.following.to_wandb import Logger

    def init(**settings):
        if settings["id"] == "key-t1":
            raise wandb.errors.CommError("Run initialization has timed out")
        return real_init(**settings)

    parent, real_init = Parent("key", "name", str(Path("out").absolute()), False), wandb.init
    for status in ("stopped", "completed"):
        (logger := Logger(parent)).send(Run("t1", {}, status, [{"val_loss": 1.0}], {}, 0, ""))
        monkeypatch.setattr(wandb, "init", init)
    logger.end(Outcome(True, None, None))
    ((about, _, _, summary),) = wandb_runs("out")
    assert about.run_id.startswith("key-t1-") and summary["status"] == "completed"


def test_a_runs_summary_has_closing_metrics_and_no_withdrawn_score(without_ray):
    def train(report, x):
        report({"val_loss": 1}), report({"val_loss": 2})
        return {"test_accuracy": 1 / x}

    run_sweep({"task": train, "parameters": {"x": [0, 2]}})
    trials = read_record(Folder("results/sweep")).trials.values()
    summaries = {trial.parameters["x"]: Run.of(trial, running=False).summary for trial in trials}
    assert summaries == {2: {"test_accuracy": 0.5, "score": 1}, 0: {"score": pytest.approx(math.nan, nan_ok=True)}}
