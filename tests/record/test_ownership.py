"""No command deletes, moves or replaces a file that it did not write, and none shows a secret."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.local import LocalBackend
from sweeps import SweepError, run_sweep
from sweeps.masking import Mask
from sweeps.record.storage import Folder
from tests.helpers import report, run, snapshot, write

SWEEP = {"program": "train.py", "parameters": {"x": [1, 2]}}
TOKEN = "hf_0123456789abcdef"


@pytest.fixture(autouse=True)
def with_a_script(monkeypatch, in_scratch_folder):
    monkeypatch.setattr("sweeps.launch.RayBackend", LocalBackend)
    write("train.py", "import sys\nprint('val_loss =', sys.argv[-1][4:])")


@pytest.mark.parametrize("name", ["trials/t0001/model.pt", "logs/trials/mine.log", "best.pt"])
def test_a_first_run_refuses_a_folder_with_files_under_our_names(name):
    write(f"out/{name}", "mine")
    with pytest.raises(SweepError, match="that no sweep wrote"):
        run_sweep(SWEEP, output="out")
    assert list(snapshot("out").values()) == [b"mine"]


def test_the_users_files_stay_through_a_second_launch_and_fresh():
    write("out/logs/server.log", "mine"), write("out/trials/notes.txt", "mine")
    run_sweep(SWEEP, output="out")
    write("out/best.pt", "mine"), write("out/runs.csv", "mine")
    run_sweep(SWEEP, output="out"), run_sweep(SWEEP, output="out", fresh=True)
    for name in ("logs/server.log", "trials/notes.txt", "best.pt", "runs.csv"):
        assert Path("out", name).read_text() == "mine"
    assert Path("out/set-aside/1/logs/trials/t0001.log").exists()


def test_a_report_replaces_only_an_earlier_report():
    run_sweep(SWEEP, output="out")
    write("paper/best.pt", "mine")
    report("out", "--output", "paper"), report("out", "--output", "paper")
    write("paper/trials.csv", "edited")
    before = snapshot("paper")
    assert "holds a trials.csv that no report wrote" in report("out", "--output", "paper", status=2).stderr
    assert snapshot("paper") == before and Path("paper/best.pt").read_text() == "mine"


def test_best_yaml_runs_the_code_of_the_checkout_that_it_is_in(monkeypatch):
    write("first/train.py", Path("train.py").read_text())
    run_sweep(write("first/sweep.yaml", SWEEP), output="first/results/sweep")
    shutil.copytree("first", "second")
    write("second/train.py", "print('val_loss=77')")
    assert run_sweep("second/results/sweep/best.yaml").best.score == 77


def test_only_a_disk_with_little_room_counts_as_the_full_one(monkeypatch):
    for free, is_full in ((2**20, True), (2**38, False)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(total=2**40, free=free))
        assert Folder(".").is_nearly_full() == is_full


def test_a_secret_is_in_nothing_that_is_printed_or_stored():
    source = """
        import os, sys
        print(sys.argv, os.environ["HUB_API_KEY"])
        if "--x=2" in sys.argv:
            sys.exit(f"error: unrecognized arguments: {sys.argv[1]}")
        print("val_loss=1")
    """
    write("train.py", source)
    file = write("sweep.yaml", SWEEP | {"command": ["${interpreter}", "${program}", "--t=${envvar:T}", "${args}"]})
    secrets = {"T": TOKEN, "HUB_API_KEY": TOKEN[::-1]}
    said = [run(file, "--dry-run", env=secrets), run(file, env=secrets), report("results/sweep", "--trial", "t0002")]
    texts = [
        *(each.stdout + each.stderr for each in said),
        *(data.decode(errors="replace") for data in snapshot("results").values()),
    ]
    assert not [text for text in texts if TOKEN in text or TOKEN[::-1] in text]
    assert "--t=${envvar:T}" in texts[0] and "--t=${envvar:T}" in texts[2]


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_a_secret_is_masked_wherever_the_stream_is_cut(size):
    mask, data, shown, held = Mask({"T": TOKEN, "N": "12345678"}, {}), f"é hf_ {TOKEN} 12345678 hf_0".encode(), b"", b""
    for start in range(0, len(data), size):
        ready, held = mask.split(held + data[start : start + size])
        shown += ready
    assert (shown + held).decode() == "é hf_ ${envvar:T} 12345678 hf_0"
