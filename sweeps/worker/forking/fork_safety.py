"""Whether forks of this process would each be as good as a process of their own."""

import fcntl
import os
import re
import signal
import stat
import sys
import threading
import time
import warnings
from pathlib import Path

import psutil

from trainables.runtime.open_files import descriptors, unshare_positions

_PROBE_SECONDS, _GPU_PROBE_SECONDS = 3, 30


def obstacle(inherited: set[int], gpu: bool) -> str | None:
    """What forks would lose or share, if anything. `inherited` are the descriptors that are not the task's."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return "it has started CUDA"
    # tqdm's monitor only refreshes bars that have stalled.
    if threads := [each for each in threading.enumerate()[1:] if type(each).__name__ != "TMonitor"]:
        return f"it has started the thread {threads[0].name}"
    if psutil.Process().children():
        return "it has started other processes"
    for number in descriptors() - inherited:
        mode, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
        if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            return "it holds a connection open"
        if stat.S_ISREG(mode) and flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND:
            return "it holds a file open for writing"
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines() if sys.platform == "linux" else []
    if any(line.split()[1] == "rw-s" and "/sem." not in line for line in maps):
        return "it holds shared memory"
    if torch and (gpu or psutil.Process().num_threads() > 1) and not _child_works(gpu):
        return "it has used torch's threads or a GPU"
    return None


def fork() -> int:
    with warnings.catch_warnings(action="ignore"):  # Python warns of any thread, and `obstacle` has looked at them
        return os.fork()


def _child_works(gpu: bool) -> bool:
    """A child hangs if its parent has used OpenMP's pool, and raises if that has touched CUDA."""
    import torch

    if (pid := fork()) == 0:
        try:
            torch.set_num_threads(2)
            device = "cuda" if gpu and torch.cuda.is_available() else "cpu"
            torch.ones(2**17, device="cpu").add(1).sum()
            with torch.enable_grad():
                torch.ones(1, device=device, requires_grad=True).sum().backward()
            os._exit(0)
        except RuntimeError as error:  # the template also serves other GPUs than this one
            os._exit(0 if re.search("out of memory|no kernel image", str(error)) else 1)
        finally:
            os._exit(1)
    deadline = time.monotonic() + (_GPU_PROBE_SECONDS if gpu else _PROBE_SECONDS)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
    return ended[1] == 0


def unshare() -> None:
    """In a fork: a file that the task keeps open gets a position of its own, and tqdm a lock of its own."""
    unshare_positions()
    if tqdm := getattr(sys.modules.get("tqdm"), "tqdm", None):
        tqdm.set_lock(threading.RLock())
