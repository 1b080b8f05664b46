"""The machine's faults, on a real Ray."""

import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import ROOT, SWEEP, Launch
from sweeps import load_results
from tests.helpers import BLOBS, BOWL, events, finish, run_on_ray, wait_until, write

pytestmark = pytest.mark.slow

OUT = Path("results/sweep")
SLOW = {"task": BOWL, "parameters": {"x": [1, 2, 3, 4], "pause": 0.3}}


def memory_threshold(spare):
    if psutil.virtual_memory().available < spare + 6e9:
        pytest.skip("needs more free memory")
    script = f"from ray._private.utils import get_used_memory; from ray._common.utils import get_system_memory; print((get_used_memory() + {spare}) / get_system_memory())"
    return {"RAY_memory_usage_threshold": subprocess.check_output([sys.executable, "-c", script], text=True).strip()}


def test_four_workers_under_a_memory_limit_that_fits_two():
    task = """
        import time

        def train(x):
            held = b"x" * (1500 << 20) * (4 if x == 0 else 1)
            time.sleep(60 if x == 0 else 3)
            return {"val_loss": x}
    """
    write("task.py", task)
    sweep = {
        "task": "task.py",
        "parameters": {"x": list(range(7))},
        "resources": {"cpus_per_worker": 0.25, "max_concurrent": 4},
    }
    assert "ran out of memory beside" in run_on_ray(write("sweep.yaml", sweep), env=memory_threshold(4.9e9)).stderr
    trials = load_results(OUT).trials
    assert (trials.x.tolist(), trials.status.tolist()) == ([1, 2, 3, 4, 5, 6, 0], ["completed"] * 6 + ["out_of_memory"])


def test_a_killed_loader_and_a_full_trial_dir_are_tried_again():
    task = """
        import os, signal, torch

        class Examples(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                if not os.path.exists("loader"):
                    open("loader", "w").close()
                    os.kill(os.getpid(), signal.SIGKILL)
                return index

        def train(fault):
            if fault == "disk" and not os.path.exists("disk"):
                open("disk", "w").close()
                with open("/dev/full", "w") as file:
                    file.write("weights")
            return {"val_loss": int(sum(torch.utils.data.DataLoader(Examples(), num_workers=1)))}
    """
    write("task.py", task)
    run_on_ray(
        write(
            "sweep.yaml",
            {
                "task": "task.py",
                "cwd": "workdir",
                "parameters": {"fault": ["disk", "loader"]},
                "resources": {"max_concurrent": 1},
            },
        )
    )
    assert load_results(OUT).trials.score.tolist() == [6, 6]
    assert len(events(OUT, "start")) == 4


def test_sigterm_to_every_process():
    sweep = write("sweep.yaml", SLOW)
    launch = Launch([*SWEEP, sweep])
    wait_until(lambda: events(OUT, "epoch"), launch)
    for process in reversed(launch.processes()):
        with contextlib.suppress(psutil.Error):
            process.terminate()
    assert "Run the same command" in finish(launch, 143, seconds=45).stderr  # Ray itself would wait for 60
    assert (OUT / "report.html").exists()
    run_on_ray(sweep)
    assert load_results(OUT).trials.status.tolist() == ["completed"] * 4


@pytest.mark.parametrize("victim", ["gcs_server", "raylet", "engine", "template"])
def test_a_private_ray_that_dies_is_started_again(victim):
    launch = Launch([*SWEEP, write("sweep.yaml", SLOW | {"retries": int(victim == "template")})])
    trial = psutil.Process(wait_until(lambda: events(OUT, "epoch"), launch)[0]["processes"][0])
    named = {each.name(): each for each in launch.processes()}
    (named | {"template": trial.parent(), "engine": named["raylet"].parent()})[victim].kill()
    finish(launch)
    assert load_results(OUT).trials.status.tolist() == ["completed"] * 4


@contextlib.contextmanager
def small_cluster():
    with Launch(
        [sys.executable, ROOT / "cluster/local.py", "--nodes", 3],
        stderr=None,
        cwd=ROOT,
        env={"RAY_health_check_period_ms": "1000"},
    ) as cluster:
        line = next(each for each in cluster.stdout if each.startswith("export "))
        yield cluster, dict(each.split("=") for each in line.split()[1:])


def test_a_dead_cluster_is_said_in_our_words_with_reports():
    with small_cluster() as (cluster, environment):
        launch = Launch(
            [*SWEEP, write("sweep.yaml", SLOW | {"parameters": {"x": [1, 2], "pause": 2}})], env=environment
        )
        wait_until(lambda: events(OUT, "epoch"), launch)
        cluster.kill_all()
        assert "is gone. Nothing is lost" in finish(launch, 1, seconds=45).stderr
    assert (OUT / "report.html").exists()


def test_a_node_that_is_lost_with_its_idle_actor_costs_no_retry():
    task = """
        import os, time

        def train(x, seed):
            open(f"ran-{x}", "w").close()
            while x == 2 and not os.path.exists("lost"):
                time.sleep(0.05)
            return {"val_loss": x + seed % 7 / 100}
    """
    write("task.py", task)
    sweep = {"task": "task.py", "parameters": {"x": [1, 2]}, "retries": 0, "confirm": True, "cwd": "workdir"}
    with small_cluster() as (cluster, environment):
        launch = Launch([*SWEEP, write("sweep.yaml", sweep)], env=environment)
        wait_until(lambda: events(OUT, "epoch") and Path("ran-2").exists(), launch)
        idle = wait_until(
            lambda: [each for each in cluster.processes() if each.cmdline()[:1] == ["ray::SweepTrainable"]], launch
        )[0]
        node = next(each for each in idle.parents() if each.name() == "raylet")
        for process in [node, *node.children(recursive=True)]:
            process.kill()
        write("lost", "")
        finish(launch)
    results = load_results(OUT)
    assert (results.best.x, results.confirmation.seeds.tolist()) == (1, [3, 3])


def test_a_terminal_that_closes_and_metrics_with_tunes_own_names():
    write(
        "task.py",
        Path(BOWL)
        .read_text()
        .replace(
            '{"val_loss"', '{"should_checkpoint": 1, "timesteps_total": 0.5, "done": 1, "huge": 1e308, "val_loss"'
        ),
    )
    ours, theirs = pty.openpty()
    with Launch(
        [*SWEEP, write("sweep.yaml", SLOW | {"task": "task.py"})], stdout=theirs, stderr=theirs, env={"TERM": "xterm"}
    ) as launch:
        os.close(theirs)
        wait_until(lambda: events(OUT, "epoch"), launch)
        os.close(ours)
        assert launch.wait(120) == 0
    assert len(load_results(OUT).epochs) == 24
    assert (OUT / "report.html").exists()


def test_a_budgets_stop_does_not_finish_another_epoch():
    write(
        "task.py",
        Path(BLOBS).read_text().replace("time.sleep(delay)", "time.sleep(delay); open('steps', 'a').write('.')"),
    )
    run_on_ray(write("sweep.yaml", {"task": "task.py", "parameters": {"delay": 1.0}, "time_budget": 1}))
    assert len(events(OUT, "epoch")) == 1
    assert len(Path("steps").read_text()) < 2 * 3
