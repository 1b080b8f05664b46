"""The command on a private Ray."""

import contextlib
import ipaddress
import os
import pty
import re
import signal
import sys
import threading
from pathlib import Path

import pandas as pd
import psutil
import pytest

from benchmarks.harness import ROOT, SWEEP, Launch
from benchmarks.kills import kill_and_rerun
from sweeps import load_results
from tests.helpers import BLOBS, BOWL, events, finish, install_wheel, report, run_on_ray, wait_until, write
from trainables.accelerators import SWITCH

OUT = Path("results/sweep")


def test_the_quick_start():
    done = run_on_ray(ROOT / "sweep.yaml")
    results = load_results("results/digits")
    assert results.best.val_accuracy >= 0.97
    assert set(results.trials.status) >= {"completed", "stopped"}
    assert f"Winner: {results.best.trial_id}" in done.stdout
    counts = [int(count) for count in re.findall(r"\[(\d+)/32\]", done.stderr)]
    assert counts == sorted(counts) and counts[-1] == 32
    assert not re.search(r"\x1b|INFO|WARNING", done.stdout + done.stderr)


@pytest.mark.slow
def test_faults_end_their_own_trial_and_tune_has_a_row_for_each():
    from ray import tune

    faults = ["none", "raise", "nan", "memory", "die_once"]
    parameters = {"fault": faults, "fault_step": 5}
    done = run_on_ray(write("sweep.yaml", {"task": BLOBS, "parameters": parameters, "training": {"epochs": 3}}))
    results = load_results(OUT)
    trials = results.trials.set_index("fault").loc[faults]
    assert trials.status.tolist() == ["completed", "failed", "diverged", "out_of_memory", "completed"]
    assert trials.score["die_once"] == trials.score["none"]
    assert "retry 1 of 2" in done.stderr
    assert done.stdout.count("ValueError: planted error") == 1
    table = tune.ExperimentAnalysis(str(OUT.absolute() / "tune/sweep")).dataframe()
    assert dict(zip(table["config/fault"], table.status, strict=True)) == trials.status.to_dict()
    assert len(list(OUT.glob("tune/sweep/t0*/events.out.tfevents*"))) == 5


def test_a_worker_that_always_dies_fails_its_trial_and_no_score_exits_with_1():
    sweep = {"task": BLOBS, "parameters": {"fault": "die"}, "retries": 1}
    assert "No trial gave a score" in run_on_ray(write("sweep.yaml", sweep), status=1).stderr
    assert len(events(OUT, "start")) == 2


@pytest.mark.parametrize("accelerators", ["on", "off"])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_nothing_can_leave_the_machine(workers, accelerators):
    """The suite's own guards stay on, so this shows by inspection that the product needs none of them."""
    write(
        "task.py",
        Path(BLOBS).read_text()
        + "\nPath('home').write_text(os.environ['HOME'] + ' ' + os.environ['RAY_USAGE_STATS_ENABLED'])\n",
    )
    sweep = {
        "task": "task.py",
        "parameters": {"delay": 0.2},
        "training": {"epochs": 99},
        "resources": {"workers": workers},
    }
    unset = [
        f"--unset={name}"
        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "GLOO_SOCKET_IFNAME")
    ]
    with Launch(["env", *unset, *SWEEP, write("sweep.yaml", sweep)], env={SWITCH: accelerators}) as launch:
        wait_until(lambda: events(OUT, "epoch"), launch)
        commands, addresses, homes = [], set(), set()
        for process in launch.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                commands.append(" ".join(process.cmdline()))
                if re.search(r"gcs_server|dashboard/dashboard.py", commands[-1].partition(" --")[0]):
                    homes.add(process.environ()["HOME"])
                addresses |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
        (home,) = homes
        assert home != os.environ["HOME"]
        assert not Path(home, "ray_bootstrap_config.yaml").is_symlink()
        assert Path(home, "ray_bootstrap_config.yaml").exists()
    assert any("gcs_server" in each for each in commands)
    # The look-up and the usage report both come from the dashboard's process.
    dashboards = [each for each in commands if re.search(r"dashboard/\w+\.py|DashboardHead|DashboardAgent", each)]
    assert bool(dashboards) == (accelerators == "off")
    assert addresses
    assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses), addresses
    assert Path("home").read_text() == f"{os.environ['HOME']} 0"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), pytest.param(signal.SIGTERM, 143, marks=pytest.mark.slow)]
)
def test_a_signal_ends_it_ready_to_resume(number, status):
    sweep = write(
        "sweep.yaml",
        {
            "task": BLOBS,
            "parameters": {"lr": [0.01, 0.02, 0.03, 0.04], "delay": 0.1},
            "resources": {"max_concurrent": 2},
        },
    )
    launch = Launch([*SWEEP, sweep], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len(events(OUT, "epoch")) >= 3, launch)
    assert load_results(OUT).trials.status[0] == "interrupted"
    os.killpg(launch.pid, number)  # as a terminal does, to Ray's processes too
    assert "Run the same command" in finish(launch, status).stderr
    assert set(pd.read_csv(OUT / "trials.csv").status) <= {"interrupted", "completed"}
    run_on_ray(sweep)
    assert len(events(OUT, "epoch")) == 40


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_a_kill_costs_nothing(seed):
    """tests/worker/test_isolation.py has kills with the accelerators off."""
    outcome = kill_and_rerun(seed)
    assert outcome.passed, outcome


@pytest.mark.slow
def test_a_task_that_starts_ray_at_its_import_joins_the_sweeps():
    task = """
        import os, ray
        ray.init(num_cpus=64)

        def train(x):
            return {"val_loss": x, "joined": ray.get_runtime_context().gcs_address == os.environ["RAY_ADDRESS"]}
    """
    write("task.py", task)
    sweep = write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}})
    run_on_ray(sweep)
    assert load_results(OUT).trials.joined.tolist() == [1, 1]
    assert "which a dry run does not start" in run_on_ray(sweep, "--dry-run", status=2).stderr


@pytest.mark.slow
def test_a_running_sweep_can_be_reported_on_and_not_launched_twice():
    sweep = write(
        "sweep.yaml", {"task": BOWL, "parameters": {"pause": [0, 100]}, "resources": {"cpus_per_worker": 0.5}}
    )
    with Launch([*SWEEP, sweep]) as launch:
        wait_until(lambda: events(OUT, "end"), launch)
        assert "in use by another launch" in run_on_ray(sweep, status=2).stderr
        assert "Leading" in report(OUT).stdout
    assert "has not finished" in report(OUT).stdout


def test_an_impossible_request_is_refused_before_any_training():
    errors = run_on_ray(write("sweep.yaml", {"task": BLOBS, "resources": {"gpus_per_worker": 64}}), status=2).stderr
    assert "a trial needs 1 worker with 1 CPU and 64 GPUs" in errors
    assert not events(OUT, "start")


def in_a_terminal(*arguments, env):
    ours, theirs = pty.openpty()
    launch, shown = Launch([*SWEEP, *arguments], stderr=theirs, env={"TERM": "xterm", "COLUMNS": "100"} | env), []
    os.close(theirs)

    def read():
        with contextlib.suppress(OSError):
            shown.extend(iter(lambda: os.read(ours, 65536), b""))

    reader = threading.Thread(target=read)
    reader.start()
    with launch:
        assert launch.wait(300) == 0
    reader.join()
    os.close(ours)
    return b"".join(shown).decode()


@pytest.mark.slow
def test_the_live_view_and_relative_paths():
    write("home/data/pause.txt", "0.1")
    write(
        "home/task.py",
        Path(BOWL).read_text().replace("time.sleep(pause)", "time.sleep(float(open('data/pause.txt').read()))"),
    )
    sweep = write(
        "home/sweep.yaml",
        {"task": "task.py", "parameters": {"x": [1, 2, 3, 4, 5, 6]}, "early_terminate": {"min_iter": 4}},
    )
    shown = in_a_terminal(sweep, env={"NO_COLOR": "1"})
    assert all(
        re.search(pattern, shown) for pattern in (r"running +t000\d +\d", r"#1 +t000\d", r"\d/6 trials", r" s left")
    )
    assert not re.search(r"\x1b\[[\d;]*3\dm", shown)
    assert "stopped" in set(load_results(OUT).trials.status)
    assert (
        in_a_terminal(
            sweep, "--set", "run_cap=7", "--set", "parameters.x=[1, 7]", "--set", "training.verbose=0", env={}
        )
        == ""
    )


@pytest.mark.slow
def test_run_sweep_twice_in_one_program_and_in_its_own_ray():
    script = f"""
        import os, ray, sweeps
        before = dict(os.environ)
        sweep = {{"task": {BOWL!r}, "parameters": {{"x": [1, 2]}}}}
        print(len(sweeps.run_sweep(sweep).trials), len(sweeps.run_sweep(sweep, overrides={{"parameters.y": [0, 1]}}).trials))
        print(ray.is_initialized(), [name for name in ("RAY_AUTH_TOKEN", "PYTHONPATH") if os.environ.get(name) != before.get(name)])
        ray.init("local", num_cpus=1, include_dashboard=False)
        print(len(sweeps.run_sweep(sweep, output="other").trials), ray.is_initialized())
    """
    assert finish(Launch([sys.executable, write("script.py", script)])).stdout == "2 4\nFalse []\n2 True\n"


@pytest.mark.slow
def test_an_installed_wheel_runs_a_users_task():
    site = install_wheel()
    write(
        "mine/task.py",
        "import sweeps\ndef train(x):\n    return {'val_loss': x, 'installed': '/site/' in sweeps.__file__}",
    )
    run_on_ray(write("mine/sweep.yaml", "task: task.py\nparameters: {x: [1, 2]}"), env={"PYTHONPATH": site})
    assert load_results(OUT).trials.installed.tolist() == [1, 1]
    assert (OUT / "report.html").exists()
