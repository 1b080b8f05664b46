"""A task that is one function, `train`."""

import os
import sys
from pathlib import Path

from sweeps.messages import Completed, Report
from sweeps.worker.preparation import seed_everything
from sweeps.worker.stopwatch import Stopwatch
from sweeps.worker.trial import Assignment, Send
from trainables.own_loop import run_own_loop
from trainables.routing import Settings
from trainables.task import Task


def run_function(given: Assignment, task: Task, send: Send) -> None:
    settings, goes_on = Settings.from_json(given.job.settings), True
    stopwatch = Stopwatch(given, os.getpid())

    def on_epoch(step: int, metrics: dict[str, float], last: bool) -> bool:
        nonlocal goes_on
        report: Report = stopwatch.report(step, metrics, last, _gpu_memory())
        goes_on = send(report) and not last
        stopwatch.waited()
        return goes_on

    seed_everything(settings.seed)
    rest = run_own_loop(task, settings, Path(given.trial_dir), on_epoch, given.job.metric)
    if goes_on:
        send(Completed(rest))


def _gpu_memory() -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() if torch and torch.cuda.is_initialized() else None
