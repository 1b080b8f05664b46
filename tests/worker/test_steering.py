"""python -m sweeps.steer, on sweeps with real processes."""

import sys
from pathlib import Path

import pytest

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from sweeps.record import requests
from sweeps.record.folder import Recorder
from sweeps.record.storage import Folder
from tests.helpers import BLOBS, LOCAL_SWEEP, events, finish, run, started_in_last_launch, wait_until, write

OUT = "results/sweep"
HELD = """
    import os, time

    def train(report, x, label="a"):
        report({"val_loss": x + 1})
        while os.path.exists("hold") and x != 7:
            time.sleep(0.05)
        report({"val_loss": x})
"""
SWEEP = {"task": "task.py", "parameters": {"x": {"min": 0.0, "max": 9.0}, "label": ["a", "b"]}, "run_cap": 3}
SWEEP["cwd"] = "workdir"  # where the trials see `hold` go
SWEEP["resources"] = {"max_concurrent": 1}


def steer(*words, status=0):
    done = finish(Launch([sys.executable, "-m", "sweeps.steer", OUT, *words]), status)
    return done.stderr if status else done.stdout


def held_sweep(**keys):
    write("task.py", HELD), write("hold", "")
    launch = Launch([*LOCAL_SWEEP, write("sweep.yaml", SWEEP | keys)])
    wait_until(lambda: events(OUT, "epoch"), launch)
    return launch


def statuses():
    return load_results(OUT).trials.sort_values("trial_id").status.tolist()


@pytest.mark.slow
def test_requests_act_between_two_reports_and_bad_ones_change_nothing():
    with held_sweep(confirm={"top": 1, "seeds": 1}) as launch:
        for words, said in [
            (["--add", "z=1"], "z: the sweep has no such parameter"),
            (["--add", "x=10"], "10 is not a number from 0 to 9"),
            (["--add", "x=__import__('os').remove('hold')"], "is not a number"),
            (["--add", "x=!!python/object/apply:os.remove [hold]"], "is not allowed"),
            (["--add", "x"], "NAME=VALUE"),
            (["--stop", "t0009"], "no trial 't0009'"),
        ]:
            assert said in steer(*words, status=2)
        assert "trains x=7 label=b" in steer("--add", "x=7", "label=b")
        assert "a waiting trial has these settings" in steer("--add", "x=7.0", "label=b", status=2)
        steer("--stop", "t0001")
        wait_until(lambda: statuses() == ["stopped", "completed", "interrupted"], launch)
        assert "t0002 has ended already, as completed" in steer("--stop", "t0002", status=2)
        steer("--finish")
        Path("hold").unlink()
        assert "finished on request" in finish(launch).stderr
    assert statuses() == ["stopped", "completed", "completed"] and len(load_results(OUT).confirmation) == 1
    assert "no sweep is running" in steer("--finish", status=2) and not list(Path(OUT, "requests").iterdir())
    run("sweep.yaml")
    assert statuses() == ["stopped", *["completed"] * 3]


@pytest.mark.slow
def test_requests_outlast_a_kill():
    with held_sweep():
        steer("--add", "x=1"), steer("--add", "x=2"), steer("--stop", "t0001")
        wait_until(lambda: len(statuses()) == 2)
    with Launch([*LOCAL_SWEEP, "sweep.yaml"]) as launch:
        wait_until(lambda: len(events(OUT, "start")) == 3, launch)
        steer("--finish")
    Path("hold").unlink()
    run("sweep.yaml")
    assert statuses() == ["stopped", "completed"]
    run("sweep.yaml")
    trials = load_results(OUT).trials.sort_values("trial_id")
    assert trials.x.tolist()[1:3] == [1, 2] and statuses() == ["stopped", *["completed"] * 4]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", ["before the record", "before the answer"])
def test_a_request_takes_effect_once_wherever_the_driver_dies(moment, without_ray, monkeypatch):
    def die(*_, **__):
        raise Killed

    write("task.py", "import time\ndef train(x, label):\n    time.sleep(0.1)\n    return {'val_loss': x}")
    run_sweep(SWEEP | {"run_cap": 1})
    name, record = requests.ask(Folder(OUT), requests.Request(action="add", words=["x=5"])), Recorder.write
    with monkeypatch.context() as patch, pytest.raises(Killed):
        if moment == "before the answer":
            patch.setattr(requests, "answer", die)
        else:
            patch.setattr(
                Recorder, "write", lambda own, event, **rest: (die if event == "steer" else record)(own, event, **rest)
            )
        run_sweep(SWEEP)
    results = run_sweep(SWEEP)
    assert (results.trials.x == 5).sum() == len(events(OUT, "steer")) == 1 and len(results.trials) == 4
    assert requests.take_answer(Folder(OUT), name).accepted and not requests.waiting(Folder(OUT))


def test_a_paused_trial_that_is_stopped_never_goes_on(without_ray, monkeypatch):
    def stop_the_first_to_pause(_, work):
        if work.trial.paused and not stopped:
            stopped.append(work.trial.id)
            requests.ask(Folder(OUT), requests.Request(action="stop", words=stopped))

    stopped = []
    monkeypatch.setattr("sweeps.controller.display.Display.on_trial_end", stop_the_first_to_pause)
    monkeypatch.setattr("sweeps.controller.steering._SECONDS_BETWEEN_LOOKS", 0.001)
    sweep = {
        "task": BLOBS,
        "parameters": {"lr": [0.1, 0.03, 0.01, 0.003, 0.001, 0.0003], "delay": 0.01},
        "training": {"epochs": 9},
    }
    sweep |= {"method": "bayes", "epoch_budget": 999, "early_terminate": True}
    trials = run_sweep(sweep).trials
    assert trials.trial_id[trials.status == "stopped"].tolist() == stopped
    run_sweep(sweep | {"early_terminate": False})
    assert not started_in_last_launch(OUT)
