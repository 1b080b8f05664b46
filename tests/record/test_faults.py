"""Trials that go wrong, and storage that does."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sweeps import SweepError, load_results, run_sweep
from sweeps.record.journal import FORMAT_VERSION
from sweeps.record.lock import lock
from sweeps.record.storage import Folder
from tests.helpers import BLOBS, events, report, snapshot, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
GRID = {"task": BLOBS, "parameters": {"lr": [0.001, 0.01, 0.1]}, "training": {"epochs": 3}}


def test_a_misspelt_metric_ends_the_sweep_at_the_first_evaluation():
    with pytest.raises(
        SweepError, match="train_loss, train_accuracy, val_loss, val_accuracy. Did you mean `val_loss`"
    ) as caught:
        run_sweep(GRID | {"metric": "valid_loss"})
    assert (caught.value.exit_status, len(events(OUT, "start"))) == (2, 1)


def test_it_gives_up_when_the_first_three_fail_alike_and_goes_on_once_mended():
    write("task.py", Path(BLOBS).read_text())
    sweep = GRID | {"task": "task.py", "parameters": {"hidden": [1, 2, 3, 4, 5, 6], "fault": "raise"}}
    with pytest.raises(SweepError, match="first 3 trials failed alike") as caught:
        run_sweep(sweep)
    assert str(caught.value).count("Traceback") == 1
    assert "in misbehave" in str(caught.value)
    assert "trainables" not in str(caught.value)
    assert (caught.value.exit_status, len(events(OUT, "start"))) == (1, 3)
    write("task.py", Path(BLOBS).read_text().replace('raise ValueError("planted error")', "pass"))
    assert set(run_sweep(sweep).trials.status) == {"completed"}


def test_one_bad_value_does_not_make_it_give_up():
    trials = run_sweep(GRID | {"parameters": {"hidden": [1, 2, 3, 4], "fault": ["raise", "none"]}}).trials
    assert trials.status.tolist() == ["completed"] * 4 + ["failed"] * 4


def test_a_torn_last_line_does_not_count():
    whole = run_sweep(GRID)
    journal = next(OUT.glob("record/*.jsonl"))
    journal.write_bytes(journal.read_bytes().rsplit(b"\n", 2)[0][:-40])
    assert len(load_results(OUT).epochs) == 8
    assert run_sweep(GRID).epochs.equals(whole.epochs)


def test_damage_in_the_middle_is_named():
    run_sweep(GRID)
    journal = next(OUT.glob("record/*.jsonl"))
    journal.write_bytes(journal.read_bytes().replace(b'"event":"start"', b"?", 1))
    assert "launch-0001.jsonl:3: the record is damaged" in report(OUT, status=2).stderr


def test_a_second_launch_is_refused():
    with lock(Folder(OUT)), pytest.raises(SweepError, match=f"in use by another launch \\(process {os.getpid()}"):
        run_sweep(GRID)


@pytest.fixture
def small_disk():
    Path("disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", "disk"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield lambda option: subprocess.run(["mount", "-o", f"remount,{option}", "disk"], check=True)
    subprocess.run(["umount", "--lazy", "disk"], check=True)


@pytest.mark.parametrize("room", [0, 8_192, 40_960])
def test_a_full_disk_damages_nothing(small_disk, room):
    more = GRID | {"parameters": {"lr": [0.001, 0.01, 0.1, 0.2, 0.3, 0.4]}}
    first = run_sweep(GRID, output="disk/out")
    Path("disk/filler").write_bytes(bytes(shutil.disk_usage("disk").free - room))
    with pytest.raises(SweepError, match="No space left on device. Make room"):
        run_sweep(more, output="disk/out")
    assert load_results("disk/out").epochs.head(9).equals(first.epochs)
    small_disk("size=40m")
    assert run_sweep(more, output="disk/out").trials.status.tolist() == ["completed"] * 6


def test_a_read_only_folder_is_refused_and_still_opens(small_disk):
    run_sweep(GRID, output="disk/out")
    small_disk("ro")
    with pytest.raises(SweepError, match="Read-only file system"):
        run_sweep(GRID, output="disk/out")
    assert "Winner" in report("disk/out", "--output", "copy").stdout
    assert Path("copy/best.pt").read_bytes() == Path("disk/out/best.pt").read_bytes()


def test_a_newer_format_is_refused_untouched():
    run_sweep(GRID)
    write(OUT / "record/format.json", {"version": FORMAT_VERSION + 1})
    before = snapshot(OUT)
    for attempt in (lambda: run_sweep(GRID), lambda: run_sweep(GRID, fresh=True), lambda: load_results(OUT)):
        with pytest.raises(SweepError, match="Upgrade ray-sweeps"):
            attempt()
    assert snapshot(OUT) == before
