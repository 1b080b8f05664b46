"""The temporary folders of a launch: where they go, and removing those that a killed launch left behind."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import socket
import tempfile
import time
from pathlib import Path

_LONGEST_TMPDIR = 15  # a socket's path may have about 100 characters, and Ray's take most of them
_LOCK = "in-use"
_SECONDS_TO_SETTLE = 2  # between making a socket or a lock file and holding it


def short_temporary_folder() -> str:
    chosen = os.path.realpath(tempfile.gettempdir())
    return chosen if len(chosen) <= _LONGEST_TMPDIR else os.path.realpath("/tmp")


def long_tmpdir_notice() -> str | None:
    """macOS gives every user a long TMPDIR under /var/folders, which is nobody's choice and needs no notice."""
    if len(chosen := os.path.realpath(tempfile.gettempdir())) <= _LONGEST_TMPDIR or "/var/folders/" in chosen:
        return None
    return (
        f"TMPDIR ({chosen}) is too long for the paths of sockets, so the sweep's temporary files go to /tmp. "
        f"To move them, give a TMPDIR of at most {_LONGEST_TMPDIR} characters, with its links resolved."
    )


class PrivateFolder:
    """A temporary folder that only this user can enter. If its owner is killed, the next launch removes it."""

    def __init__(self, name: str | None = None) -> None:
        """Several processes may hold one that has a name."""
        self.path = f"{short_temporary_folder()}/sweeps-{name or secrets.token_hex(4)}"
        make_private(self.path)
        self._lock = Path(self.path, _LOCK).open("wb")  # noqa: SIM115
        with contextlib.suppress(OSError):  # where nobody can lock it, nobody takes it for abandoned
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.release()

    def release(self) -> None:
        self._lock.close()


def make_private(path: str) -> None:
    os.makedirs(path, 0o700, exist_ok=True)
    if os.lstat(path).st_uid != os.getuid():
        raise PermissionError(f"{path} belongs to another user")


def remove_abandoned() -> None:
    """Removes this user's folders whose keeper no longer listens, or whose lock nobody holds."""
    top = Path(short_temporary_folder())
    for keeper in top.glob("sweeps-*/keeper"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            settled = _is_ours_and_settled(keeper) and (keeper.parent / "pinned").exists()
            if settled and probe.connect_ex(str(keeper)) == errno.ECONNREFUSED:
                shutil.rmtree(keeper.parent)
    for lock in top.glob(f"sweeps-*/{_LOCK}"):
        with contextlib.suppress(OSError):
            if _is_ours_and_settled(lock):
                with lock.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(lock.parent)


def _is_ours_and_settled(path: Path) -> bool:
    return path.lstat().st_uid == os.getuid() and time.time() - path.lstat().st_mtime > _SECONDS_TO_SETTLE
