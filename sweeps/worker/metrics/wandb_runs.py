"""The rows that wandb makes of a run's calls. The rules are those of `handlePartialHistorySync` in wandb-core."""

import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sweeps.worker.metrics.rows import WANDB_STEP, Origin, Precedence, Row


@dataclass
class WandbRun:
    origin: Origin
    metric: str | None
    maximize: bool
    step: int = 0
    open_row: dict[str, float] = field(default_factory=dict)
    overwritten: float | None = None
    """The first value of the metric in the open row, if it was logged again."""
    summary: dict[str, float] = field(default_factory=dict)
    defined: dict[str, list[str]] = field(default_factory=dict)
    """The summaries that `define_metric` asked for, by a name that may end in `*`."""
    gave_metric: bool = False
    _step_is_given: bool = False
    _counts: dict[str, int] = field(default_factory=dict)

    def log(self, values: dict[str, float], step: int | None, commit: bool | None) -> Iterator[Row]:
        if step is not None and step < self.step:
            return
        if step is not None and step > self.step:
            yield from self._commit(step)
        if self.metric and self.metric in values and self.overwritten is None:
            self.overwritten = self.open_row.get(self.metric)
        self.open_row |= values
        self._step_is_given |= step is not None
        if step is None if commit is None else commit:
            yield from self._commit(self.step + 1)

    def _commit(self, next_step: int) -> Iterator[Row]:
        values, step, is_given = self.open_row, self.step, self._step_is_given
        self._step_is_given = False
        self.open_row, self.overwritten, self.step = {}, None, next_step
        if values:
            values |= self._summarise(values)
            self.gave_metric |= self.metric in values
            yield Row(self.origin, values, f"step {step}", {"step" if is_given else WANDB_STEP: step})

    def _summarise(self, values: dict[str, float]) -> dict[str, float]:
        """Gives the running best, such as `acc.max`, which is as good a curve as any. The others count at the end."""
        best = {}
        for name, value in values.items() if self.defined else ():
            globbed = (kinds for pattern, kinds in self.defined.items() if fnmatch.fnmatchcase(name, pattern))
            count = self._counts[name] = self._counts.get(name, 0) + 1
            for kind in self.defined.get(name) or next(globbed, ()):
                before = self.summary.get(key := f"{name}.{kind}", value)
                by_kind = {"min": min(before, value), "max": max(before, value), "first": before, "last": value}
                self.summary[key] = by_kind.get(kind, before + (value - before) / count)
                if key == self.metric and kind == ("max" if self.maximize else "min"):
                    best[key] = self.summary[key]
        return best

    def finish(self, follows_another: bool) -> Iterator[Row]:
        """A last step that got the metric twice gives both values, so that its series can keep the first.
        `follows_another` says that an earlier run gave the metric, so that this one's summary may be their mean."""
        again, first = dict(self.open_row), self.overwritten if self._step_is_given else None
        if self.metric and first is not None:
            self.open_row[self.metric] = first
        for row in self._commit(self.step + 1):
            yield row
            if first is not None:
                yield replace(row, values=again)
        if summary := self.summary:
            self.summary, takes_over = {}, follows_another and not self.gave_metric and self.metric in summary
            final = Origin("wandb", f"summary of {self.origin.run}", Precedence.FINAL_RESULT)
            yield Row(self.origin if takes_over else final, summary, "summary")
