"""The contract of every job.

A job is `workers` ranks that train one trial from a checkpoint directory up to a given step. It reports a row of
metrics at each step, and its last message is `Ended`.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sweeps.record.checkpoints import Checkpoint
from sweeps.runners import LOOP
from sweeps.spec.space.trial_spec import TrialResources
from trainables.config.training import epoch_at
from trainables.failures import Failure
from trainables.parallel.performance import WorkerMetrics

Purpose = Literal["search", "confirm", "average", "retrain", "export", "test"]


@dataclass(frozen=True)
class Job:
    """A stretch of one trial. Plain data, so that Tune can write it down."""

    trial_id: str
    purpose: Purpose
    settings: dict[str, Any]
    metric: str
    workers: int = 1
    cpus: float = 1
    gpus: float | None = 0
    """None for `auto`, until the back end has seen its nodes."""
    runner: str = LOOP.name
    checkpoint: Checkpoint | None = None
    """The one to resume from, to export or to test."""
    maximize: bool = False
    rungs: list[int] = field(default_factory=list)
    last_step: int | None = None
    """Where the worker stops by itself, if that is before the trial's end."""
    timeout: float | None = None
    silence: float = float("inf")
    """After so many seconds without a sign of life, the user is told."""
    shared_bytes: float = 0
    """The bound of the node's store of examples. 0 if this job does not use it."""
    wandb: dict[str, str] = field(default_factory=dict)
    """The variables for a script's own run, where the file asks for that to be sent."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Job":
        job = cls(**fields)
        return replace(job, checkpoint=Checkpoint(**fields["checkpoint"])) if job.checkpoint else job

    @property
    def resources(self) -> TrialResources:
        return TrialResources(self.workers, self.cpus, self.gpus)


@dataclass(frozen=True)
class Report:
    """One evaluation. The controller answers whether the trial goes on."""

    step: int
    metrics: dict[str, float]
    lr: float | None = None
    seconds: float = 0.0
    workers: list[WorkerMetrics] = field(default_factory=list)
    processes: list[int] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    """Every file of it is written and synced before the report is sent."""
    facts: dict[str, Any] = field(default_factory=dict)
    last: bool = False
    per_epoch: int = 1

    @property
    def epoch(self) -> float:
        return epoch_at(self.step, self.per_epoch)


@dataclass(frozen=True)
class Completed:
    """A function or a command came to its end, with these metrics after its last report."""

    metrics: dict[str, float]


@dataclass(frozen=True)
class Tested:
    metrics: dict[str, float]
    exported: str | None = None
    """From an export: the checksum of the best.pt that it wrote."""


@dataclass(frozen=True)
class Failed:
    failure: Failure


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Files:
    """Those that the trial was newly seen to read, with their digests, and to write."""

    read: dict[str, str]
    written: list[str]


@dataclass(frozen=True)
class Ended:
    """The last message of every job: its processes are gone, and its slot is free."""


Message = Report | Completed | Tested | Failed | Notice | Files | Ended
