"""Stopping a job: hearing that it should end, and asking a script to."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import psutil

from sweeps.errors import StorageError
from sweeps.messages import Job
from sweeps.record.requests import stop_marker
from sweeps.record.storage import Folder
from sweeps.worker.forking.server import kill_group

_SECONDS_BETWEEN_LOOKS = 1.5
_SHELLS = ("sh", "bash", "dash", "zsh")


class Termination:
    """Sends SIGTERM. A shell would end at once, and all that it started would be killed with it, so a shell is held
    still until those have tidied up."""

    def __init__(self, pid: int) -> None:
        self._pid, self._awaited = pid, list[psutil.Process]()
        with contextlib.suppress(psutil.Error):
            if (root := psutil.Process(pid)).name() in _SHELLS or root.name().endswith(".sh"):
                root.suspend()
                self._awaited = [root, *root.children()]
        kill_group(pid, signal.SIGTERM)

    def tick(self) -> None:
        if self._awaited and not any(map(_lives, self._awaited[1:])):
            self._awaited = []
            kill_group(self._pid, signal.SIGCONT)


def _lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def watching_for_stop(folder: Folder, job: Job) -> Iterator[threading.Event]:
    """Gives an event that is set once the driver stops the job, which it cannot otherwise do between two reports."""
    asked, over = threading.Event(), threading.Event()

    def watch() -> None:
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            with contextlib.suppress(StorageError):
                if folder.read(stop_marker(job.token)) is not None:
                    asked.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield asked
    finally:
        over.set()
