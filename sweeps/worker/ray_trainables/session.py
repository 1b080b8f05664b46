"""One job of a trainable: its reports, the checkpoints that it keeps, and the check of its resuming."""

import importlib
import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sweeps.messages import Remark
from sweeps.worker.assignment import Assignment, Send
from sweeps.worker.hooks.tap import Tap
from sweeps.worker.ray_trainables import api
from sweeps.worker.ray_trainables.context import Context
from sweeps.worker.ray_trainables.ranks import Ranks
from sweeps.worker.ray_trainables.stepping import run_class
from sweeps.worker.resuming.witness import Witness, Witnesses, not_resumed
from trainables.failures import TaskError, TrialEnded, show
from trainables.task.train_function import TrialStopped


class Session:
    def __init__(
        self, given: Assignment, report: Callable[..., None], send: Send, tap: Tap, resume_from: Path | None
    ) -> None:
        self._given, self._job, self._report, self._send, self._tap = given, given.job, report, send, tap
        self._ranks = Ranks(given.placement.rank, given.job.workers, bool(given.job.gpus))
        self._leads, self._witnesses = given.placement.rank == 0, Witnesses(given.job, 0)
        self._resume_from, self._step = resume_from, given.job.checkpoint.step if given.job.checkpoint else 0
        self._values = given.job.own.values[: self._step]
        self._has_asked = self._reports_by_ray = self._has_reported = self._is_stopping = False
        self._failure: TrialEnded | None = None

    def run(self, train: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        api.active = self
        try:
            if "ray.train" in sys.modules:
                self.join()
            if isinstance(train, type):
                return run_class(train, arguments["config"], arguments["epochs"], self._step, self)
            returned = train(**arguments)
        except TrialStopped:
            if self._failure:
                raise self._failure from None
            raise
        finally:
            api.active = None
        if (expected := self._job.own.unbroken_reports) and self._leads and not self._is_stopping:
            if self._step != expected:
                raise not_resumed(f"it ended after {self._step} reports, and an unbroken trial after {expected}", True)
            self._send(Remark({"resumes_well": True}))
        return _flat(returned) if isinstance(returned, Mapping) else returned

    def join(self) -> None:
        self._ranks.join()

    def get_context(self) -> Context:
        return Context(self._given)

    def get_checkpoint(self) -> Any:
        if not self._has_asked and self._witnesses.are_expected and self._leads:
            self._tap.at_next_step.append(self._check_witness)
        self._has_asked = True
        return self._resume_from and importlib.import_module("ray.tune").Checkpoint.from_directory(self._resume_from)

    def get_devices(self) -> list[Any]:
        first, count = self._given.placement.gpu_index, math.ceil(self._job.gpus or 0)
        return [sys.modules["torch"].device(name) for name in [f"cuda:{first + at}" for at in range(count)] or ["cpu"]]

    def get_device(self) -> Any:
        return self.get_devices()[0]

    def get_preemption_info(self) -> None:
        """The sweep itself moves a trial off a node that is being drained."""

    def barrier(self) -> None:
        for rank in range(self._job.workers):
            self._ranks.broadcast(None, rank)

    def broadcast_from_rank_zero(self, data: Any) -> Any:
        return self._ranks.broadcast(data)

    def report(self, metrics: Any, checkpoint: Any = None, *_: Any, **options: Any) -> None:
        """Its other options only say how Ray stores a checkpoint."""
        if name := next((name for name in ("validation", "checkpoint_upload_fn") if options.get(name)), None):
            raise api.not_offered(f"report({name}=...)", "Save and validate inside the function, and report both")
        if checkpoint is None:
            return self.report_folder(metrics, None)
        if not hasattr(checkpoint, "as_directory"):
            raise TaskError(
                f"report was given {show(checkpoint)} as the checkpoint. Give Checkpoint.from_directory(...)."
            )
        with checkpoint.as_directory() as folder:
            self.report_folder(metrics, Path(folder))

    def report_folder(self, metrics: Any, folder: Path | None) -> None:
        """A stop waits for the next optimizer step, whose witness a resumed trial must show again."""
        if self._is_stopping:
            raise TrialStopped
        self._reports_by_ray = True
        with tempfile.TemporaryDirectory() as whole:
            folder = self._ranks.gather(folder, Path(whole))
            try:
                self._report(_flat(metrics) if isinstance(metrics, Mapping) else metrics, checkpoint=folder)
            except TrialStopped:
                self._is_stopping = True
        is_witnessed = bool(folder and self._has_asked and self._tap.steps)
        self._is_stopping, is_witnessed = self._ranks.broadcast((self._is_stopping, is_witnessed))
        if is_witnessed:
            self._tap.at_next_step.append(partial(self._on_witness, self._step))
        elif self._is_stopping:
            raise TrialStopped

    def _on_witness(self, reports: int, seen: Witness) -> None:
        if self._leads:
            self._send(Remark(self._witnesses.add(self._witnesses.placed(seen, reports=reports))))
        if self._is_stopping:
            raise TrialStopped

    def _check_witness(self, seen: Witness) -> None:
        try:
            self._witnesses.check_first(seen)
            if self._witnesses.resumed and self._witnesses.resumed["reports"] != self._step:
                raise not_resumed("it was stopped before its next optimizer step, so nothing can check its resuming")
        except TrialEnded as ended:
            self._failure = ended
            raise TrialStopped from None

    def on_report(self, step: int, value: float, checkpoint: Path | None) -> dict[str, Any]:
        """On rank 0, before a report is sent. It gives the facts to send with it."""
        is_first, self._has_reported, self._step = not self._has_reported, True, step
        if is_first and self._resume_from and self._has_asked and self._tap.steps and not self._witnesses.resumed:
            raise not_resumed("it was stopped before its next optimizer step, so nothing can check its resuming")
        if self._resume_from and not self.can_resume:
            raise not_resumed("it did not call get_checkpoint", always=True)
        if step > (expected := self._job.own.unbroken_reports or step):
            raise not_resumed(f"it went on beyond the {expected} reports of an unbroken trial", always=True)
        self._values[step - 1 :] = [value]
        return (self.keep(checkpoint) if checkpoint else {}) | ({"is_rays": True} if self._reports_by_ray else {})

    @property
    def can_resume(self) -> bool:
        """A trainable that never asks for its checkpoint would begin again."""
        return self._has_asked or not self._reports_by_ray

    def keep(self, checkpoint: Path) -> dict[str, Any]:
        """A trainable saves in temporary folders, so its last checkpoint and its best are kept in the trial's."""
        folder, sign, step = Path(self._given.trial_dir), -1 if self._job.loop.maximize else 1, self._step
        facts = {"resumes_by": "ray"} if self._has_asked else {}
        if not self._reports_by_ray or folder.resolve().is_relative_to(checkpoint.resolve()):
            return facts
        if checkpoint.resolve().is_relative_to(folder.resolve()):  # it keeps its own
            return facts
        shutil.copytree(checkpoint, folder / f"checkpoint_{step:06d}", dirs_exist_ok=True)
        kept = {int(path.name[-6:]): path for path in folder.glob("checkpoint_" + "[0-9]" * 6)}
        scored = (at for at in sorted(kept) if 0 < at <= step and math.isfinite(self._values[at - 1]))
        best = min(scored, key=lambda at: sign * self._values[at - 1], default=step)
        for at in kept.keys() - {step, best}:
            shutil.rmtree(kept[at])
        return facts | {"kept": sorted({step, best})}


def _flat(metrics: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Tune joins the names of inner dicts with a slash."""
    found: dict[str, Any] = {}
    for key, value in metrics.items():
        found |= _flat(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return found
