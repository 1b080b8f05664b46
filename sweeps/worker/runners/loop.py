"""A task of three functions, in the built-in loop: on one worker, or as one rank of several."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from sweeps.digests import checksum
from sweeps.errors import SweepError
from sweeps.messages import Job, Notice, Report, Tested
from sweeps.record.checkpoints import BEST, PROGRESS, WEIGHTS, Checkpoint, UnusableCheckpoint, new_checkpoint
from sweeps.record.storage import Folder
from sweeps.worker import hooks
from sweeps.worker.assignment import Assignment, Placement, Send
from sweeps.worker.preparation import Preparation, use_threads
from sweeps.worker.provenance.code import EXAMPLES
from trainables.data.cache.store import Store
from trainables.failures import Failure, TrialEnded, WorkerLost, text_of
from trainables.goal import Goal
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup, join_process_group
from trainables.runtime.devices import best_device
from trainables.saving import load
from trainables.task.routing import Settings


def run(given: Assignment, preparation: Preparation, send: Send) -> None:
    job, settings = given.job, Settings.from_json(given.job.settings)
    preparation.load_data(settings.arguments_of("load_data"))  # on one thread, as in a template, for the same bits
    use_threads(job.cpus)
    goal, store = Goal(job.metric, job.maximize), _store(job, settings)
    trainer = Trainer(preparation.task, settings, _process_group(job, given.placement), goal, store)
    if job.gpus and trainer.process_group.device.type == "cpu":
        trainer.notices.append("The built-in loop trains on CUDA, and on MPS with one worker. This is on the CPU.")
    {"test": _test, "export": _export}.get(job.purpose, _train)(job, trainer, given.output.open(), send)


def _store(job: Job, settings: Settings) -> Store | None:
    """In the launch's scratch folder, which goes when the launch does."""
    if job.shared_bytes:
        scope = json.dumps(settings.arguments_of("load_data"), sort_keys=True, default=repr)
        with contextlib.suppress(OSError):
            return Store(f"{os.environ[hooks.SCRATCH]}/{EXAMPLES}", job.shared_bytes, scope)
    return None


def _process_group(job: Job, placement: Placement) -> ProcessGroup:
    if job.gpus and torch.cuda.is_available():
        torch.cuda.set_device(placement.gpu_index)
    device = best_device() if job.gpus else torch.device("cpu")
    if placement.rendezvous is None:
        return ProcessGroup(device, placement.node)
    if device.type == "mps":  # neither Gloo nor NCCL can reduce its tensors
        device = torch.device("cpu")
    backend = "nccl" if device.type == "cuda" and (job.gpus or 0) >= 1 else "gloo"  # NCCL needs a GPU for each rank
    try:
        torch.distributed.init_process_group(backend, rank=placement.rank, **placement.rendezvous)
    except RuntimeError as error:
        raise WorkerLost(f"rank {placement.rank} could not meet the other workers: {error}") from error
    return join_process_group(device, placement.node)


@contextlib.contextmanager
def _storage_errors() -> Iterator[None]:
    """So that every rank learns that the results folder is at fault, and not the trial."""
    try:
        yield
    except UnusableCheckpoint as error:
        raise ValueError(str(error)) from None
    except SweepError as error:
        raise TrialEnded(Failure("storage", str(error))) from None


class _Reporter:
    """Writes an epoch's checkpoint and then sends its report, while the next epoch trains."""

    def __init__(self, folder: Folder, send: Send, process_group: ProcessGroup) -> None:
        self._folder, self._send, self._meter = folder, send, process_group.meter
        self._thread = ThreadPoolExecutor(1)
        self._written = threading.Event()
        self._answer: Future[bool] | None = None

    def write(self, saved: Checkpoint, files: dict[str, bytes]) -> None:
        with _storage_errors():
            while files:
                saved.write(self._folder, *files.popitem())

    def report(self, files: dict[str, bytes], notices: list[str], report: Report) -> None:
        self._written.clear()
        self._answer = self._thread.submit(self._carry, files, notices, report)

    def _carry(self, files: dict[str, bytes], notices: list[str], report: Report) -> bool:
        try:
            if report.checkpoint:
                self.write(report.checkpoint, files)
        finally:
            self._written.set()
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


def _train(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    process_group, leads = trainer.process_group, trainer.process_group.rank == 0
    if job.checkpoint:
        _resume(job, trainer, folder)
    facts: dict[str, Any] = {
        "precision": str(trainer.dtype).removeprefix("torch."),
        "follows_metric": trainer.follows_metric,
        "has_test": trainer.datasets.test is not None,
    }
    told, per_epoch = dict[str, Any](), trainer.settings.training.evaluations_per_epoch
    process_group.meter.restart()
    with contextlib.closing(_Reporter(folder, send, process_group)) as reporter:
        while True:
            try:
                result = trainer.advance()
            except Exception:
                if reporter.goes_on():  # else the trial had been stopped already, and nobody waits for this error
                    raise
                return
            last = trainer.finished or trainer.step == job.last_step
            waits = last or trainer.step in job.rungs  # training on would be wasted if the answer is no
            saved = new_checkpoint(job.trial_id, trainer.step, checkpoint.is_plain(trainer, job.purpose == "retrain"))
            files = {}
            with process_group.together():
                goes_on = reporter.goes_on()
                if leads and goes_on:
                    with process_group.meter.doing("checkpoint"):
                        files = _checkpoint_files(job, trainer, last)
                        if waits:
                            reporter.write(saved, files)
            if not process_group.gather(goes_on)[0]:
                return
            seconds, workers, processes = zip(
                *process_group.gather((*process_group.meter.lap(), os.getpid())), strict=True
            )
            if leads:
                about = result.lr, max(seconds), list(workers), list(processes), saved if files or saved.files else None
                facts["warmup_epochs"] = trainer.warmup_epochs
                news, told = dict(facts.items() - told.items()), dict(facts)
                report = Report(trainer.step, result.metrics, *about, facts=news, last=last, per_epoch=per_epoch)
                reporter.report(files, trainer.take_notices(), report)
            if waits and (not process_group.gather(reporter.goes_on())[0] or last):
                return


def _checkpoint_files(job: Job, trainer: Trainer, last: bool) -> dict[str, bytes]:
    if last:
        whole = job.purpose == "retrain"  # which may be because build_model does not give the frozen weights again
        return {} if job.purpose in ("confirm", "average") else {WEIGHTS: checkpoint.dump_weights(trainer, whole)}
    if job.purpose == "retrain":
        return {}
    return {WEIGHTS: checkpoint.dump_weights(trainer), PROGRESS: checkpoint.dump_progress(trainer)}


def _load(job: Job, folder: Folder, file: str) -> Any:
    assert job.checkpoint
    with _storage_errors():
        return load(job.checkpoint.read(folder, file))


def _resume(job: Job, trainer: Trainer, folder: Folder) -> None:
    """A checkpoint that cannot be used, say after an edit kept by --keep-trials, means starting over."""
    assert job.checkpoint
    saved, problem = [], None
    with trainer.process_group.together():
        try:
            saved = [_load(job, folder, file) for file in (WEIGHTS, PROGRESS)]
            checkpoint.check(trainer, saved[0])
        except TrialEnded:
            raise
        except Exception as error:
            problem = text_of(error).partition("\n")[0]
    if problem := next(filter(None, trainer.process_group.gather(problem)), None):
        trainer.notices.append(
            f"The checkpoint {job.checkpoint.name} cannot be used ({problem}), so its trial starts over."
        )
    else:
        checkpoint.restore(trainer, *saved)


def _export(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    with trainer.process_group.together():
        if trainer.process_group.rank == 0:
            checkpoint.restore(trainer, _load(job, folder, WEIGHTS))
            with _storage_errors():
                folder.write(BEST, data := checkpoint.dump_model(trainer.model), durable=True)
    if trainer.process_group.rank == 0:
        send(Tested({}, exported=checksum(data)))


def _test(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    with trainer.process_group.together():
        checkpoint.restore(trainer, _load(job, folder, WEIGHTS))
    metrics = trainer.score(trainer.datasets.test, "test_") if trainer.datasets.test is not None else {}
    if trainer.process_group.rank == 0:
        send(Tested(metrics))
