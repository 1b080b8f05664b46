"""Trials do not touch each other, however their processes start."""

import sys
from pathlib import Path

import pytest

from benchmarks.harness import Launch
from sweeps import load_results
from tests.helpers import BLOBS, BOWL, finish, run, run_on_ray, write
from tests.trainables.support import curve, train
from trainables.accelerators import SWITCH

OUT = Path("results/sweep")
MESSY = """
    import argparse, json, os
    import torch
    from torch import nn
    from torch.utils.data import Dataset

    argparse.ArgumentParser().parse_args()
    os.chdir("inner")
    BACKBONE = nn.Linear(4, 8, dtype=torch.float64)
    ORDER = [len(each) for each in {"a", "bb", "ccc", "dddd"}]

    class Rows(Dataset):
        def __init__(self):
            self.inputs, self.file = torch.randn(40, 4) * torch.tensor(ORDER), open("labels", "rb", buffering=0)
        def __len__(self):
            return 40
        def __getitem__(self, index):
            return self.inputs[index], self.file.read(1)[0] % 2

    def load_data():
        print("loading", file=open("../loads.log", "a"))
        torch.set_default_dtype(torch.float64)
        return Rows()

    def build_model(train_set, mess):
        scale = getattr(json, "scale", 1.0) * (1 + torch.are_deterministic_algorithms_enabled())
        scale *= {"highest": 1, "medium": 3}[torch.get_float32_matmul_precision()] * float(os.environ.get("SCALE", 1))
        train_set.inputs.mul_(scale + mess)
        json.scale, os.environ["SCALE"] = 5.0, "7"
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("medium")
        return nn.Sequential(BACKBONE, nn.Tanh(), nn.Linear(8, 2))

    def compute_loss(model, batch):
        return nn.functional.cross_entropy(model(batch[0]), batch[1])
"""


def curves(output):
    results = load_results(output)
    assert set(results.trials.status) == {"completed"}
    joined = results.epochs.merge(results.trials[["trial_id", "mess"]])
    return {mess: part.val_loss.tolist() for mess, part in joined.groupby("mess", sort=False)}


ORDERS = [("up", [1, 2, 3], 1), ("down", [3, 2, 1], 2), ("alone", [2], 1)]


@pytest.mark.slow
def test_messy_trials_give_the_same_bits_in_any_order_alone_forked_and_spawned():
    write("task.py", MESSY), write("inner/labels", "".join(str(each * each % 7) for each in range(500)))
    found = {}
    for method in ("fork", "spawn"):
        for name, values, slots in ORDERS if method == "fork" else ORDERS[1:2]:  # a spawned trial inherits nothing
            write("loads.log", "")
            sweep = {
                "task": "task.py",
                "parameters": {"mess": values},
                "training": {"epochs": 2, "learning_rate": 0.05},
            }
            sweep["resources"] = {"start_method": method, "max_concurrent": slots}
            run(write("sweep.yaml", sweep), "--output", f"{method}-{name}")
            found[method, name] = curves(f"{method}-{name}")
            assert Path("loads.log").read_text().count("loading") == (1 if method == "fork" else len(values))
    expected = found["fork", "up"]
    assert list(found["fork", "down"]) != list(expected)
    assert len({tuple(each) for each in expected.values()}) == 3
    assert all(each == {mess: expected[mess] for mess in each} for each in found.values())


@pytest.mark.parametrize(
    ("place", "statement", "said"),
    [
        (
            "import",
            "threading.Thread(target=time.sleep, args=(999,), daemon=True, name='feeder').start()",
            "the task's import, since it has started the thread feeder",
        ),
        (
            "load_data",
            "torch.set_num_threads(2); torch.ones(2**20).add(1).sum(); torch.set_num_threads(1)",
            "load_data, since it has used torch's threads",
        ),
        ("load_data", "globals()['kept'] = torch.zeros(3).share_memory_()", "load_data, since it holds"),
    ],
)
@pytest.mark.slow
def test_where_a_fork_is_unsafe_each_trial_prepares_for_itself(place, statement, said):
    source = "import threading\n" + Path(BLOBS).read_text()
    source = (
        source + statement
        if place == "import"
        else source.replace("    generator =", f"    {statement}\n    generator =", 1)
    )
    write("task.py", source)
    done = run(write("sweep.yaml", {"task": "task.py", "parameters": {"hidden": [2, 3, 4]}, "training": {"epochs": 2}}))
    assert done.stderr.count(f"Each trial repeats {said}") == 1
    for trial in load_results(OUT).trials.itertuples():
        assert trial.val_loss == min(
            curve(train(epochs=2, batch_size=32, learning_rate=0.001, parameters={"hidden": trial.hidden}))
        )


def test_a_trial_has_its_threads_and_a_scripts_own_arguments_and_exit():
    task = """
        import argparse, signal, sys, threading
        import torch

        def train(report, x):
            argparse.ArgumentParser().parse_args()
            signal.signal(signal.SIGUSR1, print)
            torch.ones(2**20).add(1).sum()
            report({"val_loss": x, "threads": torch.get_num_threads(), "main": threading.current_thread() is threading.main_thread()})
            sys.exit(0)
    """
    write("task.py", task)
    run(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}, "resources": {"cpus_per_worker": 2}}))
    assert load_results(OUT).trials[["status", "threads", "main"]].to_numpy().tolist() == [["completed", 2, 1]] * 2


@pytest.mark.slow
def test_a_task_that_calls_ray_joins_the_sweeps():
    task = """
        import os, ray

        def train(x):
            ray.init("local", num_cpus=77)
            double = ray.remote(num_cpus=0)(lambda value: 2 * value)
            return {"val_loss": ray.get(double.remote(x)), "cpus": ray.cluster_resources()["CPU"]}
    """
    write("task.py", task)
    run_on_ray(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}}))
    trials = load_results(OUT).trials
    assert trials.score.tolist() == [2, 4]
    assert 77 not in trials.cpus.tolist()


@pytest.mark.slow
def test_two_sweeps_at_once_leave_the_programs_streams_alone():
    script = f"""
        import sys, time, sweeps
        from concurrent.futures import ThreadPoolExecutor

        sweep = {{"task": {BOWL!r}, "parameters": {{"x": [1, 2], "pause": 0.1}}, "training": {{"verbose": 0}}}}
        running, said = [ThreadPoolExecutor().submit(sweeps.run_sweep, sweep, output=name) for name in "ab"], 0
        while not all(each.done() for each in running):
            print("mine", file=sys.stderr)
            said += 1
            time.sleep(0.2)
        print(said, *(len(each.result().trials) for each in running))
    """
    done = finish(Launch([sys.executable, write("script.py", script)]))
    said, *counts = map(int, done.stdout.split())
    assert (done.stderr, counts) == ("mine\n" * said, [2, 2])


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_with_every_accelerator_off_a_sweep_survives_a_kill_with_the_same_bits(workers):
    parameters = {"lr": [0.01, 0.02], "fault": "die_once", "fault_step": 5, "rank": workers - 1}
    sweep = write(
        "sweep.yaml",
        {"task": BLOBS, "parameters": parameters, "training": {"epochs": 3}, "resources": {"workers": workers}},
    )
    assert "retry 1 of 2" in run_on_ray(sweep, env={SWITCH: "off"}).stderr
    for name in ("forked Ray workers", "a lean Ray"):
        assert f"going without {name}" in (OUT / "logs/launch-0001.log").read_text()
    assert "going without torch's" in (OUT / "logs/trials/t0001.log").read_text()
    run_on_ray(sweep, "--output", "on")
    assert "going without" not in Path("on/logs/launch-0001.log").read_text()
    assert (OUT / "epochs.csv").read_bytes() == Path("on/epochs.csv").read_bytes()


@pytest.mark.slow
def test_open_is_as_the_built_in_and_templates_import_the_compiler_once_a_trial_has():
    task = """
        import pickle, sys, torch

        class Reader:
            opener = open

        def train(x):
            assert Reader().opener("sweep.yaml").read(1) == "{" and pickle.loads(pickle.dumps(open)) is open
            had_compiler = "torch._dynamo" in sys.modules
            torch.optim.SGD([torch.zeros(1)])
            return {"val_loss": x, "had_compiler": had_compiler + 0, "has_compiler": ("torch._dynamo" in sys.modules) + 0}
    """
    write("task.py", task)
    run(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2, 3]}, "resources": {"max_concurrent": 1}}))
    epochs = load_results(OUT).epochs.sort_values("trial_id")
    assert (epochs.had_compiler.tolist(), epochs.has_compiler.tolist()) == ([0, 1, 1], [1, 1, 1])
