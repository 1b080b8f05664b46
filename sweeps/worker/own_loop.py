"""The host's watch over a script or a `train` function, which tells the host nothing of its own accord."""

from collections.abc import Iterator
from typing import Any

from sweeps.messages import Failed, Message, Notice, Remark, Report, Saved, Worked
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Assignment
from sweeps.worker.code import Code
from sweeps.worker.folder.leftovers import Leftovers
from sweeps.worker.folder.sharing import Ledger, SharedFiles
from sweeps.worker.folder.tree import Tree
from sweeps.worker.forking.templates import Process
from sweeps.worker.gate import Gate
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.resuming.copies import OwnFiles
from sweeps.worker.resuming.witness import Witnesses
from sweeps.worker.script import Script
from trainables.failures import TrialEnded


class OwnLoopWatch:
    def __init__(
        self, given: Assignment, code: Code, ledger: Ledger, tree: Tree | None, folder: Folder, process: Process
    ) -> None:
        """It must be made before the task starts, since it notes which files are there already."""
        self._job, self._leads = given.job, given.placement.rank == 0
        self.shared = SharedFiles(given.job, code, ledger, tree)
        self._leftovers = Leftovers(tree) if tree and self._leads else None
        self.script: Script | None = None
        if code.command and self._leads:
            own, gate = OwnFiles(given.trial_dir, tree), Gate(f"{process.notes}.gate", process.pid)
            self.script = Script(
                given, code.in_folder(tree.cwd) if tree else code, self.shared, own, folder, gate, process.pid
            )
        self._stopwatch, self._has_joined = Stopwatch(given, process.pid), given.job.workers == 1
        self._witnesses: dict[int, Witnesses] = {}

    def messages(
        self, printed: list[bytes], notes: list[Any], sent: list[Message], ended: bool, stopped: bool
    ) -> Iterator[Message]:
        """`sent` are those of a function's own process. Any fault comes first, so that no score counts after it."""
        self._stopwatch.sample_memory()
        self._has_joined |= ["joined"] in notes
        yield from self._of_other_ranks(notes)
        if self.script:
            sent = [*sent, *self.script.messages((printed[0], printed[-1]), notes, ended, stopped)]
        if stopped:
            yield from sent
            return
        has_score = (
            ended or any(isinstance(message, Report | Saved) for message in sent) or (bool(sent) and not self.script)
        )
        if notes or has_score:
            yield from self.shared.messages(notes, self.script.metrics.files.paths if self.script else [], has_score)
        if self._leftovers:
            self._leftovers.take(notes)
        if not self._has_joined and any(isinstance(message, Report) for message in sent):
            self._has_joined = True
            yield Notice(
                f"The task runs on {self._job.workers} workers, but had made no process group by its first report. If "
                "each of them trains a copy of its own, only rank 0's counts: set resources.workers to 1."
            )
        yield from sent

    def _of_other_ranks(self, notes: list[Any]) -> Iterator[Message]:
        """A rank that saves its own optimizer has witnesses of its own."""
        for _, rank, seen in (note for note in notes if note[0] == "witness" and note[1]):
            witnesses = self._witnesses.setdefault(rank, Witnesses(self._job, rank))
            try:
                if seen["steps"]:
                    yield Remark(witnesses.add(witnesses.placed(seen)))
                elif witnesses.are_expected:
                    witnesses.check_first(seen)
            except TrialEnded as ended:
                yield Failed(ended.failure)

    def close(self) -> list[Message]:
        """The reports of rank 0 hold its own clocks."""
        if self.script:
            self.script.gate.close()
        worked = [] if self._leads else [Worked(self._stopwatch.report(0, {}).workers[0])]
        return [*self.shared.changed_originals(), *(self._leftovers.messages() if self._leftovers else ()), *worked]
