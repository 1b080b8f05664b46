"""Whether a GPU, and not the trial, is to blame for a failure. A new process looks at it once the trial's is gone."""

import json
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace

from sweeps.wording import size_text
from sweeps.worker import gpu_probe
from sweeps.worker.gpus import showing
from trainables.failures import Failure, machines_fault

_PROBE_SECONDS = 120
_FULL_BELOW, _CROWDED_BELOW = 0.1, 0.85  # of the trial's share. CUDA itself takes some of a free GPU
_OF_THE_GPU = re.compile(r"cuda|cublas|cudnn|nccl|\bHIP\b|\bGPU", re.IGNORECASE)


def examine(gpu: str, share: float, environment: Mapping[str, str]) -> Failure | None:
    """None if the GPU is sound and free, or if torch cannot tell."""
    name = f"GPU {gpu} of {socket.gethostname()}"
    command, variables = [sys.executable, "-P", gpu_probe.__file__], {**environment, **showing([gpu])}
    try:
        done = subprocess.run(command, env=variables, capture_output=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return Failure("no_gpu", f"{name} does not answer")
    if done.returncode or not done.stdout:
        return None
    problem, free, total = json.loads(done.stdout.splitlines()[-1])
    if problem and machines_fault(problem) != "out_of_memory":
        return Failure("no_gpu", f"torch cannot use {name}: {problem}")
    if problem or free < _FULL_BELOW * share * total:
        return Failure("gpu_full", f"other programs have filled {name}")
    if share == 1 and free < _CROWDED_BELOW * total:
        return Failure(
            "gpu_crowded", f"other programs hold {size_text(total - free)} of the {size_text(total)} of {name}"
        )
    return None


def blame(failure: Failure, gpus: Mapping[str, str], share: float, environment: Mapping[str, str]) -> Failure:
    """The failure as it is, or the fault of one of the rank's GPUs. `gpus` has the back end's name for each id."""
    if failure.kind not in ("error", "out_of_memory", "no_gpu"):
        return failure
    for gpu, name in gpus.items() if _OF_THE_GPU.search(failure.message + failure.traceback) else ():
        fault = examine(gpu, min(share, 1), environment)
        if fault and fault.kind != "gpu_crowded":
            return replace(fault, gpu=name)
        if fault and failure.kind == "out_of_memory":
            return replace(failure, kind=fault.kind, message=f"{fault.message}. {failure.message}", gpu=name)
    if failure.kind == "no_gpu" and machines_fault(failure.message):  # it was full for a moment
        return replace(failure, kind="unstarted")
    return failure
