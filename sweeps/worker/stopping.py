"""Asking a script to end."""

import contextlib
import signal

import psutil

from sweeps.worker.forking.server import kill_group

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
