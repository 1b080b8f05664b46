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
        self._pid, self._memory, self._rank = pid, 0, given.placement.rank
        self._lap = self._working = time.perf_counter()

    def waited(self) -> None:
        """The time since the last report went on waiting for its answer."""
        self._working = time.perf_counter()

    def sample_memory(self) -> None:
        with contextlib.suppress(OSError, IndexError, psutil.Error):  # a script may have ended by now
            self._memory = max(self._memory, peak_resident_bytes(self._pid))

    def split(self, reports: int) -> list[float]:
        """Values that arrive together share the time since the last report."""
        return [(time.perf_counter() - self._lap) / reports] * reports if reports else []

    def skip(self, seconds: float) -> float:
        """For a report that has no clocks of its own."""
        self._lap += seconds
        return seconds

    def report(
        self,
        step: int,
        metrics: dict[str, float],
        last: bool = False,
        memory: int | None = None,
        seconds: float | None = None,
    ) -> Report:
        now = time.perf_counter() if seconds is None else self._lap + seconds
        self.sample_memory()
        worker = WorkerMetrics(self._rank, self._node, self._device, now - self._working)
        # The host's memory would pass for the GPU's. 0 stands for unknown.
        worker.memory_usage_mb = (memory or (self._memory if self._device == "cpu" else 0)) / 2**20
        seconds, self._lap, self._working = now - self._lap, now, now
        return Report(step, metrics, metrics.get("lr"), seconds, [worker], [self._pid], facts=self._facts, last=last)
