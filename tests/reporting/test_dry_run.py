import contextlib
import re
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import SWEEP, Launch
from sweeps import run_sweep
from tests.helpers import BLOBS, BOWL, finish, run, snapshot, write


@pytest.mark.slow
def test_the_plan_and_the_forecast_with_no_ray_and_no_results():
    parameters = {"batch_size": [4, 16], "warmup_epochs": [0, 9], "delay": 0.02}
    sweep = {
        "task": BLOBS,
        "parameters": parameters,
        "training": {"epochs": 8, "gradient_accumulation": 2},
        "resources": {"max_concurrent": 1},
    }
    launch, names = Launch([*SWEEP, write("sweep.yaml", sweep), "--dry-run"]), set()
    while launch.poll() is None:
        with contextlib.suppress(psutil.Error):
            names |= {each.name() for each in launch.processes()}
        time.sleep(0.2)
    plan = finish(launch).stdout
    assert names
    assert not names & {"raylet", "gcs_server"}
    assert not Path("results").exists()
    assert "2 trials (grid)" in plan
    assert "2 of 4 combinations are left out" in plan
    assert "Batch 4 x 2 accumulated = 8 per update; 9 updates per epoch over 65 examples; 72 in 8 epochs." in plan
    assert "Placement: 1 at a time" in plan
    assert re.search(r"time +about \d+(\.\d)? s for 16 epochs\n +memory +about \d+ MB .*\n +disk +up to \d+ MB", plan)


def test_a_loop_of_the_tasks_own_is_planned_and_earlier_trials_are_counted(without_ray):
    run_sweep({"task": BOWL, "parameters": {"x": [1, 2]}})
    before = snapshot("results")
    plan = run(write("sweep.yaml", {"task": BOWL, "parameters": {"x": [2, 3, 4]}}), "--dry-run").stdout
    assert "holds 1 finished trial: 2 to go" in plan
    assert "1 earlier trial would be set aside" in plan
    assert "Forecast: none" in plan
    assert snapshot("results") == before


@pytest.mark.slow
def test_it_finds_a_misspelt_metric_a_failing_task_and_an_impossible_request():
    file = write("sweep.yaml", {"task": BLOBS})
    assert "Did you mean `val_loss`?" in run(file, "--dry-run", "--set", "metric=valid_loss", status=2).stderr
    assert "planted error" in run(file, "--dry-run", "--set", "parameters.fault=raise", status=2).stderr
    assert "a trial needs 999 workers" in run(file, "--dry-run", "--set", "resources.workers=999", status=2).stderr
