"""A trial's GPU: hidden where it asked for none, checked where it did, and limited where it is shared."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from sweeps.worker import hooks
from sweeps.worker.fork_safety import fork
from trainables.failures import Failure, TrialEnded, machines_fault, text_of

HIDDEN = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def has_gpu_driver() -> bool:
    """NVIDIA's, AMD's or WSL's."""
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))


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
    checked = Path(os.environ[hooks.SCRATCH], f"gpu-{os.environ.get('CUDA_VISIBLE_DEVICES')}-{index}")
    if not checked.exists():
        if (error := _try_in_child(torch, index)) and machines_fault(error) != "out_of_memory":
            return error
        checked.touch()
    return None


def _try_in_child(torch: Any, index: int) -> str:
    """Only a real kernel shows a driver or a card that is too old. A script may want to fork before it starts CUDA."""
    reading, writing = os.pipe()
    if (pid := fork()) == 0:
        try:
            torch.ones(1, device=f"cuda:{index}").add(1).item()
        except Exception as error:
            os.write(writing, text_of(error).strip().partition("\n")[0].rstrip(".").encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as said:
        text, status = said.read(), os.waitpid(pid, 0)[1]
    return text or ("a first use of it crashed" if status else "")
