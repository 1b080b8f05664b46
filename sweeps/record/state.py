"""What the events add up to. A running sweep and a reader of its folder apply the same events in the same way."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from sweeps.digests import Versions
from sweeps.errors import InputError
from sweeps.record import format_1, format_2
from sweeps.record.checkpoints import Checkpoint
from sweeps.record.journal import Event, Line, decode, read_lines
from sweeps.record.storage import Folder
from sweeps.record.trial import Attempt, Epoch, Trial, decode_metrics
from sweeps.runners import RUNNERS
from sweeps.spec.limits import Limit
from sweeps.spec.schema import Metric
from trainables.parallel.performance import WorkerMetrics


@dataclass
class Launch:
    number: int
    began: float
    ended: float
    sweep: dict[str, Any]
    declared: Versions
    """The task's code and `depends_on`, which count for each of its trials."""
    code: str | None
    """Format 1's fingerprint of the task."""
    adopted: list[str]
    """The earlier trials that counted for it."""
    outcome: str | None = None
    """`finished`, `interrupted` or `gave_up`; None while it runs, or if it was killed."""
    search_seconds: float = 0.0
    search_began: float | None = None
    """When the search began, on the launch's own clock."""

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return tuple(map(Limit.of, self.sweep.get("require", ())))


@dataclass
class Record:
    launches: list[Launch] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    """All that the folder holds: those set aside and the reruns too."""
    members: dict[str, Trial] = field(default_factory=dict)
    """Those of the search that the latest launch's file could have produced."""
    written: set[str] = field(default_factory=set)
    """The files of `workdir` that trials wrote, which never count as their input."""
    file_sets: list[Versions] = field(default_factory=list)
    """Most trials read the same files, so an event may name an earlier one's by their number."""
    events: int = 0
    damage: Line | None = None
    """Where a salvaged record ends."""
    is_live: bool = False
    """Whether a reader found the last launch still at work."""

    @cached_property
    def running(self) -> set[str]:
        """The runs that the live launch has started and not ended, with the trials whose scores wait for them."""
        launch = self.launches[-1].number
        begun = (trial for trial in self.trials.values() if trial.attempts and trial.attempts[-1].launch == launch)
        runs = [each for each in begun if self.is_live and not each.finished]
        return {run.id for run in runs} | {run.confirms for run in runs if run.confirms and run.counts}

    @classmethod
    def read(cls, folder: Folder, salvage: bool = False) -> "Record":
        record, sealed, version = cls(), False, 2
        for line in read_lines(folder):
            try:
                event = decode(line.text)
                sealed = sealed or "seq" in event
                if sealed and event["seq"] != record.events + 1:
                    raise ValueError("a line is missing or doubled")
                version = event.get("format", 2) if event["event"] == "launch" else version
                event = event if sealed else format_1.upgrade(event)
                record.apply(format_2.upgrade(event) if version == 2 else event)
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                if not salvage:
                    raise InputError(
                        f"{folder.show(line.file)}:{line.number}: the record is damaged here, or a line before is "
                        "missing. Restore the file from a copy, or give --salvage to use the record up to there."
                    ) from None
                record.damage = line
                break
        return record

    def apply(self, event: Event) -> None:
        if "runner" in event:
            self.trials[event["trial"]].runner = RUNNERS[event["runner"]]
        getattr(self, f"_on_{event['event']}")(event)
        self.launches[-1].ended = event["time"]
        self.events += 1

    def _on_launch(self, event: Event) -> None:
        declared, metric = event.get("declared", {}), Metric.model_validate(event["sweep"]["metric"])
        about = event["sweep"], declared, event.get("code"), list(event["members"])
        self.members = {name: self.trials[name] for name in event["members"]}
        self.launches.append(Launch(event["launch"], event["began"], event["time"], *about))
        for name, parameters in event["members"].items():
            self.trials[name].parameters = parameters
        for name in event.get("dropped", ()):
            del self.trials[name]
        for name in event["reopened"]:
            self.trials[name].reopen()
        for name in event.get("kept", ()):
            versions, today = self.trials[name].versions, event["files"]
            paths = set().union(*versions) if versions else today
            versions.append({path: today[path] for path in paths if path in today} | declared)
        for trial in self.trials.values():
            trial.limits, trial.is_baseline = self.launches[-1].limits, trial.id == event.get("baseline")
            if (trial.confirms or trial.id) in self.members:
                trial.versions = [declared | version for version in trial.versions]
                if trial.metric.model_dump() != metric.model_dump():
                    trial.rescore(metric)

    def _on_trial(self, event: Event) -> None:
        launch, given = self.launches[-1], {key: event[key] for key in ("parameters", "settings", "resources")}
        trial = self.trials[event["trial"]] = Trial(
            event["trial"],
            metric=Metric.model_validate(launch.sweep["metric"]),
            confirms=event["confirms"],
            counts=event.get("counts", event["confirms"] is None),
            limits=launch.limits,
            is_baseline=event.get("baseline", False),
            defaults=event.get("defaults"),
            versions=[] if launch.code else [dict(launch.declared)],
            code=launch.code,
            **given,
        )
        if trial.confirms is None:
            self.members[trial.id] = trial

    def _on_files(self, event: Event) -> None:
        read = event["read"] if isinstance(event["read"], dict) else self.file_sets[event["read"]]
        if isinstance(event["read"], dict):
            self.file_sets.append(read)
        self.written.update(event["written"])
        trial = self.trials[event["trial"]]
        trial.versions = [read | version for version in trial.versions]

    def _on_start(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.reopen()
        trial.attempts.append(Attempt(self.launches[-1].number, event["time"]))

    def _on_epoch(self, event: Event) -> None:
        trial, launch = self.trials[event["trial"]], self.launches[-1]
        trial.add_epoch(
            Epoch(event["step"], event["lr"], decode_metrics(event["metrics"]), event["seconds"], _checkpoint(event))
        )
        trial.facts |= event.get("facts", {})
        trial.epochs_spent += 1 / trial.per_epoch
        trial.arrivals += [self.events] * (len(trial.epochs) - len(trial.arrivals))
        trial.ended_at = self.events
        trial.final_step = event["step"] if event.get("end", {}).get("status") in ("completed", "diverged") else None
        attempt = trial.attempts[-1]
        if attempt.began is None:
            attempt.began = max(event["time"] - event["seconds"], attempt.requested)
        attempt.ended = event["time"]
        for worker in (WorkerMetrics(**_known_fields(worker)) for worker in event["workers"]):
            attempt.workers.setdefault(worker.rank, WorkerMetrics(worker.rank, worker.node, worker.device)).absorb(
                worker
            )
        if trial.counts:
            if launch.search_began is None:
                launch.search_began = event["clock"] - min(event["seconds"], event["time"] - attempt.began)
            launch.search_seconds = event["clock"] - launch.search_began
        if "end" in event:
            trial.end(event["end"]["status"], event["end"])

    def _on_end(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        if trial.attempts and trial.attempts[-1].launch == self.launches[-1].number:
            trial.attempts[-1].ended = event["time"]
        trial.ended_at = self.events
        trial.end(event["end"]["status"], event["end"])

    def _on_retrained(self, event: Event) -> None:
        self.trials[event["trial"]].epochs[event["step"] - 1].checkpoint = _checkpoint(event)

    def _on_exported(self, event: Event) -> None:
        self.trials[event["trial"]].epochs[event["step"] - 1].exported = event["checksum"]

    def _on_test(self, event: Event) -> None:
        self.trials[event["trial"]].test = decode_metrics(event["metrics"])

    def _on_close(self, event: Event) -> None:
        launch = self.launches[-1]
        launch.outcome = event["outcome"]
        launch.search_seconds = max(launch.search_seconds, event.get("search_seconds", 0))


_WORKER_FIELDS = {known.name for known in fields(WorkerMetrics)}


def _known_fields(worker: dict[str, Any]) -> dict[str, Any]:
    """A later release of the same format may record more."""
    return {name: value for name, value in worker.items() if name in _WORKER_FIELDS}


def _checkpoint(event: Event) -> Checkpoint | None:
    return (
        Checkpoint(saved["name"], saved["files"], saved.get("flat", False)) if (saved := event["checkpoint"]) else None
    )
