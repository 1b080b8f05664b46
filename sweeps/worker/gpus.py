"""A trial's GPU: hidden where it asked for none, checked where it did, and limited where it is shared."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from sweeps.worker import hooks
from sweeps.worker.forking.fork_safety import fork
from sweeps.worker.gpu_probe import try_kernel
from sweeps.worker.hooks.devices import OWN_GPUS, VARIABLES
from trainables.failures import Failure, TrialEnded, text_of


def showing(ids: Iterable[str]) -> dict[str, str]:
    """The variables under which a process sees just these GPUs, whether NVIDIA's or AMD's."""
    return dict.fromkeys((OWN_GPUS, *VARIABLES), ",".join(ids))


HIDDEN = showing([])


@cache
def has_gpu_driver() -> bool:
    """NVIDIA's, AMD's or WSL's."""
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libnvidia-ml.so.1"))
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))


def own_gpus(count: int) -> list[str]:
    """The ids of the `count` GPUs that this process sees."""
    listed = next(filter(None, map(os.environ.get, VARIABLES)), None)
    return listed.split(",")[:count] if listed else list(map(str, range(count)))


def hidden_at_import() -> dict[str, str]:
    """With nothing to hide, trials can use the template that the task was inspected in."""
    return HIDDEN if has_gpu_driver() else {}


def claim_gpu(share: float, index: int = 0) -> None:
    """In a trial's process. Code that has not imported torch may have another way to its GPU, and is left alone."""
    if not share or (torch := sys.modules.get("torch")) is None:
        return
    if problem := _problem(torch, index):
        raise TrialEnded(Failure("no_gpu", f"torch cannot use the GPU of {socket.gethostname()}: {problem}"))
    if share < 1 and torch.cuda.is_available():  # Ray only counts shares
        torch.cuda.set_per_process_memory_fraction(share, index)
    elif share < 1 and torch.backends.mps.is_available():
        torch.mps.set_per_process_memory_fraction(share)


def _problem(torch: Any, index: int) -> str | None:
    if torch.cuda.is_initialized() or torch.backends.mps.is_available() or torch.xpu.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    checked = Path(os.environ[hooks.SCRATCH], f"gpu-{os.environ.get(OWN_GPUS, '').replace('/', '-')}-{index}")
    if not checked.exists() and not _works_in_child(torch, index):
        return try_kernel(torch, index)  # a fork also fails where another library has started the driver
    checked.touch()
    return None


def _works_in_child(torch: Any, index: int) -> bool:
    """A script may want to fork before it starts CUDA."""
    if (pid := fork()) == 0:
        status = 1
        try:
            status = int(try_kernel(torch, index) is not None)
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


def earlier_error(error: BaseException) -> BaseException:
    """A device-side assert shows only at a later call, which may claim that memory ran out."""
    if "CUBLAS_STATUS_ALLOC_FAILED" in text_of(error) and (torch := sys.modules.get("torch")):
        try:
            torch.cuda.synchronize()
        except RuntimeError as earlier:
            return earlier.with_traceback(error.__traceback__)
        except AssertionError:  # a CPU build
            pass
    return error
