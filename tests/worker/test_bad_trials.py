"""A trial that crashes, hangs, exits or floods its output fails alone, with its own log, and leaves no process."""

import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import SWEEP, Launch
from sweeps import load_results
from sweeps.worker.log import HEAD_BYTES, TAIL_BYTES
from tests.helpers import BLOBS, LOCAL_SWEEP, events, finish, run, wait_until, write

OUT = Path("results/sweep")
TASK = """
    import ctypes, os, subprocess, sys, time

    print("imported")

    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    def stuck_here():
        time.sleep(999)

    def train(report, fault):
        print("first", fault)
        print("second", file=sys.stderr)
        subprocess.run(["sh", "-c", f"echo third; setsid sleep 999 & echo $! > pids/{fault}"])
        if fault == "crash":
            ctypes.string_at(0)
        if fault == "hang":
            stuck_here()
        if fault == "exit":
            sys.exit(3)
        if fault == "vanish":
            os._exit(0)
        if fault == "mute":
            raise Mute
        if fault == "cuda":
            raise RuntimeError("CUDA error: device-side assert triggered")
        if fault == "flood":
            for _ in range(40_000):
                print("x" * 999)
            print("the end")
        return {"val_loss": 1}
"""
ERRORS = {
    "none": "",
    "flood": "",
    "crash": "crashed with SIGSEGV",
    "hang": "ran past trial_timeout (12 s)",
    "exit": "sys.exit(3)",
    "vanish": "exited with status 0",
    "mute": "Mute",
    "cuda": "device-side assert",
}


def gone(name):
    return not psutil.pid_exists(int(Path("pids", name).read_text()))


@pytest.mark.parametrize(
    ("method", "command"),
    [("fork", LOCAL_SWEEP), pytest.param("spawn", LOCAL_SWEEP, marks=pytest.mark.slow), ("fork", SWEEP)],
    ids=["fork", "spawn", "ray"],
)
def test_each_fails_alone(method, command):
    write("task.py", TASK)
    sweep = {
        "task": "task.py",
        "parameters": {"fault": list(ERRORS)},
        "trial_timeout": "12s",
        "share": ["pids"],
        "resources": {"start_method": method},
    }
    launch = Launch([*command, write("sweep.yaml", sweep)])
    ended = wait_until(lambda: events(OUT, "end"), launch)[0]["trial"]
    assert gone(next(each for each in events(OUT, "trial") if each["trial"] == ended)["parameters"]["fault"])
    finish(launch)
    assert len(events(OUT, "start")) == len(ERRORS)
    logs = {}
    for trial in load_results(OUT).trials.fillna({"error": ""}).itertuples():
        assert trial.status == ("failed" if ERRORS[trial.fault] else "completed")
        assert ERRORS[trial.fault] in trial.error
        logs[trial.fault] = (OUT / f"logs/trials/{trial.trial_id}.log").read_text()
        assert logs[trial.fault].startswith(f"imported\nfirst {trial.fault}\nsecond\nthird\n")
        assert gone(trial.fault)
    assert "in stuck_here" in logs["hang"]
    assert "in string_at" in logs["crash"]
    assert len(logs["flood"]) < HEAD_BYTES + TAIL_BYTES + 200
    assert "bytes are left out here" in logs["flood"]
    assert logs["flood"].endswith("the end\n")


@pytest.mark.parametrize("command", [LOCAL_SWEEP, SWEEP], ids=["local", "ray"])
def test_the_log_is_live_and_a_killed_driver_leaves_no_process(command):
    write("task.py", TASK)
    log = OUT / "logs/trials/t0001.log"
    with Launch(
        [*command, write("sweep.yaml", {"task": "task.py", "parameters": {"fault": "hang"}, "share": "pids"})]
    ) as launch:
        wait_until(lambda: log.exists() and "third" in log.read_text(), launch)
        launch.kill()
        assert not launch.survivors()


@pytest.mark.slow
def test_a_stuck_rank_gets_a_notice_and_then_the_timeout():
    parameters = {"delay": [0, 999], "rank": 1}
    sweep = {
        "task": BLOBS,
        "parameters": parameters,
        "trial_timeout": 25,
        "resources": {"workers": 2},
        "training": {"epochs": 1},
    }
    script = f"import sweeps, sweeps.controller.jobs as jobs; jobs.SILENCE_SECONDS = 15; sweeps.run_sweep({sweep})"
    errors = finish(Launch([sys.executable, "-c", script])).stderr
    good, stuck = load_results(OUT).trials.itertuples()
    assert (good.status, stuck.status) == ("completed", "failed")
    assert "trial_timeout" in stuck.error
    assert f"{stuck.trial_id} has been silent for 15 s" in errors
    assert (OUT / f"logs/trials/{stuck.trial_id}.rank1.log").read_text().count("in compute_loss") == 2


@pytest.mark.slow
def test_a_task_is_known_by_importing_it():
    write("library.py", Path(BLOBS).read_text())
    write("task.py", "from library import *\nprint('noise')")
    plan = run(write("sweep.yaml", {"task": "task", "parameters": {"hidden": [1, 2]}}), "--dry-run").stdout
    assert "2 trials" in plan
    assert "noise" not in plan
    for source, said in [
        ("import no_such_package", "task.py:1: importing the task raised ModuleNotFoundError"),
        ("import os; os.abort()", "crashed with SIGABRT"),
        (
            "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('data')\nparser.parse_args()",
            "name it as `program`",
        ),
        ("print('training')", "name it as `program`"),
    ]:
        write("task.py", source)
        assert said in run(write("sweep.yaml", {"task": "task.py"}), status=2).stderr
    assert not Path("results").exists()


@pytest.mark.parametrize("cwd", ["trial", "workdir"])
@pytest.mark.slow
def test_an_edit_in_mid_sweep_does_not_reach_it_and_is_seen_at_the_next_launch(cwd):
    task = """
        import importlib, json, os, subprocess, sys, time

        def train(x):
            while x == 2 and not os.path.exists("signs/edited"):
                time.sleep(0.05)
            wrapped = float(subprocess.check_output([sys.executable, "wrapper.py"]))
            return {"val_loss": x + importlib.import_module("lazy").VALUE + json.load(open("config.json")) + wrapped}
    """
    write("task.py", task), write("lazy.py", "VALUE = 10"), write("config.json", "100"), write("deep.yaml", "1000")
    write("wrapper.py", "print(open('deep.yaml').read())")
    sweep = write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}, "cwd": cwd, "share": "signs"})
    launch = Launch([*LOCAL_SWEEP, sweep])
    wait_until(lambda: events(OUT, "epoch"), launch)
    write("lazy.py", "VALUE = 20"), write("config.json", "200"), write("signs/edited", "")
    finish(launch)
    assert load_results(OUT).trials.score.tolist() == [1111, 1112]
    assert "changed (--keep-trials" in run(sweep).stderr
    assert load_results(OUT).trials.score.tolist() == [1221, 1222]
    write("deep.yaml", "2000")
    assert "deep.yaml changed" in run(sweep).stderr
    write("wrapper.py", "print(3000)")
    assert "wrapper.py changed" in run(sweep).stderr
    assert load_results(OUT).trials.score.tolist() == [3221, 3222]
