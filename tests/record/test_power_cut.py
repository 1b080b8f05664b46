"""All that was not synced is lost, at each point of a small sweep. And damage of other kinds."""

import contextlib
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.harness import TASKS
from sweeps import SweepError, load_results, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import InputError, Interrupted
from sweeps.record import lock as locking
from sweeps.record.storage import Folder
from tests.helpers import BLOBS, report, snapshot, wait_until, write
from tests.record.test_running_again import interrupt_after

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
GRID = {"task": BLOBS, "parameters": {"lr": [0.01, 0.1], "dropout": 0.2}, "training": {"epochs": 3}}


class Disk:
    """What a power cut would leave: the names of each folder, and the bytes of each file, as of their last sync.
    A deletion counts at once, which is the worst that could happen."""

    def __init__(self, root, monkeypatch):
        self.root, self.names, self.contents, self.states = root, {}, {}, []
        self._lock, self._open = threading.RLock(), []
        fsync, delete = os.fsync, Folder.delete
        monkeypatch.setattr(os, "fsync", lambda descriptor: self._around(self._sync, descriptor) or fsync(descriptor))
        monkeypatch.setattr(Folder, "delete", lambda *given, **named: self._around(delete, *given, **named))

    def _around(self, action, *given, **named):
        with self._lock:
            self._note()
            action(*given, **named)
            self._note()

    def _sync(self, descriptor):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        if path.is_dir():
            self.names[path] = {each.name: each.inode() for each in os.scandir(path)}
        else:
            self._open.append(open(path, "rb"))  # noqa: SIM115  so that its number is not given to another file
            self.contents[os.fstat(descriptor).st_ino] = self._open[-1].read()

    def _left(self, folder):
        for name, inode in self.names.get(folder, {}).items():
            if (path := folder / name).is_dir():
                yield from self._left(path)
            elif path.exists():
                yield path.relative_to(self.root), self.contents.get(inode, b"")

    def _note(self):
        state = dict(self._left(self.root)), Path(self.root, "epochs.log").read_text().rpartition("\n")[0]
        if state not in self.states:
            self.states.append(state)


@pytest.mark.slow
def test_a_power_cut_costs_at_most_two_epochs_a_trial(monkeypatch):
    write("task.py", (TASKS / "logged.py").read_text().replace("0.04", "0.002")), write("epochs.log", "")
    sweep = {"task": "task.py", "parameters": {"learning_rate": [0.01, 0.1]}, "training": {"epochs": 4, "verbose": 0}}
    sweep |= {"confirm": {"top": 1, "seeds": 1}, "checkpoints": {"keep_top": 1}}
    with monkeypatch.context() as patch:
        disk = Disk(Path.cwd(), patch)
        whole = run_sweep(sweep)
    weights = (OUT / "best.pt").read_bytes()
    monkeypatch.setattr("sweeps.reporting.reports.render_page", lambda *_: b"")
    assert len(disk.states) > 50
    for files, log in disk.states:
        shutil.rmtree("results")
        for path, data in files.items():
            if path.parts[0] == "results":
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        write("epochs.log", f"{log}\n".lstrip())
        write("canary.log", "")
        again = run_sweep(sweep)
        assert len(Path("canary.log").read_text().splitlines()) <= 1
        assert again.epochs.equals(whole.epochs)
        assert again.confirmation.equals(whole.confirmation)
        assert (OUT / "best.pt").read_bytes() == weights
        assert max(Counter(line.split()[0] for line in Path("epochs.log").read_text().splitlines()).values()) <= 4 + 2


def zero_some_bytes(path):
    data = bytearray(path.read_bytes())
    start = data.index(b"data/0") + 100
    data[start : start + 30] = bytes(30)
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [zero_some_bytes, lambda path: path.write_bytes(path.read_bytes()[:500])])
def test_damaged_weights_are_named_and_retrained_and_never_copied(damage, capsys):
    winner = run_sweep(GRID).best.trial_id
    good, (path,) = (OUT / "best.pt").read_bytes(), OUT.glob(f"checkpoints/{winner}.*/weights.pt")
    damage(path)
    assert f"{path} is damaged" in report(OUT, "--output", "copy").stdout
    assert not Path("copy/best.pt").exists()
    with pytest.raises(SweepError, match="is damaged"):
        load_results(OUT).load_model()
    run_sweep(GRID)
    assert f"are damaged ({path})" in capsys.readouterr().err
    assert (OUT / "best.pt").read_bytes() == good


@pytest.mark.parametrize("kind", ["weights", "progress"])
@pytest.mark.parametrize(("damage", "fate"), [(zero_some_bytes, "damaged"), (Path.unlink, "missing")])
def test_a_damaged_checkpoint_is_named_and_not_resumed_from(kind, damage, fate, monkeypatch, capsys):
    unbroken = run_sweep(GRID, output="unbroken")
    interrupt_after(monkeypatch, 2)
    with pytest.raises(Interrupted):
        run_sweep(GRID)
    (path,) = OUT.glob(f"checkpoints/t0001.epoch2.*/{kind}.pt")
    damage(path)
    half_written = write(OUT / "checkpoints/t0001.epoch3.0a0a0a0a/weights.pt", "which no event names")
    assert run_sweep(GRID).epochs.equals(unbroken.epochs)
    assert f"{path} is {fate}" in capsys.readouterr().err
    assert not half_written.parent.exists()
    assert all(list(directory.iterdir()) for directory in OUT.glob("checkpoints/*"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: lines[:9] + lines[10:],
        lambda lines: lines[:9] + lines[8:],
        lambda lines: [*lines[:9], lines[9].replace(b'"time":1', b'"time":2'), *lines[10:]],
        lambda lines: [*lines[:9], bytes(len(lines[9])), *lines[10:]],
    ],
    ids=["dropped", "doubled", "altered", "zeroed"],
)
@pytest.mark.slow
def test_a_damaged_record_is_refused_and_can_be_salvaged(damage):
    whole = run_sweep(GRID)
    run_sweep(GRID)
    journal = OUT / "record/launch-0001.jsonl"
    journal.write_bytes(damaged := b"\n".join(damage(journal.read_bytes().split(b"\n"))))
    before = snapshot(OUT / "record")
    for attempt in (lambda: run_sweep(GRID), lambda: load_results(OUT)):
        with pytest.raises(SweepError, match="launch-0001.jsonl:10: the record is damaged.*--salvage"):
            attempt()
    assert "up to the damage" in report(OUT, "--salvage", "--output", "copy").stdout
    assert snapshot(OUT / "record") == before
    assert run_sweep(GRID, salvage=True).epochs.equals(whole.epochs)
    assert (OUT / "set-aside/damaged-1/record/launch-0001.jsonl").read_bytes() == damaged


def test_a_move_by_fresh_that_was_cut_short_is_finished(monkeypatch):
    first, move = run_sweep(GRID), Folder.move

    def dies(folder, name, target):
        if name == "record":
            raise Interrupted
        move(folder, name, target)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Folder, "move", dies)
        run_sweep(GRID, fresh=True)
    run_sweep(GRID, fresh=True)
    assert os.listdir(OUT / "set-aside") == ["1"]
    assert load_results(OUT / "set-aside/1").trials.equals(first.trials)
    assert (OUT / "set-aside/1/best.pt").exists()


def test_a_file_system_with_no_locks_gets_the_lease(monkeypatch):
    def refuse(*_):
        raise OSError(37, "No locks available")

    def second_launch(*_):
        with pytest.raises(SweepError, match="in use by another launch"):
            run_sweep(GRID)
        tried.append(True)

    tried = []
    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(Display, "on_trial_end", second_launch)
    assert len(run_sweep(GRID).trials) == len(tried) == 2


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_file_lock_that_holds_on_one_machine_only_is_backed_by_the_lease(monkeypatch, is_alive):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.2)
    folder, done = Folder("results"), threading.Event()

    def renew_from_another_machine():
        folder.write(".locks/other.json", b'{"host": "elsewhere", "processes": "theirs", "pid": 7}')
        if is_alive and not done.wait(0.1):
            renew_from_another_machine()

    (other := threading.Thread(target=renew_from_another_machine)).start()
    wait_until(lambda: folder.list(".locks"))
    with (
        pytest.raises(InputError, match="7 on elsewhere") if is_alive else contextlib.nullcontext(),
        locking.lock(folder),
    ):
        assert list(folder.list(".locks")).count("other.json") == 0
    done.set(), other.join()
