"""Keeping a long-lived worker process fit for trial after trial."""

import ctypes
import gc
import os
from functools import cache

import torch

from sweeps.record.storage import Folder
from sweeps.runtime.job import Context, shared_folder
from trainables.task import Task, load_task

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def _glibc() -> ctypes.CDLL | None:
    """By default glibc hands large blocks back at once, so that each step faults its activations in anew."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "gnu_get_libc_version"):
        return None
    library.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    library.mallopt(_M_TRIM_THRESHOLD, 2**30)
    return library


def clear_away(cpus: float) -> None:
    """Frees what the last trial left, so that it is not part of this one's peak."""
    gc.collect()
    if library := _glibc():
        library.malloc_trim(0)
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:  # after a device-side assert, CUDA stays unusable in this process
            os._exit(1)  # so the trial counts as lost, and goes on in a new one
        torch.cuda.empty_cache()
    torch.set_num_threads(max(1, int(cpus)))


class Station:
    """What a worker keeps for the whole launch."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ready: tuple[Task, Folder] | None = None

    def enter(self) -> tuple[Task, Folder]:
        name, code_folder, workdir = self._context.shipment.unpacked
        os.chdir(workdir)
        if self._ready is None:
            folder = shared_folder(self._context.output, self._context.probe, self._context.environment)
            self._ready = load_task(name, code_folder), folder
            gc.freeze()  # collections then skip all that was imported
        return self._ready
