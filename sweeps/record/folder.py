"""Opening a results folder for a launch."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from sweeps.errors import InputError, StorageError
from sweeps.record.checkpoints import CHECKPOINTS
from sweeps.record.journal import RECORD, Journal, has_record
from sweeps.record.lock import lock
from sweeps.record.state import Record
from sweeps.record.storage import Folder

SET_ASIDE = "set-aside"
_REPORTS = (
    "trials.csv",
    "epochs.csv",
    "workers.csv",
    "confirmation.csv",
    "best.yaml",
    "best.pt",
    "report.html",
    "next.yaml",
)
_OURS = (*_REPORTS, CHECKPOINTS, "tune", "trials", "logs", RECORD)  # the record last: it vouches for the others


class Recorder:
    """The one writer of a record. An event is on disk before anything acts on it."""

    def __init__(self, folder: Folder, record: Record, still_ours: Callable[[], bool]) -> None:
        self.folder, self.record, self._still_ours = folder, record, still_ours
        self.launch = record.launches[-1].number + 1 if record.launches else 1
        self._journal: Journal | None = None

    def write(self, event: str, **fields: Any) -> None:
        if not self._still_ours():
            raise StorageError(
                f"another launch took over {self.folder.shown} while this one could not reach it. Let that one finish."
            )
        self._journal = self._journal or Journal(self.folder, self.launch)
        entry = {"event": event, "time": time.time(), **fields}
        self._journal.append(entry, durable="end" in fields)
        self.record.apply(entry)

    def close(self) -> None:
        if self._journal:
            with contextlib.suppress(StorageError):  # the parts stand as they are
                self._journal.close()


@contextlib.contextmanager
def recording(folder: Folder, fresh: bool, say: Callable[[str], None]) -> Iterator[Recorder]:
    with contextlib.ExitStack() as stack:
        try:
            if not has_record(folder):
                _refuse_to_overwrite(folder)
            still_ours = stack.enter_context(lock(folder))
            if fresh and has_record(folder):
                say(f"The earlier results are now in {folder.show(_set_aside(folder))}.")
            recorder = Recorder(folder, Record.read(folder), still_ours)
        except StorageError as error:
            raise InputError(str(error)) from None
        stack.callback(recorder.close)
        yield recorder


def _refuse_to_overwrite(folder: Folder) -> None:
    present = folder.list("")
    for name in (*_REPORTS, CHECKPOINTS, "tune"):
        if name in present and (name in _REPORTS or folder.list(name)):
            raise InputError(
                f"{folder.shown} holds a {name} that no sweep wrote. Choose an empty folder with --output."
            )


def _set_aside(folder: Folder) -> str:
    taken, present = folder.list(SET_ASIDE), folder.list("")
    target = f"{SET_ASIDE}/{next(number for number in itertools.count(1) if str(number) not in taken)}"
    for name in _OURS:
        if name in present:
            folder.move(name, f"{target}/{name}")
    return target


def check_free_for_reports(source: Folder, target: Folder) -> None:
    if target.root != source.root and has_record(target):
        raise InputError(f"{target.shown} holds another sweep's results. Choose another folder with --output.")
