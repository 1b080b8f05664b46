"""Opening a results folder for a launch."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from sweeps.errors import InputError, StorageError
from sweeps.record.journal import Journal, Line, has_record, open_journal, read_journals
from sweeps.record.lock import lock
from sweeps.record.ownership import refuse_to_overwrite, results_in
from sweeps.record.state import Record
from sweeps.record.storage import Folder

SET_ASIDE = "set-aside"
_MOVING = f"{SET_ASIDE}/.moving"  # names the folder that --fresh is moving the results to
_UNSYNCED = (
    "trial",
    "start",
    "files",
    "facts",
    "worked",
)  # nothing is lost with these that the next sync does not cover
_LONGEST_TICK = 5.0


class Clock:
    """Seconds for which the launch was awake. It is read often, so a long gap means sleep or a stalled store."""

    def __init__(self) -> None:
        self._seconds, self._last = 0.0, time.monotonic()

    def __call__(self) -> float:
        before, self._last = self._last, time.monotonic()
        self._seconds += min(self._last - before, _LONGEST_TICK)
        return self._seconds


class Recorder:
    """The one writer of a record."""

    def __init__(self, folder: Folder, record: Record, still_ours: Callable[[], bool]) -> None:
        self.folder, self.record, self._still_ours = folder, record, still_ours
        self.launch = record.launches[-1].number + 1 if record.launches else 1
        self.clock = Clock()
        self._journal: Journal | None = None
        self._last_epoch: dict[str, int] = {}

    def write(self, event: str, in_batch: bool = False, /, **fields: Any) -> None:
        """An event `in_batch` is stored with the next."""
        if not self._still_ours():
            raise StorageError(
                f"another launch took over {self.folder.shown} while this one could not reach it. Let that one finish."
            )
        self._journal = self._journal or open_journal(self.folder, self.launch)
        seq = self.record.events + 1
        if event == "epoch" and not in_batch:  # an object store may lag behind a trial, but by one batch at most
            self._journal.wait_for(self._last_epoch.get(fields["trial"], 0))
            self._last_epoch[fields["trial"]] = seq
        entry = {"seq": seq, "event": event, "time": time.time(), "clock": round(self.clock(), 4), **fields}
        self._journal.append(entry, durable=event not in _UNSYNCED and not in_batch)
        self.record.apply(entry)

    def wait_until_stored(self, seq: int) -> None:
        if self._journal:
            self._journal.wait_for(seq)

    def close(self) -> None:
        if self._journal:
            with contextlib.suppress(StorageError):  # the parts stand as they are
                self._journal.close()


@contextlib.contextmanager
def recording(folder: Folder, fresh: bool, salvage: bool, say: Callable[[str], None]) -> Iterator[Recorder]:
    with contextlib.ExitStack() as stack:
        try:
            if not has_record(folder) and folder.read(_MOVING) is None:
                refuse_to_overwrite(folder)
            still_ours = stack.enter_context(lock(folder))
            if folder.read(_MOVING) is not None or (fresh and has_record(folder)):
                say(f"The earlier results are now in {folder.show(_set_aside(folder))}.")
            record = Record.read(folder, salvage)
            if record.damage:
                say(_cut_at(folder, record.damage))
            recorder = Recorder(folder, record, still_ours)
        except StorageError as error:
            raise InputError(str(error)) from None
        stack.callback(recorder.close)
        yield recorder


def _unused(folder: Folder, prefix: str = "") -> str:
    taken = folder.list(SET_ASIDE)
    return f"{SET_ASIDE}/{prefix}{next(number for number in itertools.count(1) if f'{prefix}{number}' not in taken)}"


def _set_aside(folder: Folder) -> str:
    """Moves the earlier results aside, or finishes such a move that a kill cut short."""
    target = (folder.read(_MOVING) or b"").decode() or _unused(folder)
    folder.write(_MOVING, target.encode(), durable=True)
    for name in results_in(folder, Record.read(folder, salvage=True)):
        folder.move(name, f"{target}/{name}")
    folder.delete(_MOVING, durable=True)
    return target


def _cut_at(folder: Folder, damage: Line) -> str:
    """Leaves the record up to a damaged line, and a copy of it as it was."""
    journals, copy = dict(read_journals(folder)), _unused(folder, "damaged-")
    for name, data in journals.items():
        folder.write(f"{copy}/{name}", data, durable=True)
    names = list(journals)
    for name in reversed(names[names.index(damage.file) + 1 :]):
        folder.delete(name)
    if whole := journals[damage.file].split(b"\n")[: damage.number - 1]:
        folder.write(damage.file, b"\n".join([*whole, b""]), durable=True)
    else:
        folder.delete(damage.file)
    return (
        f"The record is cut before {folder.show(damage.file)}:{damage.number}, and what came after is trained again. "
        f"The original is in {folder.show(copy)}."
    )
