"""A launch's temporary files are its user's alone, and none outlasts the next launch."""

import os
import stat
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.harness import SWEEP, Launch
from sweeps.worker.forking.scratch import PrivateFolder, long_tmpdir_notice, remove_abandoned, short_temporary_folder
from tests.helpers import BLOBS, BOWL, events, run, wait_until, write


@pytest.fixture
def tmpdir_of_its_own(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.mark.slow
def test_nobody_else_can_enter_rays_folder_and_the_next_launch_removes_it_after_a_kill(tmpdir_of_its_own):
    with Launch([*SWEEP, write("slow.yaml", {"task": BOWL, "parameters": {"x": [1, 2], "pause": 5}})]) as launch:
        wait_until(lambda: events("results/slow", "start"), launch)
        (sockets,) = tmpdir_of_its_own.glob("sweeps-*/**/session_2*/sockets")
        assert {stat.S_IMODE(folder.stat().st_mode) for folder in tmpdir_of_its_own.glob("sweeps-*")} == {0o700}
        for process in launch.processes():  # so that none tidies up when it sees another end
            process.suspend()
    assert sockets.exists()
    time.sleep(2)
    run(write("sweep.yaml", {"task": BOWL}))
    assert not list(tmpdir_of_its_own.glob("sweeps-*"))


def test_a_folder_in_use_is_not_taken_for_abandoned(tmpdir_of_its_own):
    folder = PrivateFolder()
    for path in Path(folder.path).iterdir():
        os.utime(path, (0, 0))
    remove_abandoned()
    assert Path(folder.path).exists()
    folder.remove()


def test_loader_processes_leave_nothing(tmpdir_of_its_own):
    rows = "def load_data():\n    return [(torch.ones(6), index % 2) for index in range(40)]\n"
    write("task.py", Path(BLOBS).read_text() + "\n" + rows)
    run(write("sweep.yaml", {"task": "task.py", "training": {"epochs": 1, "num_workers": 2}}))
    assert [path.name for path in tmpdir_of_its_own.iterdir() if "torchinductor" not in path.name] == []


def test_a_tmpdir_that_is_too_long_gets_a_notice(tmp_path):
    assert (
        f"TMPDIR ({tmp_path}) is too long"
        in run(write("sweep.yaml", {"task": BOWL}), env={"TMPDIR": str(tmp_path)}).stderr
    )


def test_a_short_link_to_a_long_tmpdir_is_passed_over(tmp_path, monkeypatch):
    Path("t").symlink_to(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", "t")
    assert short_temporary_folder() == "/tmp" and "is too long" in long_tmpdir_notice()
