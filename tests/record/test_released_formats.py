"""Folders that releases wrote, which every later one must open whole. Add to them; never change one."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

from sweeps import load_results, run_sweep
from sweeps.record.journal import FORMAT_VERSION
from tests.helpers import report, started_in_last_launch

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
