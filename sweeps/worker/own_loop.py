"""The host's watch over a script or a `train` function, which tells the host nothing of its own accord."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweeps.messages import Completed, Failed, Message, Notice, Report, Worked
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Assignment
from sweeps.worker.code import Code
from sweeps.worker.folder.leftovers import Leftovers
from sweeps.worker.folder.sharing import Ledger, SharedFiles
from sweeps.worker.folder.tree import Tree
from sweeps.worker.metrics.script import ScriptMetrics
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.resuming.copies import OwnFiles
from sweeps.worker.resuming.watch import CheckpointWatch

_MOST_LISTED = 10


class OwnLoopWatch:
    def __init__(
        self, given: Assignment, code: Code, ledger: Ledger, tree: Tree | None, folder: Folder, pid: int
    ) -> None:
        """It must be made before the task starts, since it notes which files are there already."""
        self._given, self._job, self._code = given, given.job, code
        self._leads, self._shared = given.placement.rank == 0, SharedFiles(given.job, code, ledger, tree)
        self._own, self._leftovers = OwnFiles(given.trial_dir, tree), Leftovers(tree) if tree and self._leads else None
        self._script = (
            ScriptMetrics(given, code.in_folder(tree.cwd) if tree else code, self._shared, pid)
            if code.command and self._leads
            else None
        )
        self._checkpoints = None
        if self._script and code.resume:
            self._checkpoints = CheckpointWatch(given.job, code.resume.checkpoint, self._own, folder, pid)
        self._stopwatch = Stopwatch(given, pid)
        self._held: list[Report] = []
        self._position, self._has_joined, self._has_passed_a_rung = 0.0, given.job.workers == 1, False

    def messages(self, printed: list[bytes], notes: list[Any], sent: list[Message], ended: bool) -> Iterator[Message]:
        """`sent` are those of a function's own process. Any fault comes first, so that no score counts after it."""
        self._stopwatch.sample_memory()
        self._has_joined |= ["joined"] in notes
        if self._script:
            sent = [*sent, *self._script.take((printed[0], printed[-1]), notes, ended)]
        if notes or sent or ended:
            yield from self._shared.messages(
                notes, self._script.files.paths if self._script else [], bool(sent) or ended
            )
        if self._leftovers:
            self._leftovers.take(notes)
        if not self._has_joined and any(isinstance(message, Report) for message in sent):
            self._has_joined = True
            yield Notice(
                f"The task runs on {self._job.workers} workers, but had made no process group by its first report. If "
                "each of them trains a copy of its own, only rank 0's counts: set resources.workers to 1."
            )
        if self._checkpoints:
            yield from self._with_checkpoints(self._checkpoints, notes, sent, ended)
        else:
            yield from sent

    def _with_checkpoints(
        self, watch: CheckpointWatch, notes: list[Any], sent: list[Message], ended: bool
    ) -> Iterator[Message]:
        """A report at which the trial may pause waits for its checkpoint, or else for the next report."""
        for note in notes:
            if note[0] == "stepped":
                watch.on_optimizer_step(note[1])
        if self._script and self._script.has_a_value:
            watch.on_first_value()
        reports = [message for message in sent if isinstance(message, Report)]
        waited_in_vain, waits = bool(self._held and reports), bool(self._held)
        if not watch.has_matched and (self._position or reports) and (ended or (reports and self._has_passed_a_rung)):
            watch.has_matched = True
            yield self._never_matched()
        for report in reports:
            watch.on_report(report.step)
            before, self._position = self._position, report.metrics.get(self._code.metric.step or "", report.step)
            waits |= any(before < rung <= self._position for rung in self._job.rungs)
        self._has_passed_a_rung |= waits
        self._held += reports
        saved = [] if ended else list(watch.poll())
        others = [message for message in sent if not isinstance(message, Report)]
        if not (waits and self._job.own.pauses):
            yield from [*self._release(ended), *saved, *others]
        else:
            yield from saved
            if waited_in_vain or ended or others or (watch.covers_last_report and watch.has_finished_saving):
                yield from self._release(ended)
            yield from others

    def _release(self, ended: bool) -> list[Report]:
        held, self._held = self._held, []
        return [replace(report, stale=True) if ended or report is not held[-1] else report for report in held]

    def _never_matched(self) -> Notice:
        assert self._code.resume
        pattern, names = (
            self._code.resume.checkpoint,
            sorted(str(self._own.relative(path)) for path in self._own.files()),
        )
        holds = ", ".join(names[:_MOST_LISTED]) + ", ..." * bool(names[_MOST_LISTED:]) or "nothing"
        lack = f"Nothing matches resume.checkpoint ({pattern})" if pattern else "There is no checkpoint"
        text = (
            f"{lack} in the folder of {self._job.trial_id}, which holds {holds}. A trial without a checkpoint starts "
            "over when it goes on. The pattern starts at workdir, or at ${trial_dir} if the script saves there."
        )
        return Notice(text, topic="no checkpoint")

    def outcome(self, output: bytes) -> list[Completed | Failed]:
        """The last message of a script that exited with 0. Only rank 0 has one."""
        return [self._script.outcome(output)] if self._script else []

    def close(self) -> list[Message]:
        """The reports of rank 0 hold its own clocks."""
        if self._checkpoints:
            self._checkpoints.close()
        worked = [] if self._leads else [Worked(self._stopwatch.report(0, {}).workers[0])]
        return [*self._shared.changed_originals(), *(self._leftovers.messages() if self._leftovers else ()), *worked]
