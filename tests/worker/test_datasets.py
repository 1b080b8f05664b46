"""What a sweep makes of datasets that depend on their trial, their epoch or their files."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sweeps import load_results, run_sweep
from tests.helpers import BLOBS, events, report, run, write
from tests.trainables.support import curve, task_of, train

DEPENDENT = """
import os, time, torch, package.config
LEVELS = [0.0]
class Points(torch.utils.data.Dataset):
    shared = own = 0.0
    def __len__(self): return 64
    def __getitem__(self, index):
        time.sleep(0.0003)
        with open("reads", "a") as file: file.write(".")
        values = [index / 64 + (float({read}) if index in {affected} else 0)]
        return dict(inputs=values, labels=values)
def collate(examples):
    for example in examples:
        example["labels"][0] *= 2  # which is the inputs' list too
    return torch.tensor([example["inputs"] for example in examples])
def depend(level):
    {write}
def load_data({load_data}):
    global DATA
    DATA = Points()
    depend([0, {load_data}][-1])
    return DATA, Points()
def build_model({build_model}):
    [depend(level) for level in [{build_model}]]
    return torch.nn.Linear(1, 1)
def build_optimizer(model, lr, {build_optimizer}):
    [depend(level) for level in [{build_optimizer}]]
    return torch.optim.SGD(model.parameters(), lr)
def compute_loss(model, batch, {compute_loss}):
    [depend(level) for level in [{compute_loss}]]
    return (model(batch) - batch).square().mean()
"""
CHANNELS = [
    ("LEVELS[0] = level", "LEVELS[0]"),
    ("package.config.LEVEL = level", "package.config.LEVEL"),
    ("Points.shared = level", "self.shared"),
    ("DATA.own = level", "self.own"),
    ("os.environ['LEVEL'] = str(level)", "os.environ['LEVEL']"),
    ("open('level', 'w').write(str(level))", "open('level').read()"),
]
FUNCTIONS = ["load_data", "build_model", "compute_loss", "build_optimizer"]


def dependent_sweep(channel, function, affected, share):
    """Its epochs, and how many examples it read."""
    takes = {name: "level" * (name == function) for name in FUNCTIONS}
    write("package/__init__.py", ""), write("package/config.py", "LEVEL = 0"), write("reads", "")
    task = write("task.py", DEPENDENT.format(write=channel[0], read=channel[1], affected=affected, **takes))
    training = {"epochs": 2, "batch_size": 8, "share_data": share}
    sweep = {"task": str(task), "parameters": {"level": [1, 2], "lr": [0.01, 0.1]}, "training": training}
    return run_sweep(sweep, output=tempfile.mkdtemp(dir=".")).epochs, Path("reads").stat().st_size


@settings(max_examples=12, phases=[Phase.generate])
@given(st.sampled_from(CHANNELS), st.sampled_from(FUNCTIONS), st.sets(st.integers(0, 63), min_size=1, max_size=3))
@pytest.mark.slow
def test_auto_gives_the_bits_of_false_however_a_dataset_depends_on_its_trial(without_ray, channel, function, affected):
    if function == "build_optimizer" and "open" in channel[0]:  # neither its arguments nor a file tell trials apart
        function = "build_model"
    (shared, few), (alone, many) = (dependent_sweep(channel, function, affected, share) for share in ("auto", False))
    assert shared.equals(alone) and alone.train_loss.nunique() == len(alone)
    assert few < many


def test_true_shares_between_models_and_the_summary_says_when_it_would(without_ray):
    reads = {}
    for share in ("auto", True):
        before = set(Path().glob("tmp*"))
        _, reads[share] = dependent_sweep(("pass", "0"), "build_model", {0}, share)
        (folder,) = set(Path().glob("tmp*")) - before
        assert ("share_data: true saves" in report(folder).stdout) == (share == "auto")
    assert reads[True] < reads["auto"]


FROM_FILES = """
import time, numpy as np, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, index):
        time.sleep(0.001)
        return torch.tensor([float(open(f"rows/{index}.txt").read())])
def load_data(): return Rows(), list(torch.tensor(np.memmap("held.bin", np.float32)[:, None].tolist()))
def build_model(): return torch.nn.Linear(1, 1)
def compute_loss(model, batch): return (model(batch) - batch).square().mean()
"""


@pytest.mark.parametrize("changed", ["rows/50.txt", "held.bin"])
def test_every_trial_is_retrained_when_its_data_changes_however_it_got_it(without_ray, changed):
    for index in range(64):
        write(f"rows/{index}.txt", "1")
    np.ones(4, np.float32).tofile("held.bin")
    training = {"epochs": 1, "batch_size": 8, "shuffle": False}
    sweep = {"task": str(write("task.py", FROM_FILES)), "parameters": {"lr": [0.01, 0.1]}, "training": training}
    run_sweep(sweep)
    assert sorted(run_sweep(sweep).trials.trial_id) == ["t0001", "t0002"]
    write(changed, "2222")
    assert sorted(run_sweep(sweep).trials.trial_id) == ["t0003", "t0004"]


@pytest.mark.slow
def test_data_behind_a_warm_cache_is_seen(monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(Path(".cache").absolute()))
    write(
        "train.py",
        "import datasets\nprint('val_loss =', datasets.load_dataset('json', data_files='y.jsonl')['train'][0]['y'])",
    )
    write("y.jsonl", {"y": 1}), write("sweep.yaml", {"program": "train.py"})
    run("sweep.yaml", "--output=cold"), run("sweep.yaml")
    write("y.jsonl", {"y": 2})
    assert "y.jsonl changed" in run("sweep.yaml").stderr
    assert load_results("results/sweep").best.score == 2


def test_a_data_file_that_changed_unseen_is_named(without_ray, capsys):
    write("table.parquet", "old")
    run_sweep(sweep := {"task": BLOBS, "training": {"epochs": 1}})
    run_sweep(sweep)
    assert "table.parquet" not in capsys.readouterr().err
    write("table.parquet", "new")
    run_sweep(sweep)
    assert "Changed since the last launch: table.parquet" in capsys.readouterr().err


def test_a_copied_project_goes_on_with_its_own_code(without_ray):
    write("first/task.py", Path(BLOBS).read_text())
    file = write("first/sweep.yaml", {"task": "task.py", "parameters": {"lr": 0.1}, "training": {"epochs": 1}})
    score = run_sweep(file, output="first/results").best.score
    shutil.copytree("first", "second")
    write("second/task.py", Path(BLOBS).read_text().replace("offset=0.0", "offset=5.0"))
    report("second/results")  # which writes next.yaml again, from the record
    assert run_sweep("second/results/next.yaml").best.score == pytest.approx(score + 5)


def test_trials_from_before_an_edit_are_marked(without_ray):
    task = write("task.py", code := Path(BLOBS).read_text())
    sweep = {"task": str(task), "parameters": {"lr": [0.1]}, "training": {"epochs": 1}}
    assert "kept" not in run_sweep(sweep).trials
    write("task.py", code.replace("logits, labels)", "logits, labels) + 5"))
    results = run_sweep(sweep | {"parameters": {"lr": [0.1, 0.2]}}, keep_trials=True)
    assert results.trials.kept.tolist() == [True, False]
    said = report("results/sweep").stdout
    assert "t0001 (kept)" in said and "It was trained before an edit" in said
    write("task.py", code)
    assert "kept" not in run_sweep(sweep).trials and len(events("results/sweep", "start")) == 2


class Images(torch.utils.data.Dataset):
    """It scales in place, which is harmless in loader processes that start anew in each epoch."""

    def __init__(self):
        self.pixels, self.level = np.full((32, 1), 255, np.float32), None

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        image = self.pixels[index]
        image /= 255
        return image * np.float32(np.random.choice([-1, 1]))


class Curriculum(Images):
    def set_epoch(self, epoch):
        self.level = epoch

    def __getitem__(self, index):
        return np.float32([self.level])


def sizes(dataset, **config):
    def compute_loss(model, batch):
        return {"loss": model(batch).square().mean(), "size": batch.abs().mean()}

    task = task_of(load_data=dataset, build_model=lambda: torch.nn.Linear(1, 1), compute_loss=compute_loss)
    return curve(train(task, epochs=3, **config), "train_size")


def test_a_dataset_that_works_in_place_is_read_as_a_plain_loader_reads_it():
    assert sizes(lambda: Images(), num_workers=2, validation=False) == [1, 1, 1]


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: torch.utils.data.Subset(data, range(30))])
def test_set_epoch_is_called_before_each_epoch(wrap, num_workers):
    assert sizes(lambda: wrap(Curriculum()), num_workers=num_workers, evaluations_per_epoch=2) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("data", "config", "notice"),
    [
        (Images, {}, "The validation examples draw random numbers"),
        (
            lambda: (Curriculum(), Curriculum()),
            {"validation": False},
            "neither scored nor trained on. To train the winner",
        ),
    ],
)
def test_notices_about_validation(capsys, data, config, notice):
    sizes(lambda: data(), verbose=2, **config)
    assert capsys.readouterr().err.count(notice) == 1
