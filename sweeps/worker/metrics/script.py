"""Reading a running script's curve from all its sources, and saying why if it gives none."""

import re
import time
from collections.abc import Iterator
from typing import Any

from sweeps.messages import Completed, Failed, Notice
from sweeps.wording import counted
from sweeps.worker.assignment import Assignment
from sweeps.worker.code import Code
from sweeps.worker.endings import last_lines
from sweeps.worker.folder.sharing import SharedFiles
from sweeps.worker.metrics.choice import Choice, Curve
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.rows import Precedence, Row
from sweeps.worker.metrics.sources import Sources
from trainables.config.fields import suggestion
from trainables.failures import Failure

_SECONDS_OF_QUIET, _LONGEST_WAIT, _READING_PER_REST = 0.1, 1.0, 10
_MOST_LISTED = 30


class ScriptMetrics:
    def __init__(self, given: Assignment, code: Code, shared: SharedFiles | None) -> None:
        """It must be made before the script starts, since it notes which files are there already."""
        assert code.command
        metric, job = self._metric, self._job = code.metric, given.job
        where = code.workdir, given.trial_dir
        self.files = MetricFiles(metric.file, *where, shared, job.workers > 1, code.in_tree, metric.name)
        self._sources = Sources(metric, self.files, job.own.further_metrics)
        self._choice = Choice(metric, job.own.series, job.own.values if job.checkpoint else ())
        self._final: dict[str, float] = {}
        self._forgotten = 0
        self.curve: Curve | None = None
        """As of the last reading. None while it is open which values count."""
        self._read, self._arrived, self._read_at, self._rests_until = 0, 0.0, time.monotonic(), 0.0

    @property
    def count(self) -> int:
        """How many values of the metric it has given, in all series."""
        return self._choice.count

    @property
    def is_provisional(self) -> bool:
        """Whether the curve is printed, in a script that may yet log the same values to more digits."""
        if self._job.own.series or self._metric.pattern or self._metric.source != "auto" or not self.curve:
            return False
        logs_too = self._sources.uses_wandb or self._sources.uses_trainer or self.files.exist()
        return logs_too and self.curve.rows[0].origin.source == "stdout"

    def take(self, streams: tuple[bytes, bytes], notes: list[Any], ended: bool, is_waiting: bool) -> bool:
        """Whether the curve was read anew. A burst of values is left to end first, unless the script `is_waiting`."""
        count, now = self.count, time.monotonic()
        for row in self._sources.rows(streams, notes, ended, is_waiting):
            self._choice.add(row)
            self._final |= row.values if row.origin.precedence == Precedence.FINAL_RESULT else {}
        self._arrived = now if self.count > count else self._arrived
        is_due = now - self._arrived > _SECONDS_OF_QUIET or now - self._read_at > _LONGEST_WAIT
        if not (ended or (self.count > self._read and (is_waiting or (is_due and now > self._rests_until)))):
            self._read_at = now if self.count == self._read else self._read_at
            return False
        began = time.monotonic()
        self.curve = self._choice.curve(ended, [shape for lines in self._sources.printed for shape in lines.above])
        self._read, self._read_at = self.count, time.monotonic()
        self._rests_until = self._read_at + _READING_PER_REST * (self._read_at - began)
        return True

    @property
    def companions(self) -> list[str]:
        """The metrics that only ever came together with the sweep's own, and so would have made the same reports."""
        if not self.curve or len(self.curve.rows) != len(self._choice.all[self.curve.rows[0].origin]):
            return []
        printed = (lines.strays for lines in self._sources.printed if self.curve.rows[0].origin.source == "stdout")
        return sorted(self.curve.rows[0].values.keys() - self._choice.strays.union(*printed))

    def given(self) -> set[Row]:
        return {row for rows in self._choice.all.values() for row in rows}

    def forget(self) -> None:
        self._choice.forget()
        self.curve, self._forgotten = None, self.count

    @property
    def is_open(self) -> bool:
        """Whether it has given values of which it is not yet known whether they count."""
        return self.curve is None and self.count > self._forgotten

    def doubts(self) -> Iterator[Notice]:
        if not self.curve:
            return
        name, last = self._metric.name, self.curve.rows[-1]
        if any(row.values[name] != last.values[name] for row in self.curve.left_out):
            yield Notice(
                f"The program gives `{name}` again after its last step, as it would for a test set. "
                "Only the first value of that step counts."
            )
        runs = [each for each in self._choice.all if each.source == "wandb" and each.precedence == Precedence.LOGGED]
        if len(runs) > 1 and last.origin in runs:
            yield Notice(
                f"The program gives `{name}` in {counted(len(runs), 'wandb run')}, and the last one counts. "
                "If they are folds, log their mean in a run after them."
            )
        if last.origin.precedence == Precedence.CLOSING_LIST:
            yield Notice(
                f"The program prints `{name}` only in a list at its end, so no trial can stop early, and the list may "
                "leave out epochs. If it also writes a file of metrics, name that as metric.file."
            )

    def outcome(self, output: bytes) -> Completed | Failed:
        """The last message of a script that exited with 0."""
        if self.curve:
            origin = self.curve.rows[0].origin
            unplaced = self._choice.others if origin.source == "stdout" else {}
            return Completed(unplaced | self._choice.waiting[origin] | self._final)
        if self._job.checkpoint and self._job.own.counters:  # it had nothing left to train
            return Completed(self._choice.others | self._final)
        shown = last_lines(output)
        printed = f"The end of what it printed:\n{shown}" if shown else "It printed nothing."
        message = "\n".join([f"the program {self._why_not_found(shown)}", *self._seen(), printed])
        return Failed(Failure("contract", message, origin="no metric"))

    def _why_not_found(self, shown: str) -> str:
        metric, name = self._metric, self._metric.name
        if metric.series and self.count:
            return f"gave no value of `{name}` that metric.series chooses: {metric.series}"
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
