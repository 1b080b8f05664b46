"""What each worker's clocks say, and the metrics that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import psutil


def peak_resident_bytes(pid: int) -> int:
    """The process's peak memory or, where the system keeps no peak, its present size."""
    status = Path(f"/proc/{pid}/status")
    if status.exists() and (peak := status.read_text().partition("VmHWM:")[2]):
        return int(peak.split()[0]) * 1024
    return int(psutil.Process(pid).memory_info().rss)


@dataclass
class WorkerMetrics:
    rank: int
    node: str
    device: str
    compute_secs: float = 0.0
    data_secs: float = 0.0
    sync_secs: float = 0.0
    checkpoint_secs: float = 0.0
    samples: int = 0
    memory_usage_mb: float = 0.0

    @property
    def useful_secs(self) -> float:
        return self.compute_secs + self.data_secs

    def absorb(self, later: "WorkerMetrics") -> None:
        """Adds a later stretch of the same rank's work."""
        self.node, self.device = later.node, later.device
        self.compute_secs += later.compute_secs
        self.data_secs += later.data_secs
        self.sync_secs += later.sync_secs
        self.checkpoint_secs += later.checkpoint_secs
        self.samples += later.samples
        self.memory_usage_mb = max(self.memory_usage_mb, later.memory_usage_mb)


@dataclass(frozen=True)
class ParallelPerformanceMetrics:
    """How well one trial used its workers. The efficiencies are those of the POP Centre of Excellence."""

    total_time_secs: float
    parallel_time_secs: float
    sync_time_secs: float
    workers_used: int
    parallel_efficiency: float
    load_balance_efficiency: float
    memory_usage_mb: list[float]

    @classmethod
    def from_workers(cls, workers: Sequence[WorkerMetrics], total_time_secs: float) -> "ParallelPerformanceMetrics":
        useful = [worker.useful_secs for worker in workers]
        return cls(
            total_time_secs=total_time_secs,
            parallel_time_secs=max(useful),
            sync_time_secs=fmean(worker.sync_secs for worker in workers),
            workers_used=len(workers),
            parallel_efficiency=fmean(useful) / total_time_secs if total_time_secs else 0.0,
            load_balance_efficiency=fmean(useful) / max(useful) if max(useful) else 1.0,
            memory_usage_mb=[worker.memory_usage_mb for worker in workers],
        )
