"""Training a trial: a checkpoint and a report after each evaluation, until the controller says to stop."""

import contextlib
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from sweeps.messages import Job, Notice, Report, Worked
from sweeps.record.checkpoints import WITNESS
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Send
from sweeps.worker.runners.loop.examples import NotedStore
from sweeps.worker.runners.loop.files import copy_files, list_every_ranks_files, name_checkpoint, write_files
from sweeps.worker.runners.loop.resuming import resume
from trainables.failures import Diverged
from trainables.loop import checkpoint, witness
from trainables.loop.averaged_scores import AveragedScores
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.state.task_state import names_of


class _Reporter:
    """Writes an epoch's checkpoint and then, on rank 0, sends its report, while the next epoch trains."""

    def __init__(self, folder: Folder, send: Send, process_group: ProcessGroup) -> None:
        self._folder, self._send, self._process_group, self._meter = folder, send, process_group, process_group.meter
        self._thread = ThreadPoolExecutor(1)
        self._written = threading.Event()
        self._answer: Future[bool] | None = None

    def report(self, files: dict[str, Any], notices: list[str], report: Report) -> None:
        self._written.clear()
        self._answer = self._thread.submit(self._carry, files, notices, report)

    def _carry(self, files: dict[str, Any], notices: list[str], report: Report) -> bool:
        try:
            if report.checkpoint:
                write_files(report.checkpoint, self._folder, files)
                list_every_ranks_files(report.checkpoint, self._process_group)
        finally:
            self._written.set()
        if self._process_group.rank:
            return True
        for notice in notices:
            self._send(Notice(notice))
        return self._send(report)

    def goes_on(self) -> bool:
        """Waits for the controller's answer to the last report."""
        if self._answer is None:
            return True
        with self._meter.doing("checkpoint"):
            self._written.wait()
        with self._meter.doing("idle"):
            return self._answer.result()

    def close(self) -> None:
        self._thread.shutdown()


def train(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    process_group = trainer.process_group
    process_group.meter.restart()
    scores = AveragedScores(trainer, job.metric, job.loop.averaged_at, job.loop.most_averaged_bytes)
    if job.checkpoint:
        resume(job, trainer, folder)
    told, per_epoch = dict[str, Any](), trainer.settings.training.evaluations_per_epoch
    with contextlib.closing(_Reporter(folder, send, process_group)) as reporter:
        while True:
            try:
                result = scores.advance()
            except Exception as raised:
                if not reporter.goes_on():  # the trial had been stopped already, and nobody waits for this error
                    return
                if isinstance(raised, Diverged):  # no report will carry the time since the last one
                    send(Worked(process_group.meter.lap()[1]))
                raise
            last = trainer.finished or trainer.step == job.last_step
            waits = last or trainer.step in job.rungs  # training on would be wasted if the answer is no
            whole = job.purpose == "retrain"  # which may be because build_model does not give the frozen weights again
            is_saved = job.purpose not in ("confirm", "average") if last else job.purpose != "retrain"
            saved = name_checkpoint(job, trainer, checkpoint.is_plain(trainer, whole))
            with process_group.meter.doing("checkpoint"):
                states, files = checkpoint.gather_states(trainer), {}
            with process_group.together():
                goes_on = reporter.goes_on()
            if not process_group.gather(goes_on)[0]:
                return
            with process_group.together(), process_group.meter.doing("checkpoint"):
                if is_saved:
                    files = copy_files(trainer, states, not last, whole)
                if waits:
                    write_files(saved, folder, files)
            if isinstance(store := trainer.reader.store, NotedStore):
                store.note_sources()
            laps = process_group.gather((*process_group.meter.lap(), os.getpid()))
            seconds, workers, processes = zip(*laps, strict=True)
            facts, notices = _facts(trainer, states[0]), trainer.take_notices()
            news, told = dict(facts.items() - told.items()), facts
            about = result.lr, max(seconds), list(workers), list(processes), saved if is_saved else None
            report = Report(trainer.step, result.metrics, *about, facts=news, last=last, per_epoch=per_epoch)
            error = None if last or job.purpose == "retrain" else _add_witness(trainer, states, files)
            reporter.report(files, notices, report)
            if error:
                if reporter.goes_on():
                    raise error
                return
            if waits and (not process_group.gather(reporter.goes_on())[0] or last):
                return


def _add_witness(trainer: Trainer, states: list[Any], files: dict[str, Any]) -> Exception | None:
    """Gives the error of the updates that it makes, which must wait until the evaluation before them is reported."""
    changes = [state.get("changes", {}) for state in states]
    seen, error = list(map(witness.without_updates, changes)), None
    try:
        own = witness.take_witness(trainer, changes[trainer.process_group.rank])
        seen = trainer.process_group.gather(own)
    except Exception as raised:
        error = raised
    if trainer.process_group.rank == 0:
        files[WITNESS] = seen
    return error


def _facts(trainer: Trainer, state: dict[str, Any]) -> dict[str, Any]:
    store = trainer.reader.store
    facts = {
        "precision": str(trainer.dtype).removeprefix("torch."),
        "follows_metric": trainer.follows_metric,
        "has_test": trainer.datasets.test is not None,
        "has_kwargs": any(signature.takes_all for signature in trainer.task.signatures.values()),
        "warmup_epochs": trainer.warmup_epochs,
        "is_partly_opaque": trainer.state.is_partly_opaque,
        "scores_its_loss": _scores_its_loss(trainer.task),
    }
    beside = names_of(place for place in state.get("of_model", ()) if place[-1] != "requires_grad")
    return (
        facts
        | ({"beside_weights": beside} if beside else {})
        | ({"gave_examples": True} if store and store.was_given_to else {})
    )


def _scores_its_loss(task: Any) -> bool:
    """Whether `val_loss` is the very loss that it trains by. One that asks for `model.training` may leave terms out."""
    code = getattr(getattr(task.module, "compute_loss", None), "__code__", None)
    return bool(code and "training" not in code.co_names and "evaluate" not in task.signatures)
