"""A task of three functions, in the built-in loop: on one worker, or as one rank of several."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from sweeps.digests import checksum
from sweeps.errors import SweepError
from sweeps.messages import Job, Notice, Report, Tested
from sweeps.record.checkpoints import BEST, is_whole, new_checkpoint, progress_file, weights_file
from sweeps.record.storage import Folder
from sweeps.record.trial import Checkpoint
from sweeps.worker import hooks
from sweeps.worker.code import EXAMPLES
from sweeps.worker.preparation import Preparation, use_threads
from sweeps.worker.trial import Assignment, Placement, Send
from trainables import checkpoint
from trainables.devices import best_device
from trainables.examples.store import Store
from trainables.failures import Failure, TrialEnded, WorkerLost, text_of
from trainables.goal import Goal
from trainables.loop import Trainer
from trainables.routing import Settings
from trainables.saving import load
from trainables.team import Team, join_team


def run_loop(given: Assignment, preparation: Preparation, send: Send) -> None:
    job, settings = given.job, Settings.from_json(given.job.settings)
    preparation.load_data(settings.arguments_of("load_data"))  # on one thread, as in a template, for the same bits
    use_threads(job.cpus)
    goal, store = Goal(job.metric, job.maximize), _store(job, settings)
    trainer = Trainer(preparation.task, settings, _team(job, given.placement), goal, store)
    if job.gpus and trainer.team.device.type == "cpu":
        trainer.notices.append("The built-in loop trains on CUDA, and on MPS with one worker. This is on the CPU.")
    {"test": _test, "export": _export}.get(job.purpose, _train)(job, trainer, given.output.open(), send)


def _store(job: Job, settings: Settings) -> Store | None:
    """In the launch's scratch folder, which goes when the launch does."""
    if job.shared_bytes:
        scope = json.dumps(settings.arguments_of("load_data"), sort_keys=True, default=repr)
        with contextlib.suppress(OSError):
            return Store(f"{os.environ[hooks.SCRATCH]}/{EXAMPLES}", job.shared_bytes, scope)
    return None


def _team(job: Job, placement: Placement) -> Team:
    if job.gpus and torch.cuda.is_available():
        torch.cuda.set_device(placement.gpu_index)
    device = best_device() if job.gpus else torch.device("cpu")
    if placement.meeting is None:
        return Team(device, placement.node)
    if device.type == "mps":  # neither Gloo nor NCCL can reduce its tensors
        device = torch.device("cpu")
    backend = "nccl" if device.type == "cuda" and (job.gpus or 0) >= 1 else "gloo"  # NCCL needs a GPU for each rank
    try:
        torch.distributed.init_process_group(backend, rank=placement.rank, **placement.meeting)
    except RuntimeError as error:
        raise WorkerLost(f"rank {placement.rank} could not meet the other workers: {error}") from error
    return join_team(device, placement.node)


@contextlib.contextmanager
def _storage_errors() -> Iterator[None]:
    """So that every rank learns that the results folder is at fault, and not the trial."""
    try:
        yield
    except SweepError as error:
        raise TrialEnded(Failure("storage", str(error))) from None


class _Reporter:
    """Writes an epoch's checkpoint and then sends its report, while the next epoch trains."""

    def __init__(self, folder: Folder, send: Send, team: Team) -> None:
        self._folder, self._send, self._meter = folder, send, team.meter
        self._thread = ThreadPoolExecutor(1)
        self._written = threading.Event()
        self._checksums: dict[str, str] = {}
        self._answer: Future[bool] | None = None

    def write(self, files: dict[str, bytes]) -> None:
        with _storage_errors():
            while files:
                name, data = files.popitem()
                self._folder.write(name, data, durable=True)
                self._checksums[name] = checksum(data)

    def report(self, files: dict[str, bytes], notices: list[str], report: Report) -> None:
        self._written.clear()
        self._answer = self._thread.submit(self._carry, files, notices, report)

    def _carry(self, files: dict[str, bytes], notices: list[str], report: Report) -> bool:
        try:
            self.write(files)
        finally:
            self._written.set()
        for notice in notices:
            self._send(Notice(notice))
        checksums, self._checksums = self._checksums, {}
        return self._send(replace(report, checksums=checksums))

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
    team, leads = trainer.team, trainer.team.rank == 0
    if job.checkpoint:
        _resume(job, trainer, folder)
    facts: dict[str, Any] = {
        "precision": str(trainer.dtype).removeprefix("torch."),
        "follows_metric": trainer.follows_metric,
        "has_test": trainer.datasets.test is not None,
    }
    told, per_epoch = dict[str, Any](), trainer.settings.training.evaluations_per_epoch
    team.meter.restart()
    with contextlib.closing(_Reporter(folder, send, team)) as reporter:
        while True:
            try:
                result = trainer.advance()
            except Exception:
                if reporter.goes_on():  # else the trial had been stopped already, and nobody waits for this error
                    raise
                return
            last = trainer.finished or trainer.step == job.last_step
            waits = last or trainer.step in job.rungs  # training on would be wasted if the answer is no
            name, files = (
                new_checkpoint(job.trial_id, trainer.step, checkpoint.is_plain(trainer, job.purpose == "retrain")),
                {},
            )
            with team.together():
                goes_on = reporter.goes_on()
                if leads and goes_on:
                    with team.meter.doing("checkpoint"):
                        files = _checkpoint_files(job, trainer, name, last)
                        if waits:
                            reporter.write(files)
            if not team.gather(goes_on)[0]:
                return
            seconds, workers, processes = zip(*team.gather((*team.meter.lap(), os.getpid())), strict=True)
            if leads:
                about = result.lr, max(seconds), list(workers), list(processes), name
                facts["warmup_epochs"] = trainer.warmup_epochs
                news, told = dict(facts.items() - told.items()), dict(facts)
                report = Report(trainer.step, result.metrics, *about, facts=news, last=last, per_epoch=per_epoch)
                reporter.report(files, trainer.take_notices(), report)
            if waits and (not team.gather(reporter.goes_on())[0] or last):
                return


def _checkpoint_files(job: Job, trainer: Trainer, name: str, last: bool) -> dict[str, bytes]:
    if last:
        whole = job.purpose == "retrain"  # which may be because build_model does not give the frozen weights again
        return (
            {}
            if job.purpose in ("confirm", "average")
            else {weights_file(name): checkpoint.dump_weights(trainer, whole)}
        )
    if job.purpose == "retrain":
        return {}
    return {
        weights_file(name): checkpoint.dump_weights(trainer),
        progress_file(name): checkpoint.dump_progress(trainer),
    }


def _load(job: Job, folder: Folder, name: str) -> Any:
    with _storage_errors():
        data = folder.read(name) or b""
    if not is_whole(Checkpoint(job.checkpoint or "", job.checksums), name, data):
        raise ValueError(f"{folder.show(name)} is damaged")
    return load(data)


def _resume(job: Job, trainer: Trainer, folder: Folder) -> None:
    """A checkpoint that cannot be used, say after an edit kept by --keep-trials, means starting over."""
    saved, problem = [], None
    with trainer.team.together():
        try:
            saved = [_load(job, folder, file(job.checkpoint or "")) for file in (weights_file, progress_file)]
            checkpoint.check(trainer, saved[0])
        except TrialEnded:
            raise
        except Exception as error:
            problem = text_of(error).partition("\n")[0]
    if problem := next(filter(None, trainer.team.gather(problem)), None):
        trainer.notices.append(f"The checkpoint {job.checkpoint} cannot be used ({problem}), so its trial starts over.")
    else:
        checkpoint.restore(trainer, *saved)


def _export(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    with trainer.team.together():
        if trainer.team.rank == 0:
            checkpoint.restore(trainer, _load(job, folder, weights_file(job.checkpoint or "")))
            with _storage_errors():
                folder.write(BEST, data := checkpoint.dump_model(trainer.model), durable=True)
    if trainer.team.rank == 0:
        send(Tested({}, exported=checksum(data)))


def _test(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    with trainer.team.together():
        checkpoint.restore(trainer, _load(job, folder, weights_file(job.checkpoint or "")))
    metrics = trainer.score(trainer.datasets.test, "test_") if trainer.datasets.test is not None else {}
    if trainer.team.rank == 0:
        send(Tested(metrics))
