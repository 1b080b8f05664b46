"""The reports of a loop that is not ours, of which only the time and the memory can be seen."""

import contextlib
import sys
import time

import psutil

from sweeps.messages import Report
from sweeps.worker.assignment import Assignment
from trainables.parallel.performance import WorkerMetrics, peak_resident_bytes

_GPU = "mps" if sys.platform == "darwin" else "cuda:0"


class Stopwatch:
    def __init__(self, given: Assignment, pid: int) -> None:
        training = given.job.settings["training"]
        schedule = training["schedule"]
        self._facts = {"warmup_epochs": schedule["warmup_epochs"] or schedule["warmup_ratio"] * training["epochs"]}
        self._node, self._device = given.placement.node, _GPU if given.job.gpus else "cpu"
        self._pid, self._memory = pid, 0
        self._lap = self._working = time.perf_counter()

    def waited(self) -> None:
        """The time since the last report went on waiting for its answer."""
        self._working = time.perf_counter()

    def report(self, step: int, metrics: dict[str, float], last: bool = False, memory: int | None = None) -> Report:
        now = time.perf_counter()
        with contextlib.suppress(OSError, IndexError, psutil.Error):  # a script may have ended by now
            self._memory = max(self._memory, peak_resident_bytes(self._pid))
        worker = WorkerMetrics(0, self._node, self._device, now - self._working)
        worker.memory_usage_mb = (self._memory if memory is None else memory) / 2**20
        seconds, self._lap, self._working = now - self._lap, now, now
        return Report(step, metrics, metrics.get("lr"), seconds, [worker], [self._pid], facts=self._facts, last=last)
