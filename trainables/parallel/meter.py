"""One worker's clocks and peak memory."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import torch

from trainables.parallel.performance import WorkerMetrics, peak_resident_bytes

Activity = Literal["data", "sync", "checkpoint", "idle"]
_MB = 2**20
_MOST_OPEN_SPANS = 4096


class Meter:
    """Splits wall time into activities; what none of them claims is computing.

    On CUDA a span runs between two events on the stream. So it measures how long the GPU stood still for that
    activity, and the host never waits for the GPU to learn it.
    """

    def __init__(self, device: torch.device, rank: int = 0, node: str | None = None) -> None:
        self.device, self.rank, self.node = device, rank, node or socket.gethostname()
        self._on_cuda = device.type == "cuda"
        self._memory = PeakMemory(device)
        self.restart()

    def restart(self) -> None:
        self.samples = 0
        self._seconds = dict.fromkeys(("data", "sync", "checkpoint", "idle"), 0.0)
        self._open_spans: list[tuple[Activity, Any, Any]] = []
        self._started = time.perf_counter()

    def mark(self) -> Any:
        if not self._on_cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def add(self, activity: Activity, since: Any) -> None:
        if not self._on_cuda:
            self._seconds[activity] += time.perf_counter() - since
            return
        self._open_spans.append((activity, since, self.mark()))
        if len(self._open_spans) > _MOST_OPEN_SPANS:
            self._close_spans()

    @contextlib.contextmanager
    def doing(self, activity: Activity) -> Iterator[None]:
        since = self.mark()
        try:
            yield
        finally:
            self.add(activity, since)

    def _close_spans(self) -> None:
        torch.accelerator.synchronize(self.device)
        for activity, start, end in self._open_spans:
            self._seconds[activity] += start.elapsed_time(end) / 1000
        self._open_spans.clear()

    def lap(self) -> tuple[float, WorkerMetrics]:
        """The wall time and this worker's metrics since the last lap."""
        if self.device.type != "cpu":
            self._close_spans()
        wall, seconds, samples = time.perf_counter() - self._started, self._seconds, self.samples
        self.restart()
        compute = max(0.0, wall - sum(seconds.values()))
        spent = (compute, seconds["data"], seconds["sync"], seconds["checkpoint"])
        return wall, WorkerMetrics(self.rank, self.node, str(self.device), *spent, samples, self._memory.peak_mb())


class PeakMemory:
    """The peak since this object was made. Where the system keeps no resettable peak, the highest reading."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._highest = device, 0
        if device.type == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(device)
        elif device.type == "cpu":
            with contextlib.suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")

    def peak_mb(self) -> float:
        self._highest = max(self._highest, self._read())
        return self._highest / _MB

    def _read(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        if self._device.type == "mps":
            return torch.mps.driver_allocated_memory()
        return peak_resident_bytes(os.getpid())
