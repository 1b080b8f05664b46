"""Running a task that brings its own loop as `train(...)`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainables.failures import Diverged, TaskError
from trainables.figures import read_figures
from trainables.loop import EpochResult
from trainables.randomness import seed_globals
from trainables.routing import Settings
from trainables.task import Task


class TrialStopped(BaseException):
    """What `report` raises to end the trial. Not an Exception, so that a loop's own handlers let it through."""


def run_own_loop(
    task: Task, settings: Settings, trial_dir: Path, on_epoch: Callable[[EpochResult, bool], bool]
) -> dict[str, float]:
    """Calls `on_epoch` for each report, and says if it is known to be the last, until that returns False.
    Returns what `train` returned after its reports."""
    place, epochs = task.place("train"), 0
    ending: BaseException | None = None

    def report(figures: Any, last: bool = False) -> None:
        nonlocal epochs, ending
        if ending is None:
            epochs += 1
            read = read_figures(figures, place)
            broken = [name for name, value in read.items() if "loss" in name.lower() and not math.isfinite(value)]
            if broken:
                ending = Diverged(f"{broken[0]} was {read[broken[0]]} in epoch {epochs}")
            elif not on_epoch(EpochResult(epochs, read.get("lr"), read), last):
                ending = TrialStopped()
        if ending is not None:
            raise TrialStopped

    offered = {"report": lambda figures: report(figures), "trial_dir": trial_dir}
    supplied = {name: offered[name] for name in task.signatures["train"].supplied}
    if "trial_dir" in supplied:
        trial_dir.mkdir(parents=True, exist_ok=True)
    seed_globals(settings.seed, accelerators=True)
    try:
        returned = task.module.train(**settings.arguments_of("train") | supplied)
        if epochs:
            if ending is None:
                return read_figures(returned, place) if isinstance(returned, dict) else {}
        elif returned is None:
            raise TaskError(
                f"{place} returned None and never called report. Return a dict of figures, or call report with one."
            )
        else:
            report(returned, last=True)
    except TrialStopped:
        pass
    if isinstance(ending, Diverged):
        raise ending
    return {}
