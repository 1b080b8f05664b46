"""Setting a GPU aside. Ray cannot be told to pass one over, so an idle actor holds it until it is sound again."""

import contextlib
import os
import threading
import time
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.backends.ray.hosting import gpu_ids
from sweeps.worker.gpu_health import examine
from trainables.failures import Failure

_SECONDS_TO_TAKE = 10
_FIRST_LOOK_SECONDS, _LONGEST_BETWEEN_LOOKS = 5, 120


class _Holder:
    def gpu(self) -> str:
        return gpu_ids()[0]

    def is_usable(self, share: float) -> bool:
        fault = examine(self.gpu(), share, os.environ)
        return fault is None or fault.kind == "gpu_crowded"


class Hold:
    """One GPU, or one trial's share of it. A thread takes it, looks at it now and then, and lets it go."""

    def __init__(self, fault: Failure, share: float, trial_id: str) -> None:
        self.fault, self.share, self.trial_id = fault, share, trial_id
        self.node, _, self.gpu = fault.gpu.partition("/")
        self.released, self.has_recovered = threading.Event(), False
        self._taken_by = time.monotonic() + _SECONDS_TO_TAKE
        threading.Thread(target=self._hold, daemon=True).start()

    @property
    def is_being_taken(self) -> bool:
        """A trial that started now could get this GPU."""
        return time.monotonic() < self._taken_by

    def _hold(self) -> None:
        with contextlib.suppress(RayError):  # its node has gone
            while not self.released.is_set():
                with contextlib.ExitStack() as holders:
                    if holder := self._take(holders):
                        self._taken_by = 0
                        self._watch(holder)
        self._taken_by = 0
        self.released.set()

    def _take(self, holders: contextlib.ExitStack) -> Any:
        """Ray chooses the GPU. So each wrong one is kept until it gives the right one, or has no more."""
        here = NodeAffinitySchedulingStrategy(self.node, soft=False)
        holder_class: Any = ray.remote(_Holder).options(num_cpus=0, num_gpus=self.share, scheduling_strategy=here)
        with contextlib.ExitStack() as wrong, contextlib.suppress(ray.exceptions.GetTimeoutError):
            while True:
                holders.callback(ray.kill, holder := holder_class.remote())
                if ray.get(holder.gpu.remote(), timeout=_SECONDS_TO_TAKE) == self.gpu:
                    return holder
                wrong.callback(ray.kill, holder)
        return None

    def _watch(self, holder: Any) -> None:
        """A crowded GPU is held only until its trial has another."""
        seconds = _FIRST_LOOK_SECONDS
        while not self.released.wait(seconds):
            seconds = min(2 * seconds, _LONGEST_BETWEEN_LOOKS)
            if self.fault.kind != "gpu_crowded" and ray.get(holder.is_usable.remote(self.share)):
                self.has_recovered = True
                self.released.set()
