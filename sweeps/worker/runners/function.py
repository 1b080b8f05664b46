"""A task that is one function, `train`."""

import os
import sys
from pathlib import Path

from sweeps.messages import Completed, Report
from sweeps.worker.assignment import Assignment, Send
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.preparation import Preparation, seed_everything, use_threads
from trainables.task.routing import Settings
from trainables.task.train_function import run_train_function


def run(given: Assignment, preparation: Preparation, send: Send) -> None:
    task = preparation.task
    use_threads(given.job.cpus)
    settings, goes_on = Settings.from_json(given.job.settings), True
    stopwatch = Stopwatch(given, os.getpid())

    def on_epoch(step: int, metrics: dict[str, float], last: bool) -> bool:
        nonlocal goes_on
        report: Report = stopwatch.report(step, metrics, last, _gpu_memory())
        goes_on = send(report) and not last
        stopwatch.waited()
        return goes_on

    seed_everything(settings.seed)
    rest = run_train_function(task, settings, Path(given.trial_dir), on_epoch, given.job.metric)
    if goes_on:
        send(Completed(rest))


def _gpu_memory() -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() if torch and torch.cuda.is_initialized() else None
