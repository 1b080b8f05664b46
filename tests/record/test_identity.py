"""A row's score is what its own values and today's files give, whatever came before. SEQUENCES=5000 runs more."""

import json
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from sweeps import SweepError, load_results, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import Interrupted
from sweeps.launch import Options, launch_on
from sweeps.spec.checking import read_draft
from tests.helpers import BLOBS, events, started_in_last_launch, write
from tests.inline import backend_here

OUT = Path("results/sweep")
TASK = """
import importlib, json, os, sys
DEPTH = 1
if {deep}:
    DEPTH = 2

def train(report, x={x}, depth=DEPTH, branch="a"):  # {comment}
    sys.path.insert(0, os.path.abspath("library"))
    total = x + 10 * depth + 100 * importlib.import_module("helper").VALUE + 1000 * json.load(open("config.json"))
    total += 10**4 * int(open(f"{{branch}}.txt").read()) + 10**5 * {constant}
    if not os.path.exists("cache"):
        open("cache", "w").write(os.urandom(8).hex())
    open("cache").read()
    report({{"val_loss": total + 1, "val_size": 9}})
    report({{"val_loss": total, "val_size": 9 - x}})
"""
CHOICES = {"x": [1, 2, 3], "depth": [1, 2, 3], "branch": ["a", "b"]}
KEYS = ["metrics", "enqueue", "warm_start", "sampler"]


class World:
    """The user's folder, and beside it a plain account of what has been trained on what."""

    def __init__(self, generator, earlier):
        self.earlier = earlier
        self.random, self.parameters, self.trained = generator, {"x": [1, 2]}, Counter()
        self.files = {"deep": 0, "x": 1, "constant": 0, "comment": 0, "helper": 0, "config": 0, "a": 0, "b": 1}
        self.seen, self.keys = set(), set()

    def edit(self):
        pick, name = self.random.choice, self.random.choice([*self.files, *CHOICES, *CHOICES, "cache", *KEYS])
        if name in KEYS:
            self.keys ^= {name}
        elif name == "cache":
            Path("cache").unlink(missing_ok=True)
        elif name in CHOICES and (name != "x" or self.random.random() < 0.8):
            values = self.random.sample(CHOICES[name], pick([0, 1, 1, 2, 2]))
            self.parameters = {key: each for key, each in (self.parameters | {name: values}).items() if each}
        else:
            self.files[name] = pick([1, 2] if name == "x" else [0, 1])

    def save(self):
        files = self.files
        write("task.py", TASK.format(**files)), write("library/helper.py", f"VALUE = {files['helper']}")
        write("config.json", files["config"]), write("a.txt", files["a"]), write("b.txt", files["b"])

    def inputs(self, row):
        """All that the score of a row depends on."""
        files = self.files
        x, depth, branch = row.get("x", files["x"]), row.get("depth", 1 + files["deep"]), row.get("branch", "a")
        score = (
            x
            + 10 * depth
            + 100 * files["helper"]
            + 1000 * files["config"]
            + 10**4 * files[branch]
            + 10**5 * files["constant"]
        )
        return score, branch, files["deep"], files["x"]

    def launch(self, interrupt_at):
        self.save()
        countdown = iter(range(interrupt_at, -999, -1))
        Display.on_report = lambda *_: next(countdown) or os.kill(os.getpid(), signal.SIGINT)
        sweep = {"task": "task.py", "parameters": self.parameters, "training": {"verbose": 0}}
        optional = {
            "metrics": ["val_loss", {"name": "val_size", "goal": "minimize"}],
            "enqueue": [{name: values[-1]} for name, values in self.parameters.items()],
            "warm_start": self.earlier,
            "sampler": "optuna.samplers.RandomSampler",
        }
        sweep |= {key: optional[key] for key in self.keys}
        try:
            launch_on(backend_here, read_draft(sweep), Options(), time.time(), lambda recorder: None)
            whole = True
        except Interrupted:
            whole = False
        rows = load_results(OUT).trials.to_dict("records")
        for row in (each for each in rows if each["status"] == "completed"):
            inputs = self.inputs(row)
            assert row["score"] == inputs[0]
            self.trained[inputs] += row["trial_id"] not in self.seen
            self.seen.add(row["trial_id"])
            assert self.trained[inputs] == 1, "trained twice"
        if whole:
            grid = 1
            for values in self.parameters.values():
                grid *= len(values)
            assert [each["status"] for each in rows] == ["completed"] * grid
            assert len({self.inputs(each) for each in rows}) == grid
            for row in rows if "metrics" in self.keys else ():
                rivals = (other for other in rows if other["val_size"] <= row["val_size"])
                assert row["pareto"] == all(other["score"] >= row["score"] for other in rivals)


@pytest.mark.timeout(0)
@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow
def test_random_edits_interruptions_and_launches(part, tmp_path, monkeypatch, without_ray):
    write("other.py", "def train(x, depth, branch): return {'val_loss': -x - depth}")  # better than any true score
    run_sweep({"task": "other.py", "parameters": CHOICES}, output="earlier")
    monkeypatch.setattr(Display, "on_report", Display.on_report)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # test_power_cut.py is about those
    for seed in range(part, int(os.environ.get("SEQUENCES", 200)), 4):
        (folder := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(folder)
        world = World(generator := random.Random(seed), str(tmp_path / "earlier"))
        for _ in range(generator.randint(3, 6)):
            for _ in range(generator.randint(0, 3)):
                world.edit()
            world.launch(generator.choice([999, 999, generator.randint(0, 5)]))
        ends = Counter(each["trial"] for each in events(OUT, "end"))
        assert max(ends.values(), default=1) == 1


GRID = {"task": BLOBS, "parameters": {"lr": [0.01, 0.1]}, "training": {"epochs": 2}}


def trained():
    return len(started_in_last_launch(OUT))


def test_a_constant_that_changes_relabels_nothing_even_with_keep_trials(without_ray, capsys):
    run_sweep(GRID), run_sweep(GRID)
    for keep_trials, hidden in ((False, 256), (True, 3)):
        results = run_sweep(GRID, overrides={"parameters.hidden": hidden}, keep_trials=keep_trials)
        assert (trained(), results.load_model()[0].out_features) == (2, hidden)
        assert "hidden changed" in capsys.readouterr().err


@pytest.mark.parametrize("more", [{"weight_decay": [0.01, 0.5]}, {"validation.batch_size": [32, 5]}])
def test_a_default_that_becomes_a_parameter_counts(without_ray, more):
    run_sweep(GRID)
    assert (len(run_sweep(GRID | {"parameters": GRID["parameters"] | more}).trials), trained()) == (4, 2)


def test_a_default_that_comes_from_outside_is_seen_to_change(without_ray, monkeypatch, capsys):
    write("task.py", "import os\ndef train(x, shift=int(os.environ['SHIFT'])):\n    return {'val_loss': x + shift}")
    for shift in (1, 2):
        monkeypatch.setenv("SHIFT", str(shift))
        assert run_sweep({"task": "task.py", "parameters": {"x": [1, 2]}}).best.score == 1 + shift
    assert "shift changed" in capsys.readouterr().err


def test_depends_on_covers_what_is_not_seen_and_outputs_never_count(without_ray, capsys):
    task = """
        import os, torch

        def train(x):
            torch.save(os.urandom(4).hex(), "last.pt")
            torch.load("last.pt")
            return {"val_loss": x + len(os.listdir("data"))}
    """
    write("task.py", task), write("data/one", "1")
    sweep = {"task": "task.py", "parameters": {"x": [1, 2]}}
    run_sweep(sweep), write("last.pt", "other")
    run_sweep(sweep := sweep | {"depends_on": "data/"})
    assert trained() == 0
    write("data/one", "2")
    run_sweep(sweep)
    assert "data/one changed" in capsys.readouterr().err
    write("data/two", "2")
    assert run_sweep(sweep).best.score == 3
    with pytest.raises(SweepError, match="depends_on: there is no nowhere"):
        run_sweep(sweep | {"depends_on": ["nowhere"]})


def test_data_that_changes_in_mid_sweep_ends_the_launch(without_ray, monkeypatch):
    (
        write("task.py", "def train(x):\n    return {'val_loss': x + int(open('data.csv').read())}"),
        write("data.csv", "10"),
    )
    sweep = {"task": "task.py", "parameters": {"x": [1, 2, 3]}}
    with monkeypatch.context() as patch:
        patch.setattr(Display, "on_trial_end", lambda *_: (write("data.csv", "20"), time.sleep(0.02)))
        with pytest.raises(SweepError, match="data.csv changed while the sweep ran"):
            run_sweep(sweep)
    assert run_sweep(sweep).trials.score.tolist() == [21, 22, 23]


def test_a_new_metric_retrains_only_the_stopped_trials_that_it_favours(without_ray):
    sweep = {
        "task": BLOBS,
        "parameters": {"offset": list(range(6))},
        "training": {"epochs": 3},
        "early_terminate": True,
    }
    first = run_sweep(sweep)
    assert (first.best.offset, first.trials.status.iloc[-1]) == (0, "stopped")
    completed = set(first.trials.trial_id[first.trials.status == "completed"])
    second = run_sweep(sweep | {"metric": {"name": "val_loss", "goal": "maximize"}})
    assert (second.best.offset, second.best.status, len(second.trials)) == (5, "completed", 6)
    assert not completed & set(started_in_last_launch(OUT))
    assert json.dumps(second.best_params) == '{"offset": 5.0}'
