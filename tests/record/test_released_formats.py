"""Folders that releases wrote, which every later one must open whole. Add to them; never change one."""

import pickle
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from sweeps.record.journal import FORMAT_VERSION
from tests.helpers import events, finish, report, snapshot, started_in_last_launch, write

KEPT = Path(__file__).parent / "kept"
FOLDERS = [KEPT / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("kept", FOLDERS, ids=lambda path: path.name)
def test_the_reports_come_out_as_that_release_wrote_them(kept):
    report(kept, "--output", "now")
    for name in ("trials.csv", "epochs.csv", "workers.csv", "confirmation.csv"):
        then = pd.read_csv(kept / name)
        pd.testing.assert_frame_equal(pd.read_csv(Path("now", name))[then.columns], then)
    assert Path("now/best.pt").read_bytes() == (kept / "best.pt").read_bytes()


@pytest.mark.parametrize("kept", FOLDERS, ids=lambda path: path.name)
def test_it_resumes_and_unpickles_nothing_to_open(kept, without_ray, monkeypatch):
    shutil.copytree(kept, "out")
    with monkeypatch.context() as patch:
        for name in ("load", "loads", "Unpickler"):
            patch.setattr(pickle, name, None)
        count = len(load_results("out").trials)
    results = run_sweep(KEPT / "sweep.yaml", output="out", overrides={"run_cap": count + 1, "confirm": False})
    assert (len(results.trials), len(started_in_last_launch("out"))) == (count + 1, 1)


def test_a_format_1_folder_that_was_killed_in_mid_trial_goes_on_from_its_checkpoint(without_ray, capsys):
    shutil.copytree(KEPT / "killed", "project")
    before, sweep = snapshot("project/format-1/record"), "project/sweep.yaml"
    assert load_results("project/format-1").trials.status.tolist() == ["completed", "interrupted"]
    results = run_sweep(sweep, output="project/format-1")
    pd.testing.assert_frame_equal(results.epochs, pd.read_csv("project/unbroken.csv"), check_dtype=False)
    assert len(events("project/format-1", "epoch")) == 18
    assert all(path.read_bytes() == data for path, data in before.items() if path.suffix == ".jsonl")
    write("project/layers.py", Path("project/layers.py").read_text().replace("Tanh", "ReLU"))
    run_sweep(sweep, output="project/format-1")
    assert "3 earlier trials were set aside, and stay on disk: layers.py changed" in capsys.readouterr().err


def test_a_program_written_for_format_1s_release():
    shutil.copytree(KEPT, "kept")
    assert finish(Launch([sys.executable, "kept/program.py"])).stdout == (KEPT / "program.txt").read_text()
