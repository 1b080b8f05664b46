"""Following a running script: its curve becomes reports, its checkpoints are copied, and its resuming is checked."""

import time
from collections.abc import Iterator
from typing import Any

from sweeps.messages import Failed, Message, Notice, Remark
from sweeps.record.storage import Folder
from sweeps.worker.arrival import Arrival
from sweeps.worker.assignment import Assignment
from sweeps.worker.code import Code
from sweeps.worker.folder.sharing import SharedFiles
from sweeps.worker.gate import Call, Gate
from sweeps.worker.metrics.questions import Ambiguous
from sweeps.worker.metrics.reports import Reports
from sweeps.worker.metrics.rows import Row, Unreadable
from sweeps.worker.metrics.script import ScriptMetrics
from sweeps.worker.resuming.capture import Capture
from sweeps.worker.resuming.copies import OwnFiles, read_manifest
from sweeps.worker.resuming.joining import check_counters, check_next, first_number
from sweeps.worker.resuming.witness import Witnesses, check_repeats, not_resumed, start_facts
from trainables.failures import Failure, TrialEnded

_SECONDS_OF_QUIET, _LONGEST_HOLD = 0.5, 300


class Script:
    def __init__(
        self, given: Assignment, code: Code, shared: SharedFiles, own: OwnFiles, folder: Folder, gate: Gate, pid: int
    ) -> None:
        """It must be made before the script starts, since it notes which files are there already."""
        assert code.command
        job = self._job = given.job
        self.gate, self._name, self._takes_seed = gate, code.metric.name, code.command.uses("seed")
        self.metrics, self._reports = ScriptMetrics(given, code, shared), Reports(given, code.metric, pid)
        self._capture = Capture(given, own, folder, code.resume.checkpoint if code.resume else None, bool(code.resume))
        self._witnesses, self._arrival = Witnesses(job, 0), Arrival(job, code.command, given.config)
        self._was_handed_over = bool(job.checkpoint and read_manifest(job.checkpoint, folder).teller)
        self._before: int | None = None if job.own.counters else 0
        """The number of recorded reports that its own follow, once that is known."""
        self._untrained: set[Row] | None = None
        """The values that came before a new trial's first step."""
        self._facts: dict[str, Any] = {} if job.checkpoint else {"warming_until": 0, "witnesses.0": []}
        self._is_warming = self._in_background = self._failed = self._was_terminated = self._is_unread = False
        self._saved_at, self._companions = 0, list[str]()
        self._saves_first: bool | None = False
        """Whether it saves an epoch before it gives that epoch's value. None while that is open."""
        self.is_held = False
        """Whether the script is kept waiting at its gate, for a save in the background."""

    @property
    def _rows(self) -> list[Row]:
        return self.metrics.curve.rows if self.metrics.curve else []

    @property
    def _position(self) -> int | None:
        """How many reports the trial has given, if that is known."""
        return None if self._before is None or self.metrics.is_open else self._before + len(self._rows)

    def messages(self, printed: tuple[bytes, bytes], notes: list[Any], ended: bool, stopped: bool) -> Iterator[Message]:
        call, self.is_held = self.gate.call, False
        try:
            self._is_unread |= not self._failed and self.metrics.take(printed, notes, ended, call is not None)
            if self._failed or stopped:
                return
            yield from self._on_notes(notes)
            self._facts |= self._arrival.take(notes)
            if self._rows:
                self._arrival.check()
            if call and call.kind == "step":
                yield from self._on_step(call)
            is_read = self._is_unread
            yield from self._new_reports(ended)
            if self._job.own.may_resume and not ended and (call or (is_read and not self.gate.has_called)):
                yield from self._copy(call)
            if not self._capture.has_matched and len(self._rows) > (0 if ended else 1) and not self._capture.look():
                self._capture.has_matched = True
                yield self._capture.never_matched()
            yield from self.metrics.doubts() if ended else ()
        except (Ambiguous, Unreadable, TrialEnded) as error:
            self._failed = True
            yield Failed(_failure(error))

    def _on_notes(self, notes: list[Any]) -> Iterator[Message]:
        for kind, *details in notes:
            if kind == "checkpoint":
                self._capture.hand_over(*details)
            if self._job.own.may_resume and (kind == "checkpoint" or [kind, *details] == ["training", True]):
                self._facts["resumes_by"] = self._capture.teller or "trainer"
            elif kind == "seed" and not (self._takes_seed or self._job.checkpoint):
                self._facts["own_seeds"] = self._facts.get("own_seeds", {}) | {details[0]: details[1]}
            elif kind == "notice":
                yield Notice(details[0])
            self._was_terminated |= kind == "terminated"

    def _on_step(self, call: Call) -> Iterator[Message]:
        seen, witnesses, is_first = call.details.pop("witness", None), self._witnesses, "rate" not in self._facts
        if is_first and not self._job.checkpoint:
            self._untrained = self.metrics.given()
            self._facts |= start_facts(seen) if seen else {}
        if seen and witnesses.are_expected and call.details["is_new"] and (is_first or not self._rows):
            witnesses.check_first(seen, self._job.own.must_prove)
            assert witnesses.resumed
            if is_first:  # any value so far only scores the checkpoint again
                self._before = witnesses.resumed["reports"]
                self.metrics.forget()
            if witnesses.target:
                call.answer["witness_at"] = witnesses.target["steps"] - witnesses.resumed["steps"]
        self._note_warm_up(call.details, is_first)
        if call.details["is_new"] and not self._job.checkpoint:
            self._facts["own_rates"] = sorted({*self._facts.get("own_rates", ()), *call.details["own_rates"]})
        if seen and seen["steps"] and self._position is not None:
            seen = witnesses.placed(seen, reports=self._position)
            if witnesses.target and seen["steps"] == witnesses.target["steps"]:
                witnesses.check_target(seen, [row.values[self._name] for row in self._rows])
                check_counters(self._job, self._before or 0, map(self._reports.counters_of, self._rows))
                yield Remark({"resumes_well": True})
            if not witnesses.target:
                yield Remark(witnesses.add(seen))

    def _note_warm_up(self, details: dict[str, Any], is_first: bool) -> None:
        """A resumed script that is past its warm-up has a rate below its optimizer's own, too."""
        if self._is_warming:
            self._facts["warming_until"] = self._position or 0
        goes_on = not (is_first and self._job.checkpoint) or self._job.own.warming_until >= (self._before or 0)
        if is_first or self._is_warming:
            self._facts["rate"] = details["rate"]
        self._is_warming = details["is_warming"] and goes_on

    def _new_reports(self, ended: bool) -> Iterator[Message]:
        rows, job = self._rows, self._job
        if ended and self._witnesses.target:
            raise not_resumed("it ended before the step at which the unbroken run had saved again", always=True)
        if not (self._is_unread and rows) or self._witnesses.target:
            return
        if self._before is None and self._witnesses.are_expected:
            return
        if self._before is None:
            self._before = self._join(rows[0])
            yield from [Remark({"resumes_well": True})] if job.checkpoint and job.own.must_prove else ()
        if job.checkpoint and rows[(new := max(len(job.own.counters) - self._before, 0)) :]:
            check_next(job, self._reports.counters_of(rows[new]))
        if self._is_warming:
            self._facts["warming_until"] = self._before + len(rows)
        elif not (self.gate.is_tapped or job.checkpoint):
            if (until := self._reports.logged_warm_up(rows)) is None and not ended:
                return
            self._facts["warming_until"] = until or 0
        if self._untrained is not None:
            self._facts["reports_before_training"] = int(rows[0] in self._untrained)
        self._is_unread = False
        if (companions := self.metrics.companions) != self._companions:
            self._companions = companions
            yield Remark({"companions": companions})
        yield from self._reports.fresh(rows, self._before, self._facts, not (ended or self.metrics.is_provisional))
        self._facts.pop("witnesses.0", None)

    def _join(self, first: Row) -> int:
        """With no witness, a resumed script is placed by its counters, and checked by a report that it repeats."""
        job = self._job
        if job.checkpoint and self._was_handed_over:
            before = job.checkpoint.step
            check_counters(job, before, [self._reports.counters_of(first)])
        else:
            before = first_number(job, self._reports.counters_of(first)) - 1
        if job.checkpoint and job.own.must_prove:
            if before >= len(job.own.values):
                raise not_resumed("no report follows it, by which to check the script's resuming")
            check_repeats(job, before, [first.values[self._name]])
        return before

    def _copy(self, call: Call | None) -> Iterator[Message]:
        """With no `call`, no hook reaches the program. It is copied as it runs, and its resuming is always checked."""
        gate, position = self.gate, self._position
        self._in_background |= call is None or bool(call.details.get("in_background"))
        if call and gate.is_tapped and call.kind == "write":  # by another process, which may be saving for it
            self._in_background = True
            gate.want_calls(True)
            return
        if call and call.kind == "write" and not gate.begins_save(self.metrics.count):
            return
        if call and self._in_background and self._is_being_saved() and time.monotonic() - call.since < _LONGEST_HOLD:
            self.is_held = True
            return
        gate.want_calls(False)
        step = position
        if call and call.kind == "write":  # what is there now was saved after the last such call
            if not self.metrics.count:
                self._saves_first = None
            elif self._saves_first is None:  # what it wrote before its first value may have been only a log
                self._saves_first = self._in_background or bool(self._capture.changed())
            step, self._saved_at = position if self._saves_first else self._saved_at, position or 0
        if (step and not self._witnesses.target) or (step == 0 and self._capture.teller == "trainer"):
            if saved := self._capture.copy(step):
                yield Remark({"is_unsure": self._in_background and not gate.is_tapped and not self._capture.teller})
                yield saved
            if saved and call:
                call.answer["copied"] = True

    def _is_being_saved(self) -> bool:
        stamps = {file: at for each in self._capture.changed().values() for file, (_, at) in each.items()}
        is_fresh = time.time() - max(stamps.values(), default=0) / 1e9 < _SECONDS_OF_QUIET
        return is_fresh or (
            bool(stamps and self._capture.pattern)
            and not self.gate.open_for_writing().isdisjoint(file.resolve() for file in stamps)
        )

    def outcome(self, output: bytes) -> Message:
        """The last message of a script that exited with 0."""
        if self._was_terminated:
            return Failed(Failure("lost", "the program was ended by a SIGTERM from outside", origin="lost"))
        return self.metrics.outcome(output)


def _failure(error: Exception) -> Failure:
    if isinstance(error, TrialEnded):
        return error.failure
    if isinstance(error, Ambiguous):
        return Failure("ambiguous", str(error))
    return Failure("contract", f"the program {error}", origin=str(error))
