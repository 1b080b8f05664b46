"""Folders that releases wrote, which every later one must open whole. Add to them; never change one."""

import pickle
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from sweeps.record.journal import FORMAT_VERSION, encode
from tests.helpers import events, finish, report, run, snapshot, started_in_last_launch, write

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
        before = load_results("out").trials
    count, may_go_on = len(before), set(before.trial_id[before.status == "stopped"])
    results = run_sweep(KEPT / "sweep.yaml", output="out", overrides={"run_cap": count + 1, "confirm": False})
    assert len(results.trials) == count + 1
    assert set(started_in_last_launch("out")) - may_go_on == {f"t{count + 1:04d}"}


@pytest.mark.parametrize(
    ("name", "sweep", "unbroken", "statuses"),
    [
        ("format-1", "sweep.yaml", "unbroken.csv", ["completed", "interrupted"]),
        ("format-2", "sweep.yaml", "unbroken.csv", ["interrupted"]),
        ("format-3", "sweep.yaml", "unbroken.csv", ["interrupted"]),
        ("paused-format-2", "paused.yaml", "paused-unbroken.csv", ["stopped"] * 5 + ["interrupted"]),
    ],
)
def test_a_killed_folder_goes_on_from_its_checkpoints(name, sweep, unbroken, statuses, without_ray, capsys):
    shutil.copytree(KEPT / "killed", "project")
    folder, sweep, unbroken = f"project/{name}", f"project/{sweep}", pd.read_csv(f"project/{unbroken}")
    before = snapshot(f"{folder}/record")
    assert load_results(folder).trials.status.tolist() == statuses
    results = run_sweep(sweep, output=folder)
    pd.testing.assert_frame_equal(results.epochs, unbroken, check_dtype=False)
    assert len(events(folder, "epoch")) == len(unbroken)  # so no epoch was trained again
    assert all(path.read_bytes() == data for path, data in before.items() if path.suffix == ".jsonl")
    assert not list(Path(folder).glob("checkpoints/**/*progress.pt"))
    write("project/layers.py", Path("project/layers.py").read_text().replace("Tanh", "ReLU"))
    run_sweep(sweep, output=folder)
    said = capsys.readouterr().err
    assert f"{len(results.trials)} earlier trials were set aside, and stay on disk: layers.py changed" in said
    assert "starts over" not in said


@pytest.mark.parametrize(("cwd", "writes_in_workdir"), [("workdir", True), ("trial", False)])
def test_a_scripts_sweep_of_format_3_goes_on_where_it_ran(cwd, writes_in_workdir):
    shutil.copytree(KEPT / "script", "project")
    run("project/sweep.yaml", f"--output=project/in-{cwd}", "--set=parameters.x=[1, 2, 3]")
    assert load_results(f"project/in-{cwd}").trials.score.tolist() == [1, 2, 3]
    assert started_in_last_launch(f"project/in-{cwd}") == ["t0003"]
    assert Path("project/last.txt").exists() == writes_in_workdir


@pytest.mark.parametrize("program", ["program", "program_2"])
def test_a_program_written_for_an_earlier_release(program):
    shutil.copytree(KEPT, "kept")
    assert finish(Launch([sys.executable, f"kept/{program}.py"])).stdout == (KEPT / f"{program}.txt").read_text()


def test_fields_that_a_later_release_adds_are_passed_over():
    shutil.copytree(FOLDERS[-1], "out")
    later = [event | {"new": 1} for event in events("out")]
    for event in later:
        del event["crc"]
        for part in [*event.get("workers", ()), event.get("checkpoint") or {}]:
            part["new"] = 1
    Path("out/record/launch-0001.jsonl").write_bytes(b"".join(map(encode, later)))
    pd.testing.assert_frame_equal(load_results("out").trials, load_results(FOLDERS[-1]).trials)
