"""Noticing that a trial reads a file which another trial wrote."""

import time
from collections.abc import Iterator
from typing import Any

from sweeps.messages import Failed, Job, Message, Remark
from sweeps.worker.hooks.files import may_hold_weights
from sweeps.worker.provenance.code import Code
from sweeps.worker.provenance.notes import Ledger
from trainables.failures import Failure


class SharedFiles:
    """Reading alone may be the use of a download or a cache, and gets a remark. Reading weights under a name that the
    trial also writes means that it takes another's for its own."""

    def __init__(self, job: Job, code: Code, ledger: Ledger) -> None:
        self._job, self._code, self._ledger, self._began = job, code, ledger, time.time()
        self._written: set[str] = set()
        self._borrowed: dict[str, str] = {}

    def _writer(self, path: str, until: float) -> str | None:
        """The other trial that wrote it last, if it was another."""
        trials = [trial for trial, at in self._ledger.writes(path) if at <= until]
        last = trials[-1] if trials else self._job.writers.get(self._code.name_of(path))
        return last if last != self._job.trial_id else None

    def is_anothers(self, path: str) -> bool:
        self._ledger.update()
        return self._writer(path, time.time()) is not None

    def messages(self, notes: list[Any], metric_files: list[str]) -> Iterator[Message]:
        for kind, path, *details in (note for note in notes if note[0] in ("used", "written", "replaced")):
            name = self._code.name_of(path)
            if kind == "replaced":
                message = (
                    f"it read {name} of workdir and then wrote its own, so it may have gone on from an earlier run. "
                    "Move that file out of workdir."
                )
                yield Failed(Failure("contract", message, origin=f"replaced {name}"))
            elif kind == "written":
                self._written.add(path)
                if path in self._borrowed and may_hold_weights(path):
                    yield self._failure("contract", f"it read {name}, which {self._borrowed[path]} wrote")
            elif writer := self._writer(path, details[0]):
                if path in self._written and may_hold_weights(path):
                    yield self._failure("collided", f"it read {name} back after {writer} had overwritten it")
                elif path not in self._borrowed:
                    self._borrowed[path] = writer
                    yield Remark({"borrowed": f"{name}, which {writer} wrote"})
        for path in metric_files:
            others = (trial for trial, at in self._ledger.writes(path) if at > self._began or trial in self._job.beside)
            if writer := next((trial for trial in others if trial not in (None, self._job.trial_id)), None):
                yield self._failure(
                    "collided", f"{writer} also wrote {self._code.name_of(path)}, which holds its metrics"
                )

    def _failure(self, kind: Any, fact: str) -> Failed:
        remedy = (
            "Set `cwd: trial`, or point its outputs at ${trial_dir}" if self._code.command else "Write into `trial_dir`"
        )
        return Failed(Failure(kind, f"{fact}, so its score would not be its own. {remedy}.", origin="shared file"))
