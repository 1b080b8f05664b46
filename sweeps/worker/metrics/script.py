"""A script's metrics, from wherever it gives them: wandb, `sweeps.log`, TensorBoard's files or printed lines."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from sweeps.messages import Completed, Failed, Report
from sweeps.spec.schema import group_name
from sweeps.worker.assignment import Assignment
from sweeps.worker.endings import last_lines
from sweeps.worker.metrics.stopwatch import Stopwatch
from sweeps.worker.metrics.tensorboard import EventFiles
from sweeps.worker.provenance.code import Code
from trainables.failures import Diverged, Failure
from trainables.task.logged import plain_numbers
from trainables.task.train_function import Epochs

PRINTED, SUMMARY = "printed lines", "wandb.summary"
_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?![\d,])|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?)"
_VALUE = rf"""['"]?\s*[:=]\s*(?:tensor\(|np\.float\d+\(|['"])?({_NUMBER})(?![\w/:]|[.,]\d)"""
_PAIR = re.compile(rf"(?<![\w/.@-])([A-Za-z_][\w/.@-]{{0,80}}){_VALUE}", re.IGNORECASE)
_PROGRESS_BAR = re.compile(r"\d\s?(it/s|s/it|batch/s|s/batch|step/s)\b|\d%\|")
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LONGEST_LINE = 10_000


def read_line(line: str, metric: str, pattern: str | None) -> dict[str, float]:
    """The metrics in a printed line. Without a pattern, only a line that holds the sweep's own metric has any."""
    if pattern:
        found = re.search(pattern, line)
        texts = {} if found is None else found.groupdict() or {metric: found[1]}
        named = {metric if name == group_name(metric) else name: text for name, text in texts.items()}
        numbers = {name: re.match(_NUMBER, (text or "").strip(), re.IGNORECASE) for name, text in named.items()}
        return {name: float(number[0].replace(",", "")) for name, number in numbers.items() if number}
    if metric.rpartition(".")[2] not in line or _PROGRESS_BAR.search(line):  # a bar repeats a rounded value many times
        return {}
    with contextlib.suppress(ValueError, RecursionError, OverflowError):
        logged = json.loads(line[line.index("{") : line.rindex("}") + 1])
        return numbers_in if metric in (numbers_in := plain_numbers(logged)) else {}
    own = list(re.finditer(rf"(?<![\w/.@-]){re.escape(metric)}{_VALUE}", line, re.IGNORECASE))
    if not own or own[0][0][: len(metric)] != metric:
        return {}
    others = dict(_PAIR.findall(line[: own[0].start()] + " " + line[own[-1].end() :]))
    return {name: float(text.replace(",", "")) for name, text in (others | {metric: own[-1][1]}).items()}


class ScriptMetrics:
    """A script may give the same value in two ways, so the first source that gives the metric is the only one."""

    def __init__(self, given: Assignment, code: Code, pid: int) -> None:
        assert code.command
        self._metric, self._pattern = given.job.metric, code.pattern
        self._needs_wandb = bool(given.job.settings["arguments"].get("train")) and not code.command.passes_parameters
        self._epochs, self._stopwatch = Epochs(self._metric), Stopwatch(given, pid)
        self._event_files = EventFiles(given.trial_dir)
        self._source = PRINTED if self._pattern else None
        self._unended = b""
        self._held: list[dict[str, float]] = []
        self._logs = any(re.search(rb"sweeps\.log|from sweeps import log", each) for each in code.pinned.values())
        self._summary: dict[str, float] = {}

    def take(self, output: bytes, notes: list[Any], ended: bool) -> list[Report | Failed]:
        if ["wandb"] in notes:
            self._needs_wandb, self._logs = False, True
        logged = [(source, metrics) for _, source, metrics in (each for each in notes if each[0] == "metrics")]
        logged += [("TensorBoard", metrics) for metrics in self._event_files.take(ended)]
        self._held += self._printed(output, ended)
        messages: list[Report | Failed] = []
        try:
            for metrics in itertools.chain(self._from(logged), self._from_lines(ended)):
                if (epoch := self._epochs.add(metrics)) is not None:
                    if self._needs_wandb:
                        return [self._unswept()]
                    messages.append(self._stopwatch.report(self._epochs.count, epoch))
        except Diverged as error:
            messages.append(Failed(error.failure))
        return messages

    def _from(self, logged: list[tuple[str, dict[str, float]]]) -> Iterator[dict[str, float]]:
        for source, metrics in logged:
            if source == SUMMARY:
                self._summary |= metrics
                continue
            if self._source is None and self._metric in metrics:
                self._source = source
            yield metrics if source == self._source else {k: v for k, v in metrics.items() if k != self._metric}

    def _from_lines(self, ended: bool) -> Iterator[dict[str, float]]:
        """A printed value is rounded, or of a single batch. For a script that also logs, it is the last resort."""
        if self._source is None and self._held:
            logs = self._logs or self._event_files.exist()
            if not logs or (ended and self._metric not in self._summary):
                self._source = PRINTED
        if self._source:
            held, self._held = self._held, []
            yield from held if self._source == PRINTED else ()

    def _printed(self, output: bytes, ended: bool) -> Iterator[dict[str, float]]:
        if self._source not in (None, PRINTED):
            return
        *lines, unended = (self._unended + output + b"\n" * ended).split(b"\n")
        self._unended = unended[-_LONGEST_LINE:]
        for line in lines:
            shown = line.rstrip(b"\r").rpartition(b"\r")[2][:_LONGEST_LINE].decode(errors="replace")
            if metrics := read_line(_COLOURS.sub("", shown), self._metric, self._pattern):
                yield metrics

    def outcome(self, output: bytes) -> Report | Completed | Failed:
        """The last message of a script that exited with 0."""
        if self._epochs.count:
            return Completed(self._epochs.waiting | self._summary)
        with contextlib.suppress(Diverged):
            self._epochs.add({name: value for name, value in self._summary.items() if name != self._metric})
        if self._metric in self._summary and not self._pattern:
            return (
                self._unswept()
                if self._needs_wandb
                else self._stopwatch.report(1, self._epochs.waiting | self._summary, last=True)
            )
        shown = last_lines(output)
        if self._pattern:
            problem = f"printed no line in which metric.pattern finds a number: {self._pattern}"
        elif re.search(rf"{re.escape(self._metric)} +[-+.]?\d", shown):
            pattern = re.escape(self._metric).replace("\\ ", " ") + " +([0-9.e+-]+)"
            problem = f"prints `{self._metric}` with no = or : after it. Add this under `metric`: pattern: '{pattern}'"
        elif self._epochs.waiting:
            problem = self._epochs.never_gave()
        else:
            problem = (
                f"never gave the metric `{self._metric}`. Have it print `{self._metric}=VALUE` or call sweeps.log, or "
                "say how it prints the value, as in metric: {name: loss, pattern: 'Average loss: ([0-9.e+-]+)'}."
            )
        printed = f"The end of what it printed:\n{shown}" if shown else "It printed nothing."
        return Failed(Failure("contract", f"the program {problem}\n{printed}", origin="no metric"))

    @staticmethod
    def _unswept() -> Failed:
        problem = (
            "the program gets no parameter: its command has no ${args}, and it did not call wandb.init. Add ${args}."
        )
        return Failed(Failure("contract", problem, origin="no parameters"))
