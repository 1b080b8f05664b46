"""What a tracker is told: a trial's whole state, of which it sends what is new. So nothing is ever sent twice."""

import math
import os
from dataclasses import dataclass
from typing import Any

from sweeps.digests import checksum
from sweeps.record.state import Record
from sweeps.record.trial import Trial, decode_metrics


@dataclass(frozen=True)
class Parent:
    key: str
    """The same in every launch of a results folder, and in no other folder."""
    name: str
    location: str
    is_script: bool

    @classmethod
    def of(cls, record: Record, location: str) -> "Parent":
        first, sweep = record.launches[0], record.launches[-1].sweep
        key = checksum(f"{first.began!r} {first.sweep['name']}".encode())[:10]
        return cls(key, sweep["name"], location, "task" not in sweep)

    def run_id(self, trial_id: str) -> str:
        return f"{self.key}-{trial_id}"

    @property
    def group(self) -> str:
        return f"sweep-{self.key}"

    def script_environment(self, trial_id: str) -> dict[str, str]:
        """Makes a script's own wandb run the trial's. The key does not travel: each node has its own."""
        own = {"WANDB_MODE": "online", "WANDB_PROJECT": wandb_project(self.name)}
        own |= {name: os.environ[name] for name in (*own, "WANDB_ENTITY", "WANDB_BASE_URL") if name in os.environ}
        return own | {"WANDB_RUN_GROUP": self.group, "WANDB_RUN_ID": self.run_id(trial_id), "WANDB_RESUME": "allow"}


def wandb_project(name: str) -> str:
    return name.translate(dict.fromkeys(map(ord, "/\\#?%:"), "_"))[:128]


@dataclass(frozen=True)
class Run:
    trial_id: str
    parameters: dict[str, Any]
    status: str
    curve: list[dict[str, float]]
    """A row for each step, from 1."""
    summary: dict[str, float]
    attempt: int
    """Changes when the trial starts over."""
    error: str

    @classmethod
    def of(cls, trial: Trial, running: bool) -> "Run":
        curve = [
            {"epoch": trial.epoch_at(epoch.number)} | ({} if epoch.lr is None else {"lr": epoch.lr}) | epoch.metrics
            for epoch in trial.epochs
        ]
        own = "sweep_score" if any("score" in row for row in curve) else "score"
        summary: dict[str, float] = {}
        if curve and not running:  # NaN takes the place of a score that was sent before the trial failed
            closing = decode_metrics(trial.ending.get("metrics", {}))  # their row may have been sent already
            summary = {name: value for name, value in closing.items() if name != trial.metric.name}
            summary |= {own: math.nan if trial.score is None else trial.score} | (trial.test or {})
        status, error = "running" if running else trial.status, trial.ending.get("error", "")
        return cls(trial.id, trial.parameters, status, curve, summary, trial.counted_from, error)

    @property
    def version(self) -> str:
        return checksum(repr((self.status, len(self.curve), self.summary, self.attempt)).encode())[:12]


@dataclass(frozen=True)
class Outcome:
    finished: bool
    winner: str | None
    score: float | None
