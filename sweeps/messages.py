"""The contract of every job.

A job is `workers` ranks that train one trial from a checkpoint directory up to a given step. It reports a row of
metrics at each step, and its last message is `Ended`.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from sweeps.record.checkpoints import BEST, Checkpoint
from sweeps.runners import LOOP
from sweeps.spec.space.trial_spec import TrialResources
from trainables.config.training import epoch_at
from trainables.failures import Failure
from trainables.outcome import Trace
from trainables.parallel.performance import WorkerMetrics

Purpose = Literal["search", "confirm", "average", "refit", "retrain", "export", "test", "rehearse", "repeat", "canary"]
RECORDED_TRAINING = ("search", "confirm", "average", "refit")
"""The purposes whose reports make up a trial's curve."""
BEGAN_AGAIN = "began again"
"""The origin of a `not_resumed` failure that any other checkpoint of the task would meet too."""
DONE, TOTAL = "/done", "/total"
"""Among a report's counters, the two numbers of a printed `3/10`."""


@dataclass(frozen=True)
class Deadlines:
    timeout: float | None = None
    silence: float = float("inf")
    """After so many seconds without a sign of life, the user is told."""


@dataclass(frozen=True)
class LoopOptions:
    """What only the built-in loop needs to know."""

    maximize: bool = False
    with_validation: bool = False
    """Whether the validation set is part of the training set."""
    export_to: str = BEST
    averaged_at: list[int] = field(default_factory=list)
    """The steps at which the metric is also given for an average of the weights."""
    most_averaged_bytes: float = float("inf")
    shared_bytes: float = 0
    """The bound of the node's store of examples. 0 if this job does not use it."""
    noise: float | None = None
    """How far two runs from one checkpoint were seen to differ, if that was measured."""


@dataclass(frozen=True)
class OwnLoopOptions:
    """What the host needs in order to follow a script or a `train` function."""

    further_metrics: list[str] = field(default_factory=list)
    """The other objectives and those of `require`, which a script may print on lines of their own."""
    swept: list[str] = field(default_factory=list)
    """The parameters that differ from trial to trial, and so must reach a script."""
    series: str | None = None
    """The key of the origin that gave an earlier trial of this script its score."""
    may_resume: bool = False
    """Whether a script's checkpoints are wanted."""
    rung_shares: list[float] | None = field(default_factory=list)
    """The fractions of training at which it may pause. None if that may be at any report."""
    counters: list[dict[str, float]] = field(default_factory=list)
    """For each recorded report, the epoch and the step that it gave."""
    values: list[float] = field(default_factory=list)
    """The metric at each recorded report."""
    witnesses: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The trial's last few, for each rank."""
    first_weights: int | None = None
    """The checksum of those that it began with."""
    warming_until: int = 0
    must_prove: bool = False
    """Whether a resumed script must repeat a recorded report before its own count."""
    unbroken_reports: int | None = None
    """How many reports a trial like this gives if it is never resumed, where one has shown that."""
    candidate: int = 0
    """Which of the checkpoint's matches it is given."""
    wandb: dict[str, str] = field(default_factory=dict)
    """The variables for a script's own run, where the file asks for that to be sent."""


@dataclass(frozen=True)
class FileOptions:
    writers: dict[str, str] = field(default_factory=dict)
    """The trial that last wrote each file outside a tree."""
    beside: list[str] = field(default_factory=list)
    """The trials that were running when this job began."""
    hidden: list[str] = field(default_factory=list)
    """The files that its tree leaves out."""


@dataclass(frozen=True)
class Job:
    """What to train, on what, from where and how far. Plain data, so that Tune can write it down."""

    trial_id: str
    purpose: Purpose
    settings: dict[str, Any]
    metric: str
    workers: int = 1
    cpus: float = 1
    gpus: float | None = 0
    """None for `auto`, until the back end has seen its nodes."""
    has_auto_cpus: bool = False
    packed: bool = False
    """Whether its workers must share a node."""
    runner: str = LOOP.name
    checkpoint: Checkpoint | None = None
    """The one to resume from, to export or to test."""
    rungs: list[int] = field(default_factory=list)
    last_step: int | None = None
    """Where the worker stops by itself, if that is before the trial's end."""
    deadlines: Deadlines = Deadlines()
    loop: LoopOptions = field(default_factory=LoopOptions)
    own: OwnLoopOptions = field(default_factory=OwnLoopOptions)
    files: FileOptions = field(default_factory=FileOptions)
    token: str = field(default_factory=lambda: secrets.token_hex(6))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Job":
        parts = {
            "checkpoint": Checkpoint,
            "deadlines": Deadlines,
            "loop": LoopOptions,
            "own": OwnLoopOptions,
            "files": FileOptions,
        }
        return cls(**fields | {name: part(**fields[name]) for name, part in parts.items() if fields[name]})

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
    place: str = ""
    """Where a script gave it, within the series that the fact `origin` names."""
    counters: dict[str, float] = field(default_factory=dict)
    """The epoch and the step as a loop of the task's own counts them, by which a resumed curve is joined."""
    saved: "Saved | None" = None
    """The checkpoint that a function handed over with it. It is recorded after the report, and before any pause."""
    share: float | None = None
    """The fraction of training that is done, where a loop of the task's own tells."""
    stale: bool = False
    """A script has already gone beyond it, so a stop is decided at a later report, if there is one."""

    @property
    def epoch(self) -> float:
        return epoch_at(self.step, self.per_epoch)


@dataclass(frozen=True)
class Saved:
    """Our copy of a checkpoint that a script or a function wrote. It belongs to no one report."""

    checkpoint: Checkpoint
    size: int
    candidates: int = 1
    """How many of its files or folders a script might go on from."""


@dataclass(frozen=True)
class Worked:
    """The clocks of a rank that gives no reports."""

    worker: WorkerMetrics


@dataclass(frozen=True)
class Completed:
    """A function or a command came to its end, with these metrics after its last report."""

    metrics: dict[str, float]


@dataclass(frozen=True)
class Tested:
    metrics: dict[str, float]
    exported: str | None = None
    """From an export: the checksum of the best.pt that it wrote."""
    validation: dict[str, float] = field(default_factory=dict)
    """The restored model's validation metrics, which should be those of its scoring epoch."""
    lacking: str = ""
    """The names of the values that training changed and the checkpoint does not hold."""


@dataclass(frozen=True)
class Rehearsed:
    """What a short stretch after a checkpoint gave: in the process that wrote it, or in one that resumed from it."""

    trace: Trace
    metrics: dict[str, float]
    on_cpu: bool
    is_float32: bool
    lacking: str = ""
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class Failed:
    failure: Failure


@dataclass(frozen=True)
class Notice:
    text: str
    disk_full: bool = False
    """The job waits for room in the results folder."""
    topic: str = ""
    """Of several notices on one topic, the user gets only the first."""


@dataclass(frozen=True)
class Files:
    """Those that the trial was newly seen to read, with their digests, and to write."""

    read: dict[str, str]
    written: list[str]
    """Outside its tree."""
    changed: list[str] = field(default_factory=list)
    """Those that it read, and that something which no hook sees has just written."""
    large: dict[str, str] = field(default_factory=dict)
    """A fingerprint of each large file that it wrote in its tree."""
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each that it was newly seen to import."""


@dataclass(frozen=True)
class Remark:
    """Facts about the trial that belong to no report."""

    facts: dict[str, Any]


@dataclass(frozen=True)
class Heartbeat:
    """A job that has had nothing to say for a while asks whether it goes on."""


@dataclass(frozen=True)
class Ended:
    """The last message of every job: its processes are gone, and its slot is free."""


Message = (
    Report | Saved | Worked | Completed | Tested | Rehearsed | Failed | Notice | Files | Remark | Heartbeat | Ended
)
