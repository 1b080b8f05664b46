"""Keeps a second launch out of a results folder."""

import contextlib
import errno
import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import psutil

from sweeps.errors import InputError, StorageError
from sweeps.record.storage import Folder, make_folder

LOCKS = ".locks"
RENEW_SECONDS = 10
LEASE_SECONDS = 60


@contextlib.contextmanager
def lock(folder: Folder) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether the folder is still ours."""
    with contextlib.ExitStack() as stack:
        if held := None if folder.remote else _file_lock(folder):
            stack.callback(held.release)
            folder.write(f"{LOCKS}/holder", f"process {os.getpid()} on {socket.gethostname()}".encode())
        # On some file systems, such as Lustre, a lock holds only on the machine that took it.
        yield stack.enter_context(_lease(folder, has_file_lock=bool(held)))


def is_held(folder: Folder) -> bool:
    """Whether some launch has the folder. It writes nothing."""
    for name, renewed in folder.list(LOCKS).items():
        if name.endswith(".json") and time.time() - renewed < LEASE_SECONDS:
            holder = json.loads(folder.read(f"{LOCKS}/{name}") or "null")
            if holder and not _known_dead(holder):
                return True
    if folder.remote or sys.platform == "win32":
        return False
    import fcntl

    try:
        with open(folder.path(f"{LOCKS}/lock")) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _taken(folder: Folder, holder: str, wait: str = "") -> InputError:
    return InputError(
        f"{folder.shown} is in use by another launch ({holder}). Wait for it to end{wait}, or choose another --output."
    )


def _file_lock(folder: Folder) -> filelock.BaseFileLock | None:
    """The kernel lets go of it when the process ends, however it ends. None on a file system that has no locks."""
    with folder.trying("write", LOCKS):
        make_folder(Path(folder.path(LOCKS)))
        held = filelock.FileLock(folder.path(f"{LOCKS}/lock"), timeout=0.3)  # a reader may be looking
        try:
            held.acquire()
        except filelock.Timeout:
            raise _taken(folder, (folder.read(f"{LOCKS}/holder") or b"").decode(errors="replace")) from None
        except NotImplementedError:
            return None
        except OSError as error:
            if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                return None
            raise
    if isinstance(held, filelock.SoftFileLock):  # newer releases fall back on this, which would outlast a kill
        held.release()
        return None
    return held


@contextlib.contextmanager
def _lease(folder: Folder, has_file_lock: bool) -> Iterator[Callable[[], bool]]:
    """Each launch writes its lease and then looks for others, so of two at once at least one sees the other."""
    own = f"{uuid.uuid4().hex}.json"
    holder = {
        "host": socket.gethostname(),
        "processes": _process_space(),
        "pid": os.getpid(),
        "since": psutil.Process().create_time(),
    }
    released, lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(StorageError):
                if folder.read(f"{LOCKS}/{own}") is None:
                    lost.set()
                    return
                folder.write(f"{LOCKS}/{own}", json.dumps(holder).encode())

    folder.write(f"{LOCKS}/{own}", json.dumps(holder).encode())
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        leases = folder.list(LOCKS)
        for name in (each for each in leases if each != own and each.endswith(".json")):
            other = json.loads(folder.read(f"{LOCKS}/{name}") or "null")
            # Both times are the server's, so the machines' clocks need not agree.
            is_live = other and leases[own] - leases[name] < LEASE_SECONDS and not _known_dead(other)
            if is_live and has_file_lock:  # so it is most likely that of a launch that was killed
                is_live = other["host"] != holder["host"] and _is_renewed(folder, name, leases[name])
            if is_live:
                raise _taken(
                    folder, f"process {other['pid']} on {other['host']}", f" ({LEASE_SECONDS} s if it was killed)"
                )
            folder.delete(f"{LOCKS}/{name}")
        yield lambda: not lost.is_set()
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(StorageError):
            folder.delete(f"{LOCKS}/{own}")


def _is_renewed(folder: Folder, name: str, last: float) -> bool:
    deadline = time.monotonic() + 2.5 * RENEW_SECONDS
    while (now := folder.list(LOCKS).get(name)) == last and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 10)
    return now not in (None, last)


def _process_space() -> str:
    """Equal for two processes that can see each other's ids."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def _known_dead(holder: dict) -> bool:
    if holder["processes"] != _process_space():
        return False
    try:
        process = psutil.Process(holder["pid"])
        return abs(process.create_time() - holder["since"]) > 2 or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
