"""What the events add up to. A running sweep and a reader of its folder apply the same events in the same way."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from sweeps.record.journal import Event, damaged, read_events
from sweeps.record.storage import Folder
from sweeps.spec.schema import Metric
from trainables.performance import WorkerFigures

Status = Literal["completed", "stopped", "diverged", "out_of_memory", "failed", "interrupted"]
UNSCORED = ("diverged", "out_of_memory", "failed")


def encode_figures(figures: dict[str, float]) -> dict[str, float | str]:
    """JSON has no NaN or infinity, so they are written as text."""
    return {name: value if math.isfinite(value) else repr(value) for name, value in figures.items()}


def decode_figures(figures: dict[str, float | str]) -> dict[str, float]:
    return {name: float(value) if isinstance(value, str) else value for name, value in figures.items()}


@dataclass(slots=True)
class Epoch:
    number: int
    lr: float | None
    figures: dict[str, float]
    seconds: float
    checkpoint: str | None


@dataclass
class Attempt:
    """One stretch of a trial on one set of processes. Times are the driver's."""

    launch: int
    requested: float
    began: float | None = None
    ended: float | None = None
    workers: dict[int, WorkerFigures] = field(default_factory=dict)
    processes: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Trial:
    id: str
    parameters: dict[str, Any]
    settings: dict[str, Any]
    shape: list[Any]
    code: str
    metric: Metric
    confirms: str | None = None
    """For a rerun on a fresh seed, the finalist's id."""
    status: Status = "interrupted"
    ending: dict[str, Any] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """What only the worker knows: `precision`, `warmup_epochs`, `has_test`."""
    test: dict[str, float] | None = None
    scoring_epoch: Epoch | None = None
    counted_from: int = 0
    """The first attempt whose epochs still stand."""

    @property
    def finished(self) -> bool:
        return self.status != "interrupted"

    @property
    def may_go_on(self) -> bool:
        """Whether a later launch may resume it. A failure before an attempt's first epoch may be the machine's."""
        unstarted = self.status in ("failed", "out_of_memory") and self.attempts[-1].began is None
        return not self.finished or unstarted or self.ending.get("reason") == "time_budget"

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.epochs)

    @property
    def score(self) -> float | None:
        if self.status in UNSCORED or self.scoring_epoch is None:
            return None
        return self.scoring_epoch.figures[self.metric.name]

    def add_epoch(self, epoch: Epoch) -> None:
        if epoch.number == 1:  # also when it had to start over
            self.epochs, self.scoring_epoch, self.test, self.counted_from = [], None, None, len(self.attempts) - 1
        self.epochs.append(epoch)
        metric, best = self.metric, self.scoring_epoch
        value = epoch.figures.get(metric.name, math.nan)
        if math.isfinite(value) and (
            best is None
            or metric.summary == "last"
            or metric.badness(value) < metric.badness(best.figures[metric.name])
        ):
            self.scoring_epoch, self.test = epoch, None


@dataclass
class Launch:
    number: int
    began: float
    ended: float
    sweep: dict[str, Any]
    code: str
    adopted: list[str]
    """The earlier trials that counted for it."""
    outcome: str | None = None
    """`finished`, `interrupted` or `gave_up`; None while it runs, or if it was killed."""
    search_seconds: float = 0.0
    search_began: float | None = None


@dataclass
class Record:
    launches: list[Launch] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    """All that the folder holds: those set aside and the reruns too."""
    members: dict[str, Trial] = field(default_factory=dict)
    """Those of the search that the latest launch's file could have produced."""

    @classmethod
    def read(cls, folder: Folder) -> "Record":
        record = cls()
        for place, event in read_events(folder):
            try:
                record.apply(event)
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                raise damaged(place) from None
        return record

    def apply(self, event: Event) -> None:
        getattr(self, f"_on_{event['event']}")(event)
        self.launches[-1].ended = event["time"]

    def _on_launch(self, event: Event) -> None:
        about = event["sweep"], event["code"], list(event["members"])
        self.launches.append(Launch(event["launch"], event["began"], event["time"], *about))
        self.members = {name: self.trials[name] for name in event["members"]}
        for name, parameters in event["members"].items():
            self.trials[name].parameters = parameters
        for name in event["reopened"]:
            self.trials[name].status, self.trials[name].ending = "interrupted", {}

    def _on_trial(self, event: Event) -> None:
        given = {key: event[key] for key in ("parameters", "settings", "shape", "code", "confirms")}
        trial = self.trials[event["trial"]] = Trial(
            event["trial"], metric=Metric.model_validate(event["metric"]), **given
        )
        if trial.confirms is None:
            self.members[trial.id] = trial

    def _on_start(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.status, trial.ending = "interrupted", {}
        trial.attempts.append(Attempt(self.launches[-1].number, event["time"]))

    def _on_epoch(self, event: Event) -> None:
        trial, launch = self.trials[event["trial"]], self.launches[-1]
        trial.add_epoch(
            Epoch(event["epoch"], event["lr"], decode_figures(event["figures"]), event["seconds"], event["checkpoint"])
        )
        trial.facts |= event.get("facts", {})
        attempt = trial.attempts[-1]
        if attempt.began is None:
            attempt.began, attempt.processes = (
                max(event["time"] - event["seconds"], attempt.requested),
                event["processes"],
            )
        attempt.ended = event["time"]
        for worker in (WorkerFigures(**each) for each in event["workers"]):
            attempt.workers.setdefault(worker.rank, WorkerFigures(worker.rank, worker.node, worker.device)).absorb(
                worker
            )
        if trial.confirms is None:
            launch.search_began = launch.search_began or attempt.began
            launch.search_seconds = event["time"] - launch.search_began
        if "end" in event:
            self._end(trial, event["end"])

    def _on_end(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        if trial.attempts and trial.attempts[-1].launch == self.launches[-1].number:
            trial.attempts[-1].ended = event["time"]
        self._end(trial, event["end"])

    @staticmethod
    def _end(trial: Trial, ending: dict[str, Any]) -> None:
        trial.status, trial.ending = ending["status"], ending
        if epoch := trial.scoring_epoch:  # what a loop of the task's own returned after its reports
            epoch.figures = decode_figures(ending.get("figures", {})) | epoch.figures

    def _on_retrained(self, event: Event) -> None:
        self.trials[event["trial"]].epochs[event["epoch"] - 1].checkpoint = event["checkpoint"]

    def _on_test(self, event: Event) -> None:
        self.trials[event["trial"]].test = decode_figures(event["figures"])

    def _on_close(self, event: Event) -> None:
        self.launches[-1].outcome = event["outcome"]
