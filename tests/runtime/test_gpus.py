"""Whole sweeps on pretended GPUs, some of which are faulty."""

import os
import sys
from pathlib import Path

import pytest

from benchmarks.harness import SWEEP, Launch
from sweeps import load_results
from tests.helpers import BLOBS, events, finish, run_on_ray, wait_until, write
from tests.pretend_cuda import PretendGpus

OUT = "results/sweep"
TASK = f"""
    import os, runpy, time, torch

    blobs = runpy.run_path({BLOBS!r})
    build_model = lambda: blobs["build_model"]()
    collate = lambda examples: torch.utils.data.default_collate(examples)

    def load_data():
        with open("loads.log", "a") as file:
            print(os.getpid(), file=file)
        return blobs["load_data"]()

    def compute_loss(model, batch, megabytes=0):
        time.sleep(0.05)
        torch.empty(megabytes * 2**20, dtype=torch.uint8, device="cuda")
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        seen = {{"gpu": int(gpus[torch.cuda.current_device()]), "threads": torch.get_num_threads()}}
        return blobs["compute_loss"](model, batch) | seen
"""


def sweep_file(trials, **keys):
    write("task.py", TASK)
    parameters = {"learning_rate": [0.001 * (index + 1) for index in range(trials)]} | keys.pop("parameters", {})
    training = {"epochs": 2, "batch_size": 33}
    return write("sweep.yaml", {"task": "task.py", "parameters": parameters, "training": training} | keys)


def completed():
    trials = load_results(OUT).trials
    assert set(trials.status) == {"completed"}
    return trials


@pytest.mark.slow
def test_a_full_and_an_old_gpu_cost_no_trial():
    gpus = PretendGpus(4)
    gpus.set(1, "full"), gpus.set(2, "old")
    said = run_on_ray(sweep_file(16, resources={"cpus_per_worker": 0.5}), env=gpus.env).stderr
    assert len(trials := completed()) == 16 and set(trials.val_gpu) <= {0, 3}
    assert "other programs have filled GPU 1" in said and "cannot use GPU 2" in said and "no kernel image" in said
    assert len(Path("loads.log").read_text().split()) == 1 and set(load_results(OUT).workers.device) == {"cuda:0"}


@pytest.mark.slow
def test_two_workers_keep_off_a_faulty_gpu():
    gpus = PretendGpus(3)
    gpus.set(1, "old")
    run_on_ray(sweep_file(2, resources={"workers": 2}), env=gpus.env)
    assert completed().val_gpu.between(0.9, 1.1).all()  # the mean of 0 and 2
    assert set(load_results(OUT).workers.device) == {"cuda:0", "cuda:1"}


@pytest.mark.slow
def test_the_only_gpu_is_waited_for_and_the_sweep_ends_ready_to_resume_if_it_stays_lost():
    gpus, file = PretendGpus(1), sweep_file(3)
    gpus.set(0, "full")
    said = run_on_ray(file, "--set=resources.node_timeout=1", env=gpus.env, status=1).stderr
    assert "too few GPUs are usable: other programs have filled GPU 0" in said and not events(OUT, "end")
    gpus.set(0, "sound")
    with open("said", "w") as errors, Launch([*SWEEP, file], gpus.env, stderr=errors) as launch:
        wait_until(lambda: events(OUT, "epoch"), launch)
        gpus.set(0, "lost")
        wait_until(lambda: "for a usable GPU" in Path("said").read_text(), launch)
        gpus.set(0, "sound")
        assert launch.wait(120) == 0
    assert len(trials := completed()) == 3 and "is in use again" in Path("said").read_text()
    assert set(trials.val_threads) == {len(os.sched_getaffinity(0))}


@pytest.mark.slow
def test_a_trial_that_a_crowded_gpu_cannot_hold_moves_and_one_that_none_can_hold_gets_remedies():
    gpus = PretendGpus(2)
    gpus.set(0, "crowded")
    file = sweep_file(1, parameters={"megabytes": [600, 700, 2000]})
    said = run_on_ray(file, env=gpus.env | {"OMP_NUM_THREADS": "3"}).stderr
    trials = load_results(OUT).trials.set_index("megabytes")
    assert trials.loc[[600, 700], ["val_gpu", "val_threads"]].to_numpy().tolist() == [[1, 3]] * 2
    assert "other programs hold 537 MB" in said
    assert trials.status[2000] == "out_of_memory" and "training.strategy: fsdp" in trials.error[2000]


@pytest.mark.slow
def test_a_script_keeps_to_its_own_gpu_and_a_private_ray_to_its_own_cores():
    script = """
        import os, subprocess, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        child = f"CUDA_VISIBLE_DEVICES=0 {sys.executable} child.py"
        print("val_loss =", int(os.environ["CUDA_VISIBLE_DEVICES"] + subprocess.getoutput(child)))
    """
    write("train.py", script), write("child.py", "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")
    file, gpus = write("sweep.yaml", {"program": "train.py"}), PretendGpus(4)
    run_on_ray(file, env=gpus.env | {"CUDA_VISIBLE_DEVICES": "3"})
    assert load_results(OUT).best[["score", "memory_usage_mb"]].tolist() == [33, []]
    assert load_results(OUT).workers.memory_usage_mb.isna().all()
    slices = gpus.env | {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b,MIG-c,MIG-d,MIG-e"}
    on_one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), *SWEEP, file, "--set=resources.workers=9"]
    assert "1 node with 1 CPU and 5 GPUs" in finish(Launch(on_one_core, slices), 2).stderr


@pytest.mark.slow
def test_the_check_and_the_dry_run():
    gpus = PretendGpus(2)
    said = finish(Launch([sys.executable, "-m", "sweeps.check"], gpus.env)).stdout
    assert said.count("\nok ") == 12 and "a plain torch loop" in said
    gpus.set(0, "old")
    plan = run_on_ray(sweep_file(4), "--dry-run", env=gpus.env).stdout
    assert "from a few steps on a pretended GPU" in plan and "\nSpeed: " in plan
