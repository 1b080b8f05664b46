"""What the events add up to. A running sweep and a reader of its folder apply the same events in the same way."""

import os
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.digests import Versions
from sweeps.errors import InputError
from sweeps.record import format_1, format_2, format_3
from sweeps.record.checkpoints import Checkpoint
from sweeps.record.journal import Event, Line, decode, read_lines
from sweeps.record.storage import Folder
from sweeps.record.trial import STEERED, Attempt, Epoch, Trial, decode_metrics
from sweeps.runners import RUNNERS
from sweeps.spec.metric import Metric
from sweeps.spec.schema import OptunaSampler, SweepFile
from trainables.parallel.performance import WorkerMetrics
from trainables.task.loading import split_entry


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
    notices: list[str] = field(default_factory=list)
    in_tree: bool = False
    """Whether each trial ran in a tree of its own."""
    planned: int | None = None
    """How many trials the search meant to have, when it last started one."""
    config: str | None = None
    """The text of the script's config file."""
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    """The commit, whether the tree was clean, and Python's version."""
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each that trials imported."""
    places: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Where each trial that a rung had stopped stood there, at the launch's end."""
    lenders: list[str] = field(default_factory=list)
    """The machines that were lending when that last changed, in words."""

    @cached_property
    def file(self) -> SweepFile:
        return SweepFile.model_validate(self.sweep)


@dataclass
class Record:
    launches: list[Launch] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    """All that the folder holds: those set aside and the reruns too."""
    members: dict[str, Trial] = field(default_factory=dict)
    """Those of the search that the latest launch's file could have produced."""
    written: dict[str, str] = field(default_factory=dict)
    """The files outside a tree that trials wrote, which never count as their input, each with the first to do so."""
    cleared: set[str] = field(default_factory=set)
    """The files that looked like an earlier run's checkpoints, and that no trial goes on from."""
    file_sets: list[Versions] = field(default_factory=list)
    """Most trials read the same files, so an event may name an earlier one's by their number."""
    requests: dict[str, Event] = field(default_factory=dict)
    """The steering requests that took effect, by their ids."""
    is_finishing: bool = False
    """Whether the search was asked to finish, and no launch has finished since."""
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

    def is_output(self, name: str) -> bool:
        """A folder's name ends with a slash. It is an output if trials write there."""
        if not name.endswith("/"):
            return name in self.written
        return any(each.startswith(name) or (name == "./" and not each.startswith("../")) for each in self.written)

    def leftovers_of(self, trial: Trial) -> list[str]:
        """The files of an earlier run that the trial may have gone on from, unless the user has named them."""
        meant = [os.path.normpath(each) for each in self.launches[-1].file.depends_on]
        suspects = (name for name in trial.facts.get("leftovers", ()) if name not in self.cleared)
        return [name for name in suspects if not any(Path(name).is_relative_to(each) for each in meant)]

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
                if event.get("workdir") and not folder.remote:
                    event["sweep"] = _in_this_copy(event["sweep"], Path(folder.root, event["workdir"]).resolve())
                event = event if sealed else format_1.upgrade(event)
                event = format_2.upgrade(event) if version <= 2 else event
                record.apply(format_3.upgrade(event) if version <= 3 else event)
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
        declared = event.get("declared", {})
        about = event["sweep"], declared, event.get("code"), list(event["members"])
        self.members = {name: self.trials[name] for name in event["members"]}
        self.launches.append(Launch(event["launch"], event["began"], event["time"], *about, in_tree=event["in_tree"]))
        vars(self.launches[-1]).update(
            {key: event[key] for key in ("config", "spellings", "environment") if key in event}
        )
        file = self.launches[-1].file
        for name, parameters in event["members"].items():
            self.trials[name].parameters = parameters
        for name in event.get("dropped", ()):
            del self.trials[name]
        for name in event["reopened"]:
            self.trials[name].reopen()
        for name in event.get("kept", ()):
            self.trials[name].is_stale = False
            versions, today = self.trials[name].versions, event["files"]
            paths = set().union(*versions) if versions else today
            versions.append({path: today[path] for path in paths if path in today} | declared)
        for trial in self.trials.values():
            trial.checked_in = event["launch"] if event.get("keeps_trials") else trial.checked_in
            trial.limits, trial.other_metrics = file.limits, file.objectives.others
            trial.is_baseline = trial.id == event.get("baseline")
            trial.predates_edit = trial.id in event["edited"] if "edited" in event else len(trial.versions) > 1
            if (trial.confirms or trial.id) in self.members:
                trial.versions = [declared | version for version in trial.versions]
                if not trial.is_refit and trial.metric.model_dump() != file.metric.model_dump():
                    trial.rescore(file.metric)

    def _on_trial(self, event: Event) -> None:
        launch, given = self.launches[-1], {key: event[key] for key in ("parameters", "settings", "resources")}
        trial = self.trials[event["trial"]] = Trial(
            event["trial"],
            metric=Metric.model_validate(event["refit"]) if "refit" in event else launch.file.metric,
            confirms=event["confirms"],
            counts=event.get("counts", event["confirms"] is None),
            limits=launch.file.limits,
            other_metrics=launch.file.objectives.others,
            picked_by=event.get("picked_by"),
            sampler=launch.file.sampler or OptunaSampler() if launch.file.method == "optuna" else None,
            is_refit="refit" in event,
            entered_at=self.events,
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
        self.written |= dict.fromkeys(event["written"], event["trial"])
        trial = self.trials[event["trial"]]
        trial.versions = [read | version for version in trial.versions]

    def _on_packages(self, event: Event) -> None:
        self.launches[-1].packages |= event["versions"]

    def _on_canary(self, event: Event) -> None:
        launch = self.trials[event["trial"]].checked_in
        for trial in self.trials.values():
            if trial.checked_in == launch and (trial.confirms or trial.id) in self.members:
                trial.is_stale = event["differs"]
                trial.checked_in = launch if trial.is_stale else self.launches[-1].number

    def _on_cleared(self, event: Event) -> None:
        self.cleared.update(event["files"])

    def _on_facts(self, event: Event) -> None:
        self.trials[event["trial"]].facts |= event["facts"]

    def _on_saved(self, event: Event) -> None:
        self._on_facts(event)
        if saved := _checkpoint(event):  # it replaces any that followed the same report, or a later one
            trial = self.trials[event["trial"]]
            trial.saved = [*(earlier for earlier in trial.saved if earlier.step < saved.step), saved]
            trial.candidates[saved.name] = event.get("candidates", 1)

    def _on_worked(self, event: Event) -> None:
        attempt = self.trials[event["trial"]].attempts[-1]
        for worker in (WorkerMetrics(**_known_fields(worker)) for worker in event["workers"]):
            attempt.workers.setdefault(worker.rank, WorkerMetrics(worker.rank, worker.node, worker.device)).absorb(
                worker
            )

    def _on_start(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.reopen()
        self.launches[-1].planned = event.get("planned")
        trial.attempts.append(Attempt(self.launches[-1].number, event["time"]))

    def _on_epoch(self, event: Event) -> None:
        trial, launch = self.trials[event["trial"]], self.launches[-1]
        trial.add_epoch(
            Epoch(
                event["step"],
                event["lr"],
                decode_metrics(event["metrics"]),
                event["seconds"],
                _checkpoint(event),
                place=event.get("place", ""),
                counters=event.get("counters", {}),
                share=event.get("share"),
            )
        )
        trial.checked_in = launch.number if event["step"] == 1 else trial.checked_in
        trial.facts |= event.get("facts", {})
        trial.epochs_spent += 1 / trial.per_epoch
        trial.arrivals += [self.events] * (len(trial.epochs) - len(trial.arrivals))
        trial.ended_at = self.events
        trial.final_step = event["step"] if event.get("end", {}).get("status") in ("completed", "diverged") else None
        attempt = trial.attempts[-1]
        if attempt.began is None:
            attempt.began = max(event["time"] - event["seconds"], attempt.requested)
        attempt.ended = event["time"]
        self._on_worked(event)
        if trial.counts:
            if launch.search_began is None:
                launch.search_began = event["clock"] - min(event["seconds"], event["time"] - attempt.began)
            launch.search_seconds = event["clock"] - launch.search_began
        if "end" in event:
            trial.end(event["end"]["status"], event["end"])

    def _on_end(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        if trial.attempts and trial.attempts[-1].launch == self.launches[-1].number:
            attempt = trial.attempts[-1]
            attempt.ended = event["time"] if event["event"] == "end" or not trial.finished else attempt.ended
            if attempt.began is None and attempt.workers and event["end"]["status"] == "diverged":
                worked = max(worker.useful_secs + worker.sync_secs for worker in attempt.workers.values())
                attempt.began = max(event["time"] - worked, attempt.requested)
        trial.ended_at = self.events
        trial.end(event["end"]["status"], event["end"])

    def _on_retrained(self, event: Event) -> None:
        self.trials[event["trial"]].epochs[event["step"] - 1].checkpoint = _checkpoint(event)

    def _on_exported(self, event: Event) -> None:
        self.trials[event["trial"]].epochs[event["step"] - 1].exported = event["checksum"]

    def _on_test(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.test, trial.test_doubt = decode_metrics(event["metrics"]), event.get("doubt", "")

    def _on_steer(self, event: Event) -> None:
        self.requests[event["request"]] = event
        self.is_finishing |= event["action"] == "finish"
        if event["action"] == "stop":
            self._on_end(event | {"end": {"status": "stopped", "reason": STEERED}})

    def _on_lenders(self, event: Event) -> None:
        self.launches[-1].lenders = event["lenders"]

    def _on_close(self, event: Event) -> None:
        launch = self.launches[-1]
        launch.outcome, launch.notices = event["outcome"], event.get("notices", [])
        launch.places = event.get("places", {})
        self.is_finishing &= launch.outcome != "finished"
        launch.search_seconds = max(launch.search_seconds, event.get("search_seconds", 0))


_WORKER_FIELDS = {known.name for known in fields(WorkerMetrics)}


def _known_fields(worker: dict[str, Any]) -> dict[str, Any]:
    """A later release of the same format may record more."""
    return {name: value for name, value in worker.items() if name in _WORKER_FIELDS}


def _in_this_copy(sweep: dict[str, Any], workdir: Path) -> dict[str, Any]:
    """The sweep with its paths moved to `workdir`, if the results were copied there together with the task."""
    source, entry = split_entry(sweep.get("task") or "")
    code = Path(sweep["workdir"], source or sweep.get("program") or "")
    if code.is_relative_to(sweep["workdir"]) and (moved := workdir / code.relative_to(sweep["workdir"])).is_file():
        return (
            sweep
            | {"workdir": str(workdir)}
            | ({"task": f"{moved}:{entry}".removesuffix(":")} if "task" in sweep else {})
        )
    return sweep


def _checkpoint(event: Event) -> Checkpoint | None:
    return (
        Checkpoint(saved["name"], saved["files"], saved.get("flat", False)) if (saved := event["checkpoint"]) else None
    )
