"""Turning a script's curve, as far as it is known, into the reports that the record lacks."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweeps.messages import Report
from sweeps.spec.metric import Metric
from sweeps.worker.assignment import Assignment
from sweeps.worker.metrics.rows import WANDB_STEP, Row, Unreadable
from sweeps.worker.metrics.stopwatch import Stopwatch
from trainables.config.fields import suggestion
from trainables.task.train_function import Losses

_RATES = ("lr", "learning_rate")


class Reports:
    def __init__(self, given: Assignment, metric: Metric, pid: int) -> None:
        self._metric, self._stopwatch = metric, Stopwatch(given, pid)
        self._sweeps_warm_up = "warm" in str(given.job.settings["arguments"]).lower()
        self._sent: list[Row] = []
        self._losses, self._step = Losses(), dict[str, float]()

    def fresh(self, rows: list[Row], before: int, facts: dict[str, Any], is_decisive: bool) -> Iterator[Report]:
        """`before` reports precede the rows. Only the last report can stop the trial, and only if it `is_decisive`."""
        same = len(self._sent)
        if rows[:same] != self._sent:  # a number that came before replaces the curve from there on
            pairs = zip(rows, self._sent, strict=False)
            same = sum(1 for _ in itertools.takewhile(lambda pair: self._is_same(*pair), pairs))
            same, self._losses = min(same, len(rows) - 1) if len(rows) < len(self._sent) else same, Losses()
        self._sent, origin = rows, rows[0].origin
        facts = facts | {"series": origin.key, "origin": str(origin)}
        for number, (row, seconds) in enumerate(zip(rows[same:], self._stopwatch.split(len(rows) - same), strict=True)):
            step, is_last = before + same + number + 1, row is rows[-1]
            values = self._with_step(row, step)
            self._losses.check(values, step)
            about = {"place": row.place, "counters": self.counters_of(row), "share": row.share}
            if is_last or not number:
                report = self._stopwatch.report(step, values, seconds=seconds)
                yield replace(report, facts=report.facts | facts, stale=not (is_last and is_decisive), **about)  # type: ignore[arg-type]
            else:  # the last one of a batch has the clocks of all
                yield Report(step, values, values.get("lr"), self._stopwatch.skip(seconds), stale=True, **about)  # type: ignore[arg-type]

    def _is_same(self, row: Row, sent: Row) -> bool:
        name = self._metric.name
        return row is sent or (row.origin == sent.origin and row.values[name] == sent.values[name])

    def counters_of(self, row: Row) -> dict[str, float]:
        counters = {name: at for name, at in row.counters.items() if name != WANDB_STEP}
        return counters | {name: row.values[name] for name in [self._metric.step] if name in row.values}

    def _with_step(self, row: Row, number: int) -> dict[str, float]:
        """A step that was logged by itself holds until the next one."""
        if (name := self._metric.step) is None:
            return row.values
        known = {"step": row.counters.get(WANDB_STEP, float(number))} | self._step | row.counters | row.values
        if name not in known:
            hint = suggestion(name, known.keys() - {self._metric.name, WANDB_STEP})
            raise Unreadable(f"gives no `{name}` beside `{self._metric.name}`, and metric.step names it. {hint}")
        self._step = {name: known[name]} if name != "step" or "step" in row.values else {}
        return row.values | {name: known[name]}

    def logged_warm_up(self, rows: list[Row]) -> int | None:
        """With no optimizer to tap, the number of reports over which a logged rate rises. None until two tell."""
        name = next((name for name in rows[0].values if name.rpartition("/")[2] in _RATES), "")
        if name and len(rows) == 1 and self._sweeps_warm_up:
            return None
        rates = (row.values.get(name, 0.0) for row in rows)
        rises = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] < pair[1], itertools.pairwise(rates)))
        return rises and rises + 1
