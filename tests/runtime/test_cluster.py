"""A cluster that is already running: the one that cluster/local.py starts."""

import re
import socket
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.harness import ROOT, SWEEP, Launch
from sweeps import load_results
from tests.helpers import (
    BLOBS,
    BOWL,
    events,
    finish,
    free_port,
    run_on_ray,
    started_in_last_launch,
    wait_until,
    write,
)

pytestmark = pytest.mark.slow

OUT = Path("results/sweep")
GPU_TASK = """
    import os, time

    def train(index):
        began = time.time()
        open(f"began-{index}", "w").close()
        while len([each for each in os.listdir() if each.startswith("began")]) < int(open("together").read()):
            time.sleep(0.05)
        return {"val_loss": index, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"]), "began": began, "ended": time.time()}
"""


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of 2 CPUs, the first with 2 declared GPUs. Gives the environment that joins it."""
    port = free_port()
    with Launch(
        [sys.executable, ROOT / "cluster/local.py", "--cpus", 2, "--gpus", 2, "--dashboard-port", port],
        stderr=None,
        cwd=ROOT,
    ) as launch:
        line = next(each for each in launch.stdout if each.startswith("export "))
        yield dict(each.split("=") for each in line.split()[1:]) | {"DASHBOARD": f"http://127.0.0.1:{port}"}
        launch.terminate()
        assert not launch.survivors(60)


def on(cluster, script):
    return finish(Launch([sys.executable, write("script.py", script)], env=cluster)).stdout


@pytest.mark.parametrize(
    ("resources", "gpus"), [({}, [0, 1]), ({"gpus_per_worker": 0.5, "cpus_per_worker": 0.5}, [0, 0, 1, 1])]
)
def test_each_trial_gets_its_own_gpu_or_its_share(cluster, resources, gpus):
    write("task.py", GPU_TASK), write("together", str(len(gpus)))
    run_on_ray(
        write(
            "sweep.yaml",
            {"task": "task.py", "cwd": "workdir", "parameters": {"index": list(range(6))}, "resources": resources},
        ),
        env=cluster,
    )
    trials = load_results(OUT).trials.sort_values("began")
    assert sorted(trials.gpu[: len(gpus)]) == gpus
    for trial in trials.itertuples():
        sharing = (trials.gpu == trial.gpu) & (trials.began <= trial.began) & (trials.ended > trial.began)
        assert sharing.sum() <= len(gpus) / 2


CPU_BUILD = pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build of torch")


@CPU_BUILD
def test_gpus_that_torch_cannot_use_are_refused_or_with_auto_left_for_every_cpu(cluster):
    write(
        "task.py",
        GPU_TASK.replace("import os,", "import torch, os,").replace(
            'int(os.environ["CUDA_VISIBLE_DEVICES"])', 'len(os.environ["CUDA_VISIBLE_DEVICES"])'
        ),
    )
    write("together", "4")
    sweep = write("sweep.yaml", {"task": "task.py", "cwd": "workdir", "parameters": {"index": list(range(4))}})
    refused = run_on_ray(sweep, "--set=resources.gpus_per_worker=1", "--output=asked", status=2, env=cluster).stderr
    assert "is built without CUDA. Install a build of torch" in refused
    assert (
        run_on_ray(sweep, env=cluster).stderr.count("is built without CUDA. So gpus_per_worker: auto uses the CPUs.")
        == 1
    )
    trials = load_results(OUT).trials
    assert trials.gpu.tolist() == [0] * 4
    assert trials.began.max() < trials.ended.min()


def test_a_trial_that_outgrows_its_share_gets_a_whole_gpu_while_others_wait(cluster):
    task = """
        import os, time

        def train(index):
            if index == 1 and not os.path.exists("failed"):
                open("failed", "w").close()
                raise RuntimeError("CUDA out of memory")
            while open("results/sweep/record/launch-0001.jsonl").read().count('"runner"') < 5 and index != 1:
                time.sleep(0.05)  # until the large one is tried again, after the four first starts
            began = time.time()
            open(f"began-{index}", "w").close()
            while time.time() < began + (1 if os.path.exists("began-1") else 5):
                time.sleep(0.05)
            return {"val_loss": index, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"]), "began": began, "ended": time.time()}
    """
    write("task.py", task)
    resources = {"gpus_per_worker": 0.5, "cpus_per_worker": 0.5}
    keys = {"parameters": {"index": list(range(16))}, "enqueue": [{"index": 1}], "resources": resources}
    sweep = write("sweep.yaml", {"task": "task.py", "cwd": "workdir"} | keys)
    assert "ran out of memory in 0.5 of a GPU. Trying it again with 1." in run_on_ray(sweep, env=cluster).stderr
    trials = load_results(OUT).trials
    large = trials.set_index("index").loc[1]
    assert ((trials.gpu == large.gpu) & (trials.began < large.ended) & (trials.ended > large.began)).sum() == 1
    assert large.began < trials.began.max()


def test_a_share_that_no_node_could_widen_ends_only_its_trial(cluster):
    resources = {"workers": 3, "gpus_per_worker": 0.5, "cpus_per_worker": 0.5}
    task = "import sweeps.worker.trial as trial; trial.claim_gpu = lambda *_: None  # these GPUs are only declared\n"
    write("task.py", task + Path(BLOBS).read_text())
    sweep = write("sweep.yaml", {"task": "task.py", "parameters": {"fault": "memory"}, "resources": resources})
    assert (
        "the nodes cannot hold 3 workers with 0.5 CPU and 1 GPU each" in run_on_ray(sweep, status=1, env=cluster).stderr
    )
    assert load_results(OUT).trials.status.tolist() == ["out_of_memory"]


def test_after_stops_errors_and_kills_the_next_trial_runs_and_every_cpu_comes_back(cluster):
    cases = "(fault == 'none') or (offset == 0)"
    parameters = {"fault": ["none", "raise", "nan", "die_once"], "offset": [0, 5, 6, 7], "rank": 1, "fault_step": 5}
    sweep = {"task": BLOBS, "parameters": parameters, "constraints": [cases], "early_terminate": {"min_iter": 2}}
    sweep |= {"training": {"epochs": 3}, "resources": {"workers": 2, "gpus_per_worker": 0, "max_concurrent": 1}}
    # In a job that goes on afterwards, since the end of a job would free all that it holds.
    script = f"""
        import time, ray, sweeps
        ray.init(log_to_driver=False)
        sweeps.run_sweep({sweep!r})
        for _ in range(100):
            time.sleep(0.1)
            if ray.available_resources().get("CPU") == 4:
                break
        print(ray.available_resources().get("CPU"), {{each["state"] for each in ray.util.placement_group_table().values()}})
    """
    assert on(cluster, script) == "4.0 {'REMOVED'}\n"
    trials = load_results(OUT).trials
    faulty = trials[trials.fault != "none"].set_index("fault")
    assert faulty.status.to_dict() == {"raise": "failed", "nan": "diverged", "die_once": "completed"}
    assert faulty.error["raise"] == "ValueError: planted error (on rank 1)"
    assert set(trials.status[trials.fault == "none"]) == {"completed", "stopped"}
    assert Path("died").exists()


def test_waiting_trials_are_demand_that_an_autoscaler_sees(cluster):
    sweep = {
        "task": BOWL,
        "parameters": {"x": [1, 2, 3, 4, 5], "pause": 100},
        "resources": {"cpus_per_worker": 2, "gpus_per_worker": 0},
    }
    script = """
        import os, time
        from ray.autoscaler.v2.sdk import get_cluster_status
        for _ in range(200):
            demand = get_cluster_status(os.environ["RAY_ADDRESS"]).resource_demands.placement_group_demand
            count = sum(each.count for row in demand for each in row.bundles_by_count if each.bundle == {"CPU": 2})
            if count >= 3:
                break
            time.sleep(0.2)
        print(count)
    """
    with Launch([*SWEEP, write("sweep.yaml", sweep)], env=cluster) as launch:
        wait_until(lambda: len(events(OUT, "start")) == 2, launch)
        assert on(cluster, script) == "3\n"


def test_a_wait_says_what_it_waits_for(cluster):
    script = f"""
        import threading, ray, sweeps
        ray.init(log_to_driver=False)
        hog = ray.util.placement_group([{{"CPU": 2}}] * 2)
        hog.wait()
        class Terminal:
            def write(self, text):
                if text.startswith("Waiting"):
                    open("said", "w").write(text)
                    ray.util.remove_placement_group(hog)
            flush = isatty = lambda self: False
        import sys; sys.stderr = Terminal()
        print(len(sweeps.run_sweep({{"task": {BOWL!r}}}).trials))
    """
    assert on(cluster, script) == "1\n"
    assert "room for 1 worker with 1 CPU and 1 GPU" in Path("said").read_text()


def test_ray_job_submit(cluster):
    write("job/task.py", Path(BOWL).read_text())
    write("job/sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}})
    ray = Path(sys.executable).with_name("ray")
    command = [
        ray,
        "job",
        "submit",
        "--address",
        cluster["DASHBOARD"],
        "--working-dir",
        "job",
        "--",
        *SWEEP,
        "sweep.yaml",
        "--output",
        OUT.absolute(),
    ]
    assert (
        "Winner"
        in finish(Launch(command, env={name: value for name, value in cluster.items() if name != "RAY_ADDRESS"})).stdout
    )
    assert len(load_results(OUT).trials) == 2


def test_bad_input_is_reported_before_any_training(cluster):
    sweep = write("sweep.yaml", {"task": BOWL})
    assert "Set RAY_AUTH_TOKEN" in run_on_ray(sweep, status=2, env=cluster | {"RAY_AUTH_TOKEN": "wrong"}).stderr
    assert "Set RAY_AUTH_TOKEN" in run_on_ray(sweep, "--address", cluster["RAY_ADDRESS"], status=2).stderr
    assert "cannot join a Ray cluster" in run_on_ray(sweep, "--address", f"127.0.0.1:{free_port()}", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert (
            "cannot join a Ray cluster"
            in run_on_ray(sweep, "--address", f"127.0.0.1:{silent.getsockname()[1]}", status=2, env=cluster).stderr
        )
    said = run_on_ray(
        sweep, "--set=resources.cpus_per_worker=3", "--set=resources.node_timeout=2s", status=2, env=cluster
    )
    assert "Waiting up to 2 s (resources.node_timeout) for nodes that can hold 1 worker with 3 CPUs" in said.stderr
    assert "4 CPUs (at most 2 on one) and 2 GPUs (at most 2 on one) after 2 s of waiting" in said.stderr
    assert not events(OUT, "start")


def test_a_task_that_only_the_workers_can_import_is_read_from_its_source(cluster):
    task = """
        import os
        if os.environ.get("ON_THE_DRIVER"):
            import only_on_the_workers

        def train(x, scale=2):
            return {"val_loss": x * scale}
    """
    write("task.py", task)
    sweep = write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}, "resources": {"gpus_per_worker": 0}})
    run_on_ray(sweep, env=cluster | {"ON_THE_DRIVER": "1"})
    assert load_results(OUT).trials.score.tolist() == [2, 4]


def test_our_own_packages_are_whole_on_the_nodes_and_none_of_the_users_code(cluster):
    """Ray puts `sweeps` and `trainables` in a folder each."""
    write("train.py", "import sweeps, trainables.optim.warmup_cosine\nsweeps.log({'val_loss': 3})")
    write("task.py", "def train(report, x):\n    report({'val_loss': 1 / x})")
    cpus = {"parameters": {"x": [0, 1]}, "resources": {"gpus_per_worker": 0}}
    run_on_ray(write("sweep.yaml", {"program": "train.py"} | cpus), env=cluster)
    assert load_results(OUT).trials.score.tolist() == [3, 3]
    assert list(events(OUT, "files")[0]["read"]) == ["train.py"]
    run_on_ray(write("sweep.yaml", {"task": "task.py"} | cpus), "--fresh", env=cluster)
    (failure,) = [each["end"] for each in events(OUT, "end") if each["end"]["status"] == "failed"]
    assert re.findall(r'File ".*/(.*)"', failure["traceback"]) == ["task.py"]


def test_a_library_that_ray_uploads_is_held_to_the_drivers_copy(cluster):
    """The earlier upload stays on the nodes, unchanged."""
    write("work/task.py", "def train():\n    import mine, unseen\n    return {'val_loss': mine.VALUE}")
    write("elsewhere/unseen/__init__.py", "")
    script = """
        import contextlib, sys, ray, sweeps
        ray.init(log_to_driver=False, runtime_env={"py_modules": ["mine", "elsewhere/unseen"]})
        sweep = {"task": "task.py", "workdir": "work", "resources": {"gpus_per_worker": 0}}
        with contextlib.redirect_stderr(sys.stdout):
            sweeps.run_sweep(sweep, output="results/sweep")
    """
    for value, trained in [(1, ["t0001"]), (1, []), (2, ["t0002"])]:
        write("mine/__init__.py", f"VALUE = {value}")
        said = on(cluster, script)
        assert (started_in_last_launch(OUT), load_results(OUT).trials.score.tolist()) == (trained, [value])
        assert ("Trials read unseen/__init__.py, which the driver cannot find" in said) == bool(trained)
    assert "mine/__init__.py changed" in said
