"""Running a task that brings its own loop as `train(...)`. No torch here: the task may not use it."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainables.config.fields import suggestion
from trainables.failures import Diverged, TaskError, show
from trainables.task.loading import Task
from trainables.task.logged import plain_numbers
from trainables.task.routing import Settings

_LOSS = re.compile(r"((train|training|val|valid|validation|eval)[_/.])?loss", re.IGNORECASE)


class TrialStopped(BaseException):
    """What `report` raises to end the trial. Not an Exception, so that a loop's own handlers let it through."""


class Epochs:
    """A report counts as an epoch only if it holds the metric. The others join the next that does."""

    def __init__(self, metric: str | None) -> None:
        self._metric, self.count = metric, 0
        self.waiting: dict[str, float] = {}

    def add(self, metrics: dict[str, float]) -> dict[str, float] | None:
        self.waiting |= metrics
        if self._metric is not None and self._metric not in metrics:
            return None
        epoch, self.waiting = self.waiting, {}
        self.count += 1
        for name, value in epoch.items():
            if not math.isfinite(value) and _LOSS.fullmatch(name):
                raise Diverged(f"{name} was {value} in epoch {self.count}")
        return epoch

    def never_gave(self) -> str:
        hint = suggestion(self._metric, self.waiting)
        ending = hint if hint.endswith("?") else "Name one of them as `metric`."
        return f"never gave the metric `{self._metric}`. It gave {', '.join(list(self.waiting)[:30])}. {ending}"


def run_train_function(
    task: Task,
    settings: Settings,
    trial_dir: Path,
    on_epoch: Callable[[int, dict[str, float], bool], bool],
    metric: str | None = None,
) -> dict[str, float]:
    """Calls `on_epoch` for each epoch, and says if it is known to be the last, until that returns False.
    Returns what `train` gave after its last epoch. The caller seeds the generators."""
    place, epochs = task.place("train"), Epochs(metric)
    ending: BaseException | None = None

    def take(logged: Any, last: bool) -> None:
        nonlocal ending
        if ending is None:
            if not isinstance(logged, Mapping):
                raise TaskError(f"{place} gave {show(logged)}. Give a dict of metrics, such as {{'loss': 0.3}}.")
            metrics = plain_numbers(logged)
            if logged.get(metric) is not None and metric not in metrics:
                raise TaskError(f"{place} gave {show(logged[metric])} under {metric!r}. The metric is one number.")
            try:
                if (epoch := epochs.add(metrics)) is not None and not on_epoch(epochs.count, epoch, last):
                    ending = TrialStopped()
            except Diverged as error:
                ending = error
        if ending is not None:
            raise TrialStopped

    def report(metrics: Any, step: int | None = None, commit: bool | None = None) -> None:
        """`step` and `commit` are those of `wandb.log`, and change nothing."""
        take(metrics, last=False)

    offered = {"report": report, "trial_dir": trial_dir}
    supplied = {name: offered[name] for name in task.signatures["train"].supplied}
    if "trial_dir" in supplied:
        trial_dir.mkdir(parents=True, exist_ok=True)
    try:
        returned = _call(task.module.train, settings.arguments_of("train") | supplied)
        if ending is None and epochs.count:
            return epochs.waiting | (plain_numbers(returned) if isinstance(returned, Mapping) else {})
        if returned is not None:
            take(returned, last=True)
    except TrialStopped:
        pass
    except Exception:
        if ending is None:  # else it came from the loop's own tidying up after a stop
            raise
    if isinstance(ending, Diverged):
        raise ending
    if epochs.count:
        return {}
    if epochs.waiting:
        raise TaskError(f"{place} {epochs.never_gave()}")
    raise TaskError(
        f"{place} returned None and never called report. Return a dict of metrics, or call report with one."
    )


def _call(train: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return train(**arguments)
    except SystemExit as ending:
        if ending.code:
            raise
        return None
