"""The metric that a trial follows, and ending the trial when that stops improving."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainables.config.fields import suggestion
from trainables.failures import TaskError
from trainables.hooks import Hook


@dataclass(frozen=True)
class Goal:
    name: str = "val_loss"
    maximize: bool = False

    def value(self, metrics: dict[str, float]) -> float:
        if self.name not in metrics:
            raise TaskError(f"the trial gives no metric `{self.name}` to follow. {suggestion(self.name, metrics)}")
        return metrics[self.name]


def goal_of(metric: str | Mapping[str, str] | None) -> Goal | None:
    """Makes a goal from `metric` as a sweep file has it."""
    if metric is None:
        return None
    given = {"name": metric} if isinstance(metric, str) else metric
    name, goal = given.get("name", "val_loss"), given.get("goal")
    if goal not in ("minimize", "maximize") and (goal or "loss" not in name.lower()):
        raise TaskError(f"give the metric as {{'name': {name!r}, 'goal': 'minimize'}}, or with 'maximize'.")
    return Goal(name, goal == "maximize")


class Patience(Hook):
    """Counts the evaluations since the metric was last better, by more than `threshold` of its size."""

    def __init__(self, goal: Goal, threshold: float = 0.0) -> None:
        self._goal, self._threshold = goal, threshold
        self._best, self.waited = math.inf, 0

    def after_scoring(self, metrics: dict[str, float]) -> None:
        badness = -self._goal.value(metrics) if self._goal.maximize else self._goal.value(metrics)
        if badness < self._best * (1 - math.copysign(self._threshold, self._best)):
            self._best, self.waited = badness, 0
        else:
            self.waited += 1

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "waited": self.waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self.waited = state["best"], state["waited"]


def averaged_name(metric: str) -> str:
    """Under which the metric is given for averaged weights."""
    return f"{metric}_averaged"
