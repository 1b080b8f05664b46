"""One job on one worker: a Tune actor, or a rank of a Ray Train group."""

import contextlib
import math
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from sweeps.errors import SweepError
from sweeps.record.checkpoints import new_checkpoint, progress_file, weights_file
from sweeps.record.state import encode_figures
from sweeps.record.storage import Folder
from sweeps.runtime.job import Deliver, Job, Report, failure_report
from sweeps.runtime.process import Station, clear_away
from trainables import checkpoint
from trainables.failures import Failure, TrialEnded, describe
from trainables.isolation import isolated
from trainables.loop import EpochResult, Trainer
from trainables.own_loop import run_own_loop
from trainables.routing import Settings
from trainables.task import Task
from trainables.team import Team, join_team


def run_job(job: Job, station: Station, device: torch.device, node: str, deliver: Deliver) -> None:
    """Never raises: an error in the task is a result. Only the first rank delivers, unless the group has broken."""
    rank = 0
    try:
        clear_away(job.cpus)
        team = join_team(device, node) if job.workers > 1 else Team(device, node)
        rank = team.rank
        with team.together(), storage_errors():
            task, folder = station.enter()
        with isolated(), storage_errors():
            settings = Settings.from_json(job.settings)
            if task.has_own_loop:
                _run_own_loop(job, task, settings, team, folder, deliver)
            elif job.purpose == "test":
                _test(job, Trainer(task, settings, team), folder, deliver)
            else:
                _train(job, Trainer(task, settings, team), folder, deliver)
        return
    except BaseException as error:
        broken = job.workers > 1 and not isinstance(error, TrialEnded)
        report = failure_report(describe(error), broken)
    if rank == 0 or broken:
        deliver(report)


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    """Trouble with the results folder is not the trial's fault."""
    try:
        yield
    except SweepError as error:
        raise TrialEnded(Failure("storage", str(error))) from None


def _epoch_fields(result: EpochResult, team: Team) -> dict[str, Any]:
    laps = team.gather((*team.meter.lap(), os.getpid()))
    return {
        "epoch": result.epoch,
        "lr": result.lr if result.lr is None or math.isfinite(result.lr) else None,
        "figures": encode_figures(result.figures),
        "seconds": max(seconds for seconds, _, _ in laps),
        "workers": [asdict(figures) for _, figures, _ in laps],
        "processes": [process for _, _, process in laps],
        "checkpoint": None,
    }


class _Courier:
    """Writes an epoch's checkpoint and then delivers its report, while the next epoch trains."""

    def __init__(self, folder: Folder, deliver: Deliver, team: Team) -> None:
        self._folder, self._deliver, self._meter = folder, deliver, team.meter
        self._thread = ThreadPoolExecutor(1)
        self._written = threading.Event()
        self._verdict: Future[bool] | None = None

    def write(self, files: dict[str, bytes]) -> None:
        with storage_errors():
            while files:
                self._folder.write(*files.popitem(), durable=True)

    def send(self, files: dict[str, bytes], report: Report) -> None:
        self._written.clear()
        self._verdict = self._thread.submit(self._carry, files, report)

    def _carry(self, files: dict[str, bytes], report: Report) -> bool:
        try:
            self.write(files)
        finally:
            self._written.set()
        return self._deliver(report)

    def goes_on(self) -> bool:
        """Waits for the driver's answer to the last report."""
        if self._verdict is None:
            return True
        with self._meter.doing("checkpoint"):
            self._written.wait()
        with self._meter.doing("idle"):
            return self._verdict.result()

    def close(self) -> None:
        self._thread.shutdown()


def _train(job: Job, trainer: Trainer, folder: Folder, deliver: Deliver) -> None:
    team, leads = trainer.team, trainer.team.rank == 0
    if job.checkpoint:
        _resume(job.checkpoint, trainer, folder)
    precision = str(trainer.dtype).removeprefix("torch.")
    facts = {
        "facts": {
            "precision": precision,
            "warmup_epochs": trainer.warmup_epochs,
            "has_test": trainer.datasets.test is not None,
        }
    }
    team.meter.restart()
    with contextlib.closing(_Courier(folder, deliver, team)) as courier:
        while True:
            try:
                result = trainer.run_epoch()
            except Exception:
                if courier.goes_on():  # else the trial had been stopped already, and nobody waits for this error
                    raise
                return
            last = trainer.finished or result.epoch == job.last_epoch
            waits = last or result.epoch in job.checks  # training on would be wasted if the answer is no
            name, files = new_checkpoint(job.trial_id, result.epoch), {}
            with team.together():
                goes_on = courier.goes_on()
                if leads and goes_on:
                    with team.meter.doing("checkpoint"):
                        files = _checkpoint_files(job, trainer, name, last)
                        if waits:
                            courier.write(files)
            if not team.gather(goes_on)[0]:
                return
            fields = _epoch_fields(result, team) | {"checkpoint": name} | facts
            facts = {}
            if leads:
                courier.send(
                    files, {"epoch": fields, "notices": trainer.take_notices()} | ({"completed": {}} if last else {})
                )
            if waits and not team.gather(courier.goes_on())[0]:
                return


def _checkpoint_files(job: Job, trainer: Trainer, name: str, last: bool) -> dict[str, bytes]:
    if last:
        return {} if job.purpose == "confirm" else {weights_file(name): checkpoint.dump_weights(trainer)}
    if job.purpose == "retrain":
        return {}
    return {
        weights_file(name): checkpoint.dump_weights(trainer),
        progress_file(name): checkpoint.dump_progress(trainer),
    }


def _resume(name: str, trainer: Trainer, folder: Folder) -> None:
    """A checkpoint that cannot be used, say after an edit kept by --keep-trials, means starting over."""
    saved = None
    with trainer.team.together(), storage_errors():
        files = [folder.read(weights_file(name)), folder.read(progress_file(name))]
        with contextlib.suppress(Exception):
            saved = [checkpoint.load(data or b"") for data in files]
    if all(trainer.team.gather(saved is not None and checkpoint.fits(trainer, saved[0]))) and saved:
        checkpoint.restore(trainer, *saved)
    else:
        trainer.notices.append(f"The checkpoint {name} cannot be used, so its trial starts over.")


def _test(job: Job, trainer: Trainer, folder: Folder, deliver: Deliver) -> None:
    with trainer.team.together(), storage_errors():
        checkpoint.restore(trainer, checkpoint.load(folder.read(weights_file(job.checkpoint or "")) or b""))
    figures = trainer.score(trainer.datasets.test, "test_") if trainer.datasets.test is not None else {}
    if trainer.team.rank == 0:
        deliver({"test": encode_figures(figures)})


def _run_own_loop(job: Job, task: Task, settings: Settings, team: Team, folder: Folder, deliver: Deliver) -> None:
    schedule, name, goes_on = settings.training.schedule, f"trials/{job.trial_id}", True
    facts = {"warmup_epochs": schedule.warmup_epochs or schedule.warmup_ratio * settings.training.epochs}
    uploaded: dict[Path, int] = {}

    def upload() -> None:
        for path in (each for each in Path(scratch).rglob("*") if each.is_file()):
            if uploaded.get(path) != (changed := path.stat().st_mtime_ns):
                folder.write(f"{name}/{path.relative_to(scratch)}", path.read_bytes())
                uploaded[path] = changed

    def on_epoch(result: EpochResult, last: bool) -> bool:
        nonlocal goes_on
        fields = _epoch_fields(result, team) | {"facts": facts}
        with team.meter.doing("checkpoint"):
            upload()
        with team.meter.doing("idle"):
            goes_on = deliver({"epoch": fields} | ({"completed": {}} if last else {}))
        return goes_on

    with tempfile.TemporaryDirectory() as scratch:  # trial_dir must be on a disk, also when the results are not
        team.meter.restart()
        try:
            returned = run_own_loop(task, settings, Path(scratch if folder.filesystem else folder.path(name)), on_epoch)
        except Exception:
            if goes_on:  # else it came from the loop's own tidying up after a stop
                raise
        upload()
    if goes_on:
        deliver({"completed": encode_figures(returned)})
