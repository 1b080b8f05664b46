import os
import signal
from pathlib import Path

import pytest
import torch

from sweeps import SweepError, load_results, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import Interrupted
from tests.helpers import BLOBS, events, snapshot, started_in_last_launch, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
GRID = {"task": BLOBS, "parameters": {"lr": [0.001, 0.01, 0.1]}, "training": {"epochs": 3}}
RANGE = {"parameters": {"lr": {"distribution": "log_uniform_values", "min": 1e-3, "max": 1}}, "run_cap": 8}


def trained():
    return len(started_in_last_launch(OUT))


def interrupt_after(monkeypatch, reports):
    count = iter(range(reports - 1, -(10**6), -1))

    def on_report(*arguments):
        if next(count) == 0:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Display, "on_report", on_report)


@pytest.mark.parametrize("method", ["random", "sobol", "bayes"])
def test_raising_run_cap_trains_only_the_new_trials(method):
    first = run_sweep(GRID | RANGE | {"method": method})
    second = run_sweep(GRID | RANGE | {"method": method, "run_cap": 12})
    assert (trained(), second.trials.lr.nunique()) == (4, 12)
    assert second.epochs.head(24).equals(first.epochs)


@pytest.mark.parametrize("reports", [1, 8, 23, 41])
@pytest.mark.slow
def test_a_resume_remembers_the_searcher_the_checks_and_the_reruns(monkeypatch, reports):
    sweep = (
        GRID
        | RANGE
        | {
            "method": "bayes",
            "run_cap": 12,
            "training": {"epochs": 5},
            "early_terminate": True,
            "confirm": {"top": 2, "seeds": 3},
        }
    )
    unbroken = run_sweep(sweep, output="unbroken")
    assert "stopped" in set(unbroken.trials.status)
    interrupt_after(monkeypatch, reports)
    with pytest.raises(Interrupted):
        run_sweep(sweep)
    resumed = run_sweep(sweep)
    assert resumed.epochs.equals(unbroken.epochs)
    assert resumed.confirmation.equals(unbroken.confirmation)
    assert len(events(OUT, "epoch")) == len(events("unbroken", "epoch"))


def test_edits_of_the_file(capsys):
    run_sweep(GRID)
    assert (len(run_sweep(GRID).trials), trained()) == (3, 0)
    assert sorted(run_sweep(GRID | {"parameters": {"learning_rate": [0.01, 0.1, 0.3]}}).trials.learning_rate) == [
        0.01,
        0.1,
        0.3,
    ]
    assert trained() == 1
    assert "1 earlier trial was set aside, and stays on disk: learning_rate is outside" in capsys.readouterr().err
    assert (len(run_sweep(GRID | {"parameters": {"lr": [0.01, 0.1], "hidden": [8, 4]}}).trials), trained()) == (4, 2)
    assert (len(run_sweep(GRID | {"training": {"epochs": 2}}).epochs), trained()) == (6, 3)
    assert (len(run_sweep(GRID | {"metric": "train_loss"}).trials), trained()) == (3, 0)
    assert (len(run_sweep(GRID).epochs), trained()) == (9, 0)


def test_edits_of_the_code(capsys):
    source, sweep = (
        Path(BLOBS).read_text().replace("import os\n", "import os\nimport shared_part\n"),
        GRID | {"task": "task.py"},
    )
    write("shared_part.py", "SIZE = 1")
    write("task.py", source)
    run_sweep(sweep)
    write(
        "task.py",
        "# a comment\n\n"
        + source.replace("A small", "A tiny").replace("inputs, labels = batch", "(inputs,   labels) = batch"),
    )
    write("shared_part.py", "SIZE = 1  # why")
    run_sweep(sweep)
    assert trained() == 0
    write("shared_part.py", "SIZE = 2")
    run_sweep(sweep, keep_trials=True)
    run_sweep(sweep)
    assert len(events(OUT, "start")) == 3
    write("shared_part.py", "SIZE = 3")
    assert (len(run_sweep(sweep).trials), trained()) == (3, 3)
    assert "3 earlier trials were set aside, and stay on disk: shared_part.py changed" in capsys.readouterr().err


def test_fresh_sets_the_old_results_aside_whole():
    first = run_sweep(GRID)
    run_sweep(GRID, fresh=True)
    assert trained() == 3
    assert load_results(OUT / "set-aside/1").trials.equals(first.trials)
    assert (OUT / "set-aside/1/best.pt").exists()


def test_a_promoted_trial_whose_weights_were_pruned_is_retrained(capsys):
    sweep = GRID | {"checkpoints": {"keep_top": 1}}
    assert run_sweep(sweep).best.lr == 0.1
    assert len(list(OUT.glob("checkpoints/*"))) == 1
    run_sweep(sweep | {"parameters": {"lr": [0.001, 0.01]}})
    assert "Retraining it for best.pt" in capsys.readouterr().err
    run_sweep(GRID | {"parameters": {"lr": 0.01}}, output="alone")
    torch.testing.assert_close(*(torch.load(Path(each, "best.pt")) for each in (OUT, "alone")), rtol=0, atol=0)


def test_only_the_best_and_the_running_trials_keep_checkpoints(monkeypatch):
    interrupt_after(monkeypatch, 20)
    with pytest.raises(Interrupted):
        run_sweep(GRID | RANGE | {"checkpoints": {"keep_top": 2}})
    trials = load_results(OUT).trials
    assert {path.name.partition(".")[0] for path in OUT.glob("checkpoints/*")} == {*trials.trial_id[:2], "t0007"}
    assert trials.status.iloc[-1] == "interrupted"


def test_a_lost_checkpoint_means_starting_that_trial_over(monkeypatch):
    unbroken = run_sweep(GRID, output="unbroken")
    interrupt_after(monkeypatch, 2)
    with pytest.raises(Interrupted):
        run_sweep(GRID)
    for path in OUT.glob("checkpoints/*/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert run_sweep(GRID).epochs.equals(unbroken.epochs)


def test_a_folder_with_someone_elses_files_is_left_alone():
    write(OUT / "best.pt", "mine")
    before = snapshot(OUT)
    with pytest.raises(SweepError, match="that no sweep wrote"):
        run_sweep(GRID)
    assert snapshot(OUT) == before


def test_a_resume_with_the_data_missing_loses_nothing(monkeypatch):
    write(
        "task.py", Path(BLOBS).read_text().replace("    model.steps = 0", "    model.steps = int(open('data').read())")
    )
    write("data", "0")
    sweep = GRID | {"task": "task.py"}
    interrupt_after(monkeypatch, 5)
    with pytest.raises(Interrupted):
        run_sweep(sweep)
    Path("data").unlink()
    with pytest.raises(SweepError, match="FileNotFoundError"):
        run_sweep(sweep)
    write("data", "0")
    assert set(run_sweep(sweep).trials.status) == {"completed"}
    assert len(events(OUT, "epoch")) == 9


def test_lowering_and_raising_the_time_budget(monkeypatch):
    sweep = GRID | {"parameters": {"lr": 0.05, "test": True}}
    interrupt_after(monkeypatch, 1)
    with pytest.raises(Interrupted):
        run_sweep(sweep)
    early = run_sweep(sweep | {"time_budget": 1e-6}).best
    late = run_sweep(sweep).best
    assert (early.status, early.epochs_run, late.status) == ("stopped", 1, "completed")
    assert late.test_loss == run_sweep(sweep, output="unbroken").best.test_loss != early.test_loss


def test_a_loop_that_returns_after_the_budget_has_completed():
    write("slow.py", "import time\ndef train(x):\n    time.sleep(0.3)\n    return {'val_loss': x}")
    trials = run_sweep({"task": "slow.py", "parameters": {"x": [1, 2, 3, 4]}, "time_budget": 0.45}).trials
    assert len(trials) < 4
    assert set(trials.status) == {"completed"}


def test_kept_trials_stay_kept_and_a_retrained_winner_that_differs_is_named(capsys):
    sweep = GRID | {"task": "task.py", "checkpoints": {"keep_top": 1}}
    write("task.py", Path(BLOBS).read_text())
    run_sweep(sweep)
    write("task.py", Path(BLOBS).read_text().replace("Tanh", "ReLU"))
    run_sweep(sweep, keep_trials=True)
    run_sweep(sweep | {"parameters": {"lr": [0.001, 0.01]}})
    assert "best.pt is the retrained model" in capsys.readouterr().err
    assert (len(run_sweep(sweep).trials), trained()) == (3, 0)


def test_a_new_value_under_a_reached_run_cap_is_explained(capsys):
    run_sweep(GRID | {"run_cap": 3})
    run_sweep(GRID | {"run_cap": 3})
    assert "is reached" not in capsys.readouterr().err
    run_sweep(GRID | {"run_cap": 3, "parameters": {"lr": [0.001, 0.01, 0.1, 0.3]}})
    assert "run_cap (3) is reached, so no new settings are tried" in capsys.readouterr().err


def test_there_is_a_way_back_to_a_winner_that_was_set_aside(capsys):
    first = run_sweep(GRID).best
    run_sweep(GRID | {"training": {"epochs": 1}})
    assert f"epochs changed. The last winner, {first.trial_id}, is among them" in capsys.readouterr().err
    assert run_sweep(OUT / "set-aside/launch-0001.yaml", output=OUT).best.trial_id == first.trial_id
    assert trained() == 0
