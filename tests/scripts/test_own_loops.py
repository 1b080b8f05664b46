"""`train` takes what people's own loops give, and gets what they ask for."""

from pathlib import Path

import numpy as np
import pytest

from sweeps import SweepError, run_sweep
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.reporting.reports import write_reports
from tests.helpers import BLOBS, events, read_sweep, started_in_last_launch, sweep_of, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")


def sweep(source, **keys):
    write("task.py", source)
    return run_sweep({"task": "task.py"} | keys)


def test_reports_without_the_metric_join_the_next_that_has_it():
    source = """
        def train(report, x):
            report({"best_loss": float("inf"), "phase": "start"})
            for epoch in (1, 2):
                for step in range(3):
                    report({"train_loss": step}, step=step)
                report({"val_loss": x / epoch})
            report({"test_loss": 7})
    """
    results = sweep(source, parameters={"x": [2, 4]})
    assert results.trials[["status", "score", "epochs_run", "train_loss", "test_loss"]].to_numpy().tolist()[0] == [
        "completed",
        1,
        2,
        2,
        7,
    ]
    with pytest.raises(SweepError, match="never gave the metric `valid_loss`.*Did you mean `val_loss`"):
        sweep(source, parameters={"x": [2, 4]}, metric="valid_loss")


@pytest.mark.parametrize(
    "values",
    [{"warmup_epochs": 20}, {"lr": -1}, {"epochs": 0}, {"batch_size": "auto"}, {"optimizer": "lion", "momentum": -2}],
)
@pytest.mark.parametrize("named", [True, False])
def test_the_built_in_loops_rules_are_not_held_against_it(values, named):
    taken, given = (", ".join(["report", *values]), "locals()") if named else ("report, **given", "given")
    source = f"def train({taken}):\n    assert {values}.items() <= {given}.items()\n    return {{'val_loss': 1}}"
    assert sweep(source, parameters=values, early_terminate={"min_iter": 50}).best.status == "completed"


@pytest.mark.parametrize("length", ["num_train_epochs", "rounds"])
def test_a_loop_is_not_stopped_at_its_last_report(length):
    source = f"""
        def train(report, trial_dir, x, {length}=3):
            for epoch in range({length}):
                report({{"val_loss": x if epoch == 2 else 99}})
            (trial_dir / "model").touch()
    """
    trials = sweep(source, parameters={"x": list(range(6))}, early_terminate=True).trials
    assert trials.status.tolist() == ["completed"] * 6
    assert len(list(OUT.glob("trials/*/model"))) == 6


def test_trials_of_different_lengths_compete():
    constraint = "(epochs == 9) == (offset == 0)"
    sweep = {
        "task": BLOBS,
        "parameters": {"epochs": [9, 18], "offset": [0, 5]},
        "constraints": [constraint],
        "early_terminate": True,
    }
    run_sweep(sweep | {"parameters": {"epochs": 9, "offset": 0}})
    assert run_sweep(sweep).trials[["status", "epochs_run"]].to_numpy().tolist() == [["completed", 9], ["stopped", 2]]


def test_only_the_best_keep_their_trial_dir(monkeypatch):
    monkeypatch.setattr("sweeps.reporting.reports._LARGE", 1000)
    source = (
        "def train(trial_dir, x):\n    (trial_dir / 'model').write_bytes(bytes(1_000_000))\n    return {'val_loss': x}"
    )
    sweep(source, parameters={"x": [1, 2, 3, 4]})
    assert "take 4 MB" in write_reports(Record.read(Folder(OUT)), Folder(OUT), Folder(OUT)).gaps[0]
    results = sweep(source, parameters={"x": [1, 2, 3, 4, 5]}, checkpoints={"keep_top": 2, "prune_trial_dirs": True})
    assert {each.name for each in OUT.glob("trials/*")} == set(results.trials.trial_id[:2])


def test_a_finalist_outside_the_best_keeps_its_trial_dir():
    source = """
        def train(trial_dir, x, seed):
            (trial_dir / "model").touch()
            return {"val_loss": x if seed < 1000 else -x}
    """
    keys = {"checkpoints": {"keep_top": 1, "prune_trial_dirs": True}, "confirm": {"top": 3, "seeds": 2}}
    results = sweep(source, parameters={"x": [1, 2, 3, 4]}, **keys)
    assert results.best.x == 3 and (results.best_dir / "model").exists()


def test_a_twin_that_becomes_a_finalist_later_has_kept_its_trial_dir():
    source = """
        def train(trial_dir, x, seed):
            (trial_dir / "model").touch()
            return {"val_loss": {0.5: 2, 0.54: 3, 0.46: 1}[x] if seed < 1000 else -x}
    """
    keys = {"checkpoints": {"keep_top": 1, "prune_trial_dirs": True}, "confirm": {"top": 3, "seeds": 2}, "run_cap": 3}
    results = sweep(
        source, parameters={"x": {"min": 0.0, "max": 1.0}}, enqueue=[{"x": x} for x in (0.5, 0.54, 0.46)], **keys
    )
    assert results.best.x == 0.54 and (results.best_dir / "model").exists()


def test_a_limit_that_is_given_just_after_each_report_belongs_to_that_report():
    source = """
        def train(report, x):
            for loss, accuracy in (5, x), (x, 1 - x), (5, x):
                report({"val_loss": loss})
                report({"val_accuracy": accuracy})
    """
    assert sweep(source, parameters={"x": [0.2, 0.9]}, require=["val_accuracy < 0.5"]).best.x == 0.9


def test_quoted_text_stays_text_where_it_is_no_number_or_would_merge():
    write("task.py", "def train(**given): ...")
    parameters = 'a: ["007", "10"]\n b: ["1.10", "1.1"]\n c: "0,2,4"\n d: ["0.5", "2"]'
    space = read_sweep(write("sweep.yaml", f"task: task.py\nparameters:\n {parameters}")).space
    assert [each.distribution.values for each in space.parameters.values()] == [
        ("007", "10"),
        ("1.10", "1.1"),
        ("0,2,4",),
        (0.5, 2),
    ]


def test_a_qualified_name_goes_to_one_place_and_a_bare_one_gets_a_notice():
    write("task.py", Path(BLOBS).read_text().replace("hidden=8,", "hidden=8, momentum=0.1,"))

    def read(parameters, **optimizer):
        sweep = read_sweep(
            {"task": "task.py", "parameters": parameters, "training": {"optimizer": {"name": "sgd", **optimizer}}}
        )
        settings = sweep.survey.specs[0].settings
        return settings.training.optimizer.momentum, settings.arguments, len(sweep.notices)

    assert read({"optimizer.momentum": 0.9}) == read({}, momentum=0.9) == (0.9, {}, 0)
    assert read({"momentum": 0.9}) == (0.9, {"build_model": {"momentum": 0.9}}, 1)


def test_what_wandb_ignores_and_what_people_type():
    text = (
        "apiVersion: v1\nkind: sweep\nimage_uri: x\ndescription: the “best” run\nearly_terminate: {min_iter: 2, s: 3}"
    )
    assert sweep_of(text).notices[0].endswith("apiVersion, kind, image_uri, description, early_terminate.s.")
    overrides = {"training.epochs": np.int64(2), "parameters.lr": np.array([0.5, 0.25], np.float32)}
    assert len(run_sweep({"task": BLOBS}, overrides=overrides).epochs) == 4


def test_a_function_is_known_by_what_it_does_and_uses():
    def task(shift, table, comment=""):
        namespace = {"__name__": "__main__", "table": table}
        exec(
            f"def helper(x):\n    return x + {shift} + sum(table['a']){comment}\ndef train(x):\n    return {{'val_loss': helper(x)}}",
            namespace,
        )
        return {"task": namespace["train"], "parameters": {"x": [1, 2]}}

    assert run_sweep(task(0, {"a": {1}})).best_params == {"x": 1}
    run_sweep(task(0, {"a": {1}}, "  # why\n\n"))
    assert not started_in_last_launch(OUT)
    assert [run_sweep(each).best.score for each in (task(1, {"a": {1}}), task(1, {"a": {5}}))] == [3, 7]
    assert len(events(OUT, "start")) == 6
    with pytest.raises(SweepError, match="cannot travel"):
        run_sweep(task(0, (each for each in ())))
    with pytest.raises(SweepError, match="given as functions"):
        run_sweep(OUT / "next.yaml")
