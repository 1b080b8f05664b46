"""Running a task that brings its own loop as `train(...)`. No torch here: the task may not use it."""

import math
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trainables.config.fields import suggestion
from trainables.failures import Diverged, TaskError, TrialEnded, show
from trainables.task.loading import Task
from trainables.task.logged import plain_numbers
from trainables.task.routing import Settings
from trainables.task.signatures import RESUME_FROM, Signature, takes_checkpoint

_LOSS = re.compile(r"((train|training|val|valid|validation|eval)[_/.])?loss", re.IGNORECASE)


class TrialStopped(BaseException):
    """What `report` raises to end the trial. Not an Exception, so that a loop's own handlers let it through."""


class Losses:
    """A loss that is NaN or infinite has diverged once it has been finite. Before that, it is a missing value."""

    def __init__(self) -> None:
        self._been_finite: set[str] = set()

    def check(self, metrics: dict[str, float], epoch: int) -> None:
        for name, value in metrics.items():
            if math.isfinite(value):
                self._been_finite.add(name)
            elif name in self._been_finite and _LOSS.fullmatch(name):
                raise Diverged(f"{name} was {value} in epoch {epoch}")


class Epochs:
    """A report counts as an epoch only if it holds the metric. The others join the next that does."""

    def __init__(self, metric: str | None) -> None:
        self._metric, self.count, self._losses = metric, 0, Losses()
        self.waiting: dict[str, float] = {}

    def add(self, metrics: dict[str, float]) -> dict[str, float] | None:
        self.waiting |= metrics
        if self._metric is not None and self._metric not in metrics:
            return None
        epoch, self.waiting = self.waiting, {}
        self.count += 1
        self._losses.check(epoch, self.count)
        return epoch

    def never_gave(self) -> str:
        hint = suggestion(self._metric, self.waiting)
        ending = hint if hint.endswith("?") else "Name one of them as `metric`."
        return f"never gave the metric `{self._metric}`. It gave {', '.join(list(self.waiting)[:30])}. {ending}"


class Listener:
    """What hears of a function's reports."""

    metric: str | None = None
    keeps_step = False
    """Whether a report's `step` argument becomes a metric."""
    leads = True
    """Only rank 0 gives metrics."""
    has_earlier_epochs = False

    def is_muted(self) -> bool:
        return False

    def on_logged(self, metrics: dict[str, float]) -> None:
        """For each call of `report`."""

    def on_epoch(self, number: int, metrics: dict[str, float], last: bool, checkpoint: Path | None) -> bool:
        """False ends the function. `last` says that this epoch is known to be its last."""
        return True

    def on_checkpoint(self, number: int, checkpoint: Path) -> None:
        """For one that comes with a report that is no epoch. `number` is that of the last epoch."""

    def call(self, train: Callable[..., Any], arguments: dict[str, Any], report: Callable[..., None]) -> Any:
        """Runs a function that takes `config`. It may report by another library, which this then connects."""
        return train(**arguments)


class EpochsTo(Listener):
    """Hands each epoch's number and metrics to a function."""

    def __init__(self, function: Callable[[int, dict[str, float]], object]) -> None:
        self._function = function

    def on_epoch(self, number: int, metrics: dict[str, float], last: bool, checkpoint: Path | None) -> bool:
        self._function(number, metrics)
        return True


def run_train_function(
    task: Task, settings: Settings, trial_dir: Path, listener: Listener, resume_from: Path | None = None
) -> dict[str, float]:
    """Returns what `train` gave after its last epoch. The caller seeds the generators."""
    place, metric, epochs = task.place("train"), listener.metric, Epochs(listener.metric)
    ending: BaseException | None = None

    def take(logged: Any, last: bool, checkpoint: Path | None = None) -> None:
        nonlocal ending
        if ending is None:
            if not isinstance(logged, Mapping):
                raise TaskError(f"{place} gave {show(logged)}. Give a dict of metrics, such as {{'loss': 0.3}}.")
            metrics = plain_numbers(logged)
            listener.on_logged(metrics)
            if logged.get(metric) is not None and metric not in metrics:
                raise TaskError(f"{place} gave {show(logged[metric])} under {metric!r}. The metric is one number.")
            try:
                if (epoch := epochs.add(metrics)) is not None:
                    ending = None if listener.on_epoch(epochs.count, epoch, last, checkpoint) else TrialStopped()
                elif checkpoint:
                    listener.on_checkpoint(epochs.count, checkpoint)
            except TrialEnded as error:
                ending = error
        if ending is not None:
            raise TrialStopped

    def report(metrics: Any, step: int | None = None, commit: bool | None = None, checkpoint: Any = None) -> None:
        """`step` and `commit` are those of `wandb.log`, so that it can stand in for that."""
        if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
            raise TaskError(f"{place} gave {show(checkpoint)} as the checkpoint. Give the path of a file or a folder.")
        if not listener.is_muted():
            with_step = listener.keeps_step and step is not None and isinstance(metrics, Mapping)
            take({"step": step, **metrics} if with_step else metrics, False, Path(checkpoint) if checkpoint else None)

    offered, signature = {"report": report, "trial_dir": trial_dir}, task.signatures["train"]
    arguments = _packed(settings.arguments_of("train"), signature) | {
        name: offered[name] for name in signature.supplied
    }
    if takes_checkpoint(signature, arguments):
        arguments[RESUME_FROM] = resume_from
    if "trial_dir" in signature.supplied:
        trial_dir.mkdir(parents=True, exist_ok=True)
    try:
        train = task.module.train
        returned = _call(
            partial(listener.call, train, arguments, report) if signature.takes_config else partial(train, **arguments)
        )
        if ending is None and (epochs.count or listener.has_earlier_epochs or not listener.leads):
            return epochs.waiting | (plain_numbers(returned) if isinstance(returned, Mapping) else {})
        if returned is not None:
            take(returned, last=True)
    except TrialStopped:
        pass
    except Exception:
        if ending is None:  # else it came from the loop's own tidying up after a stop
            raise
    if isinstance(ending, TrialEnded):
        raise ending
    if epochs.count or not listener.leads:
        return {}
    if epochs.waiting:
        raise TaskError(f"{place} {epochs.never_gave()}")
    raise TaskError(
        f"{place} returned None and never called report. Return a dict of metrics, or call report with one."
    )


def _packed(arguments: dict[str, Any], signature: Signature) -> dict[str, Any]:
    """A parameter that is itself named `config` is the dict, or a part of it."""
    if not signature.takes_config:
        return arguments
    named = {name: value for name, value in arguments.items() if name in signature.arguments}
    rest = {name: value for name, value in arguments.items() if name not in named or signature.is_class}
    return named | {"config": rest["config"] if rest.keys() == {"config"} else rest}


def _call(train: Callable[[], Any]) -> Any:
    try:
        return train()
    except SystemExit as ending:
        if ending.code:
            raise
        return None
