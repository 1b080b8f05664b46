"""Turning the series that gives a script's metric into reports."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweeps.messages import Completed, Failed, Message, Notice
from sweeps.wording import counted
from sweeps.worker.assignment import Assignment
from sweeps.worker.code import Code
from sweeps.worker.endings import last_lines
from sweeps.worker.folder.sharing import SharedFiles
from sweeps.worker.metrics.choice import Ambiguous, Choice
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.printed import Unordered
from sweeps.worker.metrics.rows import WANDB_STEP, Precedence, Row
from sweeps.worker.metrics.series import Series
from sweeps.worker.metrics.sources import Sources
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.resuming.joining import first_number
from trainables.config.fields import suggestion
from trainables.failures import Failure, TrialEnded
from trainables.task.train_function import Losses

_SECONDS_OF_QUIET, _LONGEST_WAIT = 0.1, 1.0
_MOST_LISTED = 30


class ScriptMetrics:
    def __init__(self, given: Assignment, code: Code, shared: SharedFiles | None, pid: int) -> None:
        """It must be made before the script starts, since it notes which files are there already."""
        assert code.command
        self._metric, self._job, self._before = code.metric, given.job, 0
        self._needs_wandb = bool(given.job.settings["arguments"].get("train")) and not code.command.passes_parameters
        self.files = MetricFiles(
            code.metric.file, code.workdir, given.trial_dir, shared, given.job.workers > 1, code.in_tree
        )
        self._sources = Sources(code.metric, self.files, given.job.own.further_metrics)
        self._choice = Choice(code.metric, given.job.own.series)
        self._final: dict[str, float] = {}
        self._reported: tuple[Series | None, int] = None, 0
        self._count, self._losses, self._step, self._failed = 0, Losses(), dict[str, float](), False
        self._arrived = self._delivered = time.monotonic()
        self._stopwatch = Stopwatch(given, pid)

    @property
    def has_a_value(self) -> bool:
        """The first value is held back for a moment, in case a better source gives it too."""
        return bool(self._choice.all)

    def take(self, streams: tuple[bytes, bytes], notes: list[Any], ended: bool) -> Iterator[Message]:
        if self._failed:
            return
        try:
            for row in self._sources.rows(streams, notes, ended):
                self._choice.add(row)
                self._final |= row.values if row.origin.precedence == Precedence.FINAL_RESULT else {}
                self._arrived = time.monotonic() if self._metric.name in row.values else self._arrived
            yield from self._reports(ended)
        except (Ambiguous, Unordered, TrialEnded, _BreaksContract) as error:
            self._failed = True
            yield Failed(self._failure(error))

    def _reports(self, ended: bool) -> Iterator[Message]:
        """A burst of values is left to end first. Stopping a trial at the start of one would save nothing."""
        now = time.monotonic()
        if not ended and now - self._arrived < _SECONDS_OF_QUIET and now - self._delivered < _LONGEST_WAIT:
            return
        self._delivered = now
        unchosen = self._choice.all and not self._choice.chosen
        series = self._choice.decide(ended, bool(unchosen) and (self._sources.uses_wandb or self.files.exist()))
        if series is None:
            return
        if self._needs_wandb and not self._sources.uses_wandb:
            raise _BreaksContract(
                "gets no parameter: its command has no ${args}, and it did not call wandb.init. Add ${args}."
            )
        if ended:
            series.put_in_order()
            yield from map(Notice, self._doubts(series))
        if self._reported != (series, series.version):  # step 1 starts the trial's curve over
            self._reported, self._count, self._losses = (series, series.version), 0, Losses()
        fresh = series.rows[self._count :]
        for row, seconds in zip(fresh, self._stopwatch.split(len(fresh)), strict=True):
            values = self._with_step(row)
            counters = {name: at for name, at in row.counters.items() if name != WANDB_STEP}
            counters |= {name: row.values[name] for name in [self._metric.step] if name in row.values}
            if self._count == 0:
                self._before = first_number(self._job, counters) - 1
            self._count += 1
            self._losses.check(values, self._before + self._count)
            report = self._stopwatch.report(self._before + self._count, values, seconds=seconds)
            facts = report.facts | {"series": series.origin.key, "origin": str(series.origin)}
            yield replace(
                report,
                facts=facts if self._count == 1 else {},
                place=row.place,
                counters=counters,
                stale=ended or row is not fresh[-1],
            )

    def _with_step(self, row: Row) -> dict[str, float]:
        """A step that was logged by itself holds until the next one."""
        if (name := self._metric.step) is None:
            return row.values
        own = row.counters.get(WANDB_STEP, self._before + self._count + 1.0)
        known = {"step": own} | self._step | row.counters | row.values
        if name not in known:
            hint = suggestion(name, known.keys() - {self._metric.name, WANDB_STEP})
            raise _BreaksContract(f"gives no `{name}` beside `{self._metric.name}`, and metric.step names it. {hint}")
        self._step = {name: known[name]} if name != "step" or "step" in row.values else {}
        return row.values | {name: known[name]}

    def _doubts(self, series: Series) -> Iterator[str]:
        name, value = self._metric.name, series.values[-1]
        if any(row.values[name] != value for row in series.left_out):
            yield (
                f"The program gives `{name}` again after its last step, as it would for a test set. "
                "Only the first value of that step counts."
            )
        runs = [
            other
            for other in self._choice.all.values()
            if other.origin.source == "wandb" and not other.origin.precedence
        ]
        if len(runs) > 1 and series in runs:
            yield (
                f"The program gives `{name}` in {counted(len(runs), 'wandb run')}, and the last one counts. "
                "If they are folds, log their mean in a run after them."
            )
        if series.origin.precedence == Precedence.CLOSING_LIST:
            yield (
                f"The program prints `{name}` only in a list at its end, so no trial can stop early, and the list may "
                "leave out epochs. If it also writes a file of metrics, name that as metric.file."
            )

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, TrialEnded):
            return error.failure
        if isinstance(error, Unordered):
            message = (
                f"the program prints `{self._metric.name}` in a list ({error}) with no epoch or step, so the order of "
                "its curve is unknown. Name a file of its metrics as metric.file, or a line as metric.pattern"
            )
            return Failure("ambiguous", message)
        if isinstance(error, Ambiguous):
            return Failure("ambiguous", str(error))
        return Failure("contract", f"the program {error}", origin=str(error))

    def outcome(self, output: bytes) -> Completed | Failed:
        """The last message of a script that exited with 0."""
        if series := self._choice.chosen:
            unplaced = self._choice.others if series.origin.source == "stdout" else {}
            return Completed(unplaced | series.waiting | self._final)
        if self._job.checkpoint and self._job.own.counters:  # it had nothing left to train
            return Completed(self._choice.others | self._final)
        shown = last_lines(output)
        printed = f"The end of what it printed:\n{shown}" if shown else "It printed nothing."
        message = "\n".join([f"the program {self._why_not_found(shown)}", *self._seen(), printed])
        return Failed(Failure("contract", message, origin="no metric"))

    def _why_not_found(self, shown: str) -> str:
        metric, name = self._metric, self._metric.name
        if metric.pattern:
            return f"printed no line in which metric.pattern finds a number: {metric.pattern}"
        if metric.file and not self.files.paths:
            return f"wrote no file that matches metric.file: {self.files.patterns[0]}"
        if re.search(rf"{re.escape(name)} +[-+.]?\d", shown) and not metric.file:
            pattern = re.escape(name).replace("\\ ", " ") + " +([0-9.e+-]+)"
            return f"prints `{name}` with no = or : after it. Add this under `metric`: pattern: '{pattern}'"
        names = [*self._choice.seen, *(printed for lines in self._sources.printed for printed in lines.names)]
        if name in names:
            return f"never gave the metric `{name}` by the source that metric.source or metric.file names."
        if (hint := suggestion(name, names)).endswith("?"):
            return f"never gave the metric `{name}`. {hint}"
        return (
            f"never gave the metric `{name}`. Have it print `{name}=VALUE` or call sweeps.log, or "
            "say how it prints the value, as in metric: {name: loss, pattern: 'Average loss: ([0-9.e+-]+)'}."
        )

    def _seen(self) -> Iterator[str]:
        by_origin: dict[str, list[str]] = {}
        for name, origin in self._choice.seen.items():
            by_origin.setdefault(str(origin), []).append(name)
        by_origin["printed lines"] = list(
            dict.fromkeys(name for lines in self._sources.printed for name in lines.names)
        )
        for where, names in by_origin.items():
            if names:
                yield f"By {where}, it gave {', '.join(names[-_MOST_LISTED:])}."


class _BreaksContract(Exception):
    """Its text goes on from "the program"."""
