"""A task that is one function, `train`."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from sweeps.messages import Completed, Remark, Saved
from sweeps.record.checkpoints import UnusableCheckpoint, new_checkpoint
from sweeps.worker import hooks
from sweeps.worker.assignment import Assignment, Send
from sweeps.worker.hooks.noting import is_muted
from sweeps.worker.metrics.rows import counters_in
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.preparation import Preparation, seed_everything, use_threads
from sweeps.worker.ray_trainables.session import Session
from sweeps.worker.resuming.copies import files_in, read_manifest, restore_copy, write_handed_over
from sweeps.worker.resuming.joining import first_number
from sweeps.worker.resuming.witness import start_facts
from trainables.failures import Failure, TaskError, TrialEnded
from trainables.task.routing import Settings
from trainables.task.train_function import Listener, run_train_function


class _Reporter(Listener):
    def __init__(self, given: Assignment, send: Send, step_name: str | None, resume_from: Path | None) -> None:
        self._strays, self._companions = set[str](), list[str]()
        self._resume_from, self._session = resume_from, cast(Session | None, None)
        self._given, self._send, self._stopwatch = given, send, Stopwatch(given, os.getpid())
        self.metric, self.keeps_step, self.leads = given.job.metric, step_name == "step", given.placement.rank == 0
        self.goes_on, self._before = True, given.job.checkpoint.step if given.job.checkpoint else 0
        self.has_earlier_epochs, self._tap = bool(self._before), hooks.tap.begin(hooks.after_import)

    def is_muted(self) -> bool:
        return not self.leads or is_muted()

    def call(self, train: Callable[..., Any], arguments: dict[str, Any], report: Callable[..., None]) -> Any:
        self._session = Session(self._given, report, self._send, self._tap, self._resume_from)
        return self._session.run(train, arguments)

    def on_logged(self, metrics: dict[str, float]) -> None:
        self._strays.update(() if self.metric in metrics else metrics)

    def on_epoch(self, number: int, metrics: dict[str, float], last: bool, checkpoint: Path | None) -> bool:
        counters = counters_in(metrics)
        if number == 1 and self._given.job.checkpoint:
            self._before = first_number(self._given.job, counters) - 1
        report = self._stopwatch.report(self._before + number, metrics, last, _gpu_memory())
        saved = self._copy(number, checkpoint) if checkpoint and self._can_resume else None
        facts = report.facts | (
            {"warming_until": report.step} if self._tap.warm_up.is_on and not self.has_earlier_epochs else {}
        )
        facts |= (
            self._session.on_report(report.step, metrics[self._given.job.metric], checkpoint) if self._session else {}
        )
        if (companions := sorted(metrics.keys() - self._strays)) != self._companions:
            facts["companions"] = self._companions = companions
        if report.step == 1 and self._tap.start:
            facts |= start_facts(self._tap.start) | {"reports_before_training": 0}
        self.goes_on = self._send(replace(report, counters=counters, saved=saved, facts=facts)) and not last
        self._stopwatch.waited()
        return self.goes_on

    def on_checkpoint(self, number: int, checkpoint: Path) -> None:
        if self._session and (facts := self._session.keep(checkpoint)):
            self._send(Remark(facts))
        if self._can_resume:
            self._send(self._copy(number, checkpoint))

    @property
    def _can_resume(self) -> bool:
        return self._session is None or self._session.can_resume

    def _copy(self, number: int, path: Path) -> Saved:
        if not files_in(path := Path(os.path.abspath(path))):
            raise TaskError(f"report was given the checkpoint {path}, which holds no file. Save it first.")
        saved = new_checkpoint(self._given.job.trial_id, self._before + number, plain=True)
        return Saved(saved, write_handed_over(saved, self._given.output.open(), path))


def run(given: Assignment, preparation: Preparation, send: Send) -> None:
    task = preparation.task
    use_threads(given.threads)
    settings = Settings.from_json(given.job.settings)
    with tempfile.TemporaryDirectory(dir=os.environ[hooks.SCRATCH]) as copy:
        resume_from = _restored(given, Path(copy))
        reporter = _Reporter(given, send, preparation.code.metric.step, resume_from)
        seed_everything(settings.seed)
        rest = run_train_function(task, settings, Path(given.trial_dir), reporter, resume_from)
    if reporter.goes_on and reporter.leads:
        send(Completed(rest))


def _restored(given: Assignment, copy: Path) -> Path | None:
    if (saved := given.job.checkpoint) is None:
        return None
    try:
        restore_copy(saved, folder := given.output.open(), copy.joinpath)
        return copy / read_manifest(saved, folder).path
    except UnusableCheckpoint as error:
        raise TrialEnded(Failure("not_resumed", str(error))) from None


def _gpu_memory() -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() if torch and torch.cuda.is_initialized() else None
