"""One trial, as the record knows it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from sweeps.digests import Versions
from sweeps.record.checkpoints import Checkpoint
from sweeps.runners import FUNCTION, Runner
from sweeps.spec.limits import Limit
from sweeps.spec.metric import Metric
from sweeps.spec.objectives import Objectives, RankingMetric
from sweeps.spec.schema import OptunaSampler
from sweeps.wording import encodable
from trainables.config.training import epoch_at
from trainables.parallel.performance import WorkerMetrics

Status = Literal["completed", "stopped", "diverged", "out_of_memory", "failed", "interrupted"]
UNSCORED = ("diverged", "out_of_memory", "failed")
BUDGETS = ("time_budget", "epoch_budget")
STEERED = "steer"
"""The reason for a stop that the user asked for."""
MACHINES_FAULTS = ("lost", "unstarted", "disk_full", "gpu_crowded")
"""Reasons for an ending that say nothing about the trial's settings."""


def encode_metrics(metrics: dict[str, float]) -> dict[str, float | str]:
    """JSON has no NaN or infinity, so they are written as text."""
    return {name: value if math.isfinite(value) else repr(value) for name, value in metrics.items()}


def decode_metrics(metrics: dict[str, float | str]) -> dict[str, float]:
    return {encodable(name): float(value) if isinstance(value, str) else value for name, value in metrics.items()}


@dataclass(slots=True)
class Epoch:
    """One evaluation. With several in an epoch, `Trial.epoch_at` turns its number into the epoch."""

    number: int
    lr: float | None
    metrics: dict[str, float]
    seconds: float
    checkpoint: Checkpoint | None
    exported: str | None = None
    """The checksum of the best.pt that a worker made from a checkpoint that is not plain."""
    place: str = ""
    """Where a script gave it, such as a line's number."""
    counters: dict[str, float] = field(default_factory=dict)
    """The epoch and the step as a loop of the task's own counts them."""
    share: float | None = None
    """The fraction of training that such a loop had done, or 0 while that was unknown."""
    given: dict[str, float] = field(init=False)
    """The metrics as the task gave them. In `metrics`, the sweep's own is the mean over `metric.window`."""

    def __post_init__(self) -> None:
        self.given = self.metrics


@dataclass
class Attempt:
    """One stretch of a trial on one set of processes. Times are the driver's."""

    launch: int
    requested: float
    began: float | None = None
    ended: float | None = None
    workers: dict[int, WorkerMetrics] = field(default_factory=dict)


@dataclass(eq=False)
class Trial:
    id: str
    parameters: dict[str, Any]
    settings: dict[str, Any]
    resources: list[Any]
    metric: Metric
    confirms: str | None = None
    """For a rerun on a fresh seed, or another run of `average_over`: the id of the search's trial."""
    counts: bool = True
    """Whether it counts against the budgets. A rerun on a fresh seed does not."""
    limits: tuple[Limit, ...] = ()
    other_metrics: tuple[RankingMetric, ...] = ()
    is_baseline: bool = False
    picked_by: str | None = None
    """`enqueue`, `warm_start` or `steer`, unless the search chose it."""
    sampler: OptunaSampler | None = None
    """That of the launch which began it, under `method: optuna`."""
    is_refit: bool = False
    defaults: dict[str, dict[str, Any]] | None = None
    """Each function's default arguments when the trial ran. Format 1 did not record them."""
    versions: list[Versions] = field(default_factory=list)
    """The files that it read. Each use of --keep-trials adds the versions that the user vouched for."""
    code: str | None = None
    """Format 1's fingerprint of the task."""
    runner: Runner = FUNCTION
    """Known once the trial has started."""
    status: Status = "interrupted"
    ending: dict[str, Any] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    saved: list[Checkpoint] = field(default_factory=list)
    """Our copies of the checkpoints that a loop of the task's own wrote."""
    candidates: dict[str, int] = field(default_factory=dict)
    """For each of those, how many of its files or folders a script might go on from."""
    attempts: list[Attempt] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """What only the worker knows. docs/reference/record.md lists the keys."""
    test: dict[str, float] | None = None
    test_doubt: str = ""
    """Why the model that was tested may not be the one that was scored."""
    predates_edit: bool = False
    """Whether it trained on an earlier version of the code or the data, and counts only by --keep-trials."""
    checked_in: int = 0
    """The last launch that is known to give its first report: its own, or one in which a canary stood for it."""
    is_stale: bool = False
    """Whether a canary showed that something has changed since."""
    scoring_epoch: Epoch | None = None
    counted_from: int = 0
    """The first attempt whose epochs still stand."""
    passed: int = 0
    """The last rung from which it was resumed. If it starts over, it does not pause until after that."""
    pauses: list[int] = field(default_factory=list)
    """Every report after which it was resumed."""
    epochs_spent: float = 0
    """The epochs that it has trained, including those from before it started over."""
    arrivals: list[int] = field(default_factory=list)
    """The number of the event that first brought each evaluation."""
    entered_at: int = 0
    ended_at: int = 0
    final_step: int | None = None
    """That of a report which itself completed the trial or showed it diverged, and so entered no rung."""

    def __post_init__(self) -> None:
        self.drawn = self.parameters  # a later launch lists it under the names of its own file

    @property
    def objectives(self) -> Objectives:
        return Objectives(self.metric, self.limits, self.other_metrics)

    @property
    def finished(self) -> bool:
        return self.status != "interrupted"

    @property
    def may_go_on(self) -> bool:
        """Whether a later launch may resume it. A failure before an attempt's first epoch may be the machine's."""
        unstarted = self.status in ("failed", "out_of_memory") and self.attempts[-1].began is None
        return not self.finished or unstarted or self.ending.get("reason") in (*BUDGETS, *MACHINES_FAULTS)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """Those that it could go on from, the best first, whether or not their files are still there."""
        last = self.epochs[-1].checkpoint if self.epochs else None
        return [last] if last else self.saved[::-1]

    @property
    def paused(self) -> bool:
        """Whether it waits at a rung. A paused trial counts as stopped until it goes on."""
        return bool(self.ending.get("paused"))

    @property
    def breach(self) -> float:
        """By how much it breaks the limits of `require`."""
        return self.objectives.breach(self.compared_metrics) if self.limits and self.scoring_epoch else 0.0

    @property
    def broken_limits(self) -> list[Limit]:
        return [limit for limit in self.limits if self.score is not None and not limit.holds(self.compared_metrics)]

    @property
    def costs(self) -> tuple[float, ...]:
        """The badness of each objective."""
        return self.objectives.costs(self.compared_metrics if self.score is not None else {})

    @property
    def compared_metrics(self) -> dict[str, float]:
        """The scoring epoch's. A limit or an objective that the task gave only at others comes from the nearest."""
        assert self.scoring_epoch
        at = self.scoring_epoch.number
        metrics = self.scoring_epoch.metrics | self._given_just_after(at)
        for name in (name for name in self.objectives.further_names if name not in metrics):
            if giving := [epoch for epoch in self.epochs if name in epoch.metrics]:
                metrics = metrics | {name: min(giving, key=lambda epoch: abs(epoch.number - at)).metrics[name]}
        return metrics

    def _given_just_after(self, number: int) -> dict[str, float]:
        """A task may give `val_acc` a moment after each `val_loss`, so that it joins the report after its own.

        That shows once the trial has completed: the first report lacks it, and one more value follows the last.
        """
        if not (closing := self.ending.get("metrics")) or len(self.epochs) < 2:
            return {}
        first, *later = [*(epoch.given for epoch in self.epochs), decode_metrics(closing)]
        names = [
            name for name in later[-1] if name.startswith(("val", "eval")) or name in self.objectives.further_names
        ]
        trailing = (name for name in names if name not in first and all(name in given for given in later))
        return {name: later[number - 1][name] for name in trailing}

    @property
    def meets_limits(self) -> bool | None:
        """None with no score, or if it was stopped before it gave their metrics."""
        unknown = self.score is None or (self.status != "completed" and math.isinf(self.breach))
        return None if unknown else not self.breach

    def reopen(self) -> None:
        if self.paused:
            self.passed = self.ending["rung"]
            self.pauses.append(len(self.epochs))
        self.status, self.ending = "interrupted", {}

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.epochs)

    @property
    def score(self) -> float | None:
        if self.status in UNSCORED or self.scoring_epoch is None:
            return None
        return self.scoring_epoch.metrics[self.metric.name]

    @property
    def per_epoch(self) -> int:
        """The number of evaluations in an epoch."""
        return self.settings["training"].get("evaluations_per_epoch", 1) if self.runner.follows_training else 1

    def epoch_at(self, step: int) -> float:
        return epoch_at(step, self.per_epoch)

    def position_of(self, epoch: Epoch) -> float:
        """In epochs, or in the units of `metric.step`."""
        return epoch.metrics.get(self.metric.step or "", self.epoch_at(epoch.number))

    def moment_of(self, epoch: Epoch) -> str:
        """Such as `epoch 3`, or under `metric.step`, `global_step 500`."""
        if (step := self.metric.step) and step in epoch.metrics:
            return f"{step} {epoch.metrics[step]:.15g}"
        return f"epoch {self.epoch_at(epoch.number):g}"

    @property
    def epochs_run(self) -> float:
        return self.epoch_at(len(self.epochs))

    def add_epoch(self, epoch: Epoch) -> None:
        if epoch.number == 1:  # also when it had to start over
            self.epochs, self.scoring_epoch, self.test, self.counted_from = [], None, None, len(self.attempts) - 1
        elif epoch.number <= len(self.epochs) and not self.runner.follows_training:  # its checkpoint was an earlier one
            del self.epochs[epoch.number - 1 :]
            self.rescore(self.metric)
        if epoch.number != len(self.epochs) + 1:
            raise ValueError("an epoch is missing or doubled")
        epoch.metrics = self.smoothed(epoch.given)
        self.epochs.append(epoch)
        self._weigh(epoch)

    def smoothed(self, metrics: dict[str, float], number: int | None = None) -> dict[str, float]:
        """What a report's metrics count as. `number` is the report's, by default that of the next."""
        before = range(len(self.epochs) if number is None else number - 1)
        return self.objectives.smoothed(metrics, (self.epochs[index].given for index in reversed(before)))

    def rescore(self, metric: Metric) -> None:
        before, test = self.scoring_epoch, self.test
        self.metric, self.scoring_epoch = metric, None
        for epoch in self.epochs:
            epoch.metrics = self.smoothed(epoch.given, epoch.number)
            self._weigh(epoch)
        self.test = test if self.scoring_epoch is before else None
        self.end(self.status, self.ending)

    def end(self, status: Status, ending: dict[str, Any]) -> None:
        self.status = status
        self.ending = {key: encodable(value) if isinstance(value, str) else value for key, value in ending.items()}
        if epoch := self.scoring_epoch:  # what a loop of the task's own gave after its last epoch
            epoch.metrics = decode_metrics(ending.get("metrics", {})) | epoch.metrics

    def _weigh(self, epoch: Epoch) -> None:
        if self.objectives.replaces(
            epoch.number, epoch.metrics, self.scoring_epoch.metrics if self.scoring_epoch else None
        ):
            self.scoring_epoch, self.test = epoch, None
