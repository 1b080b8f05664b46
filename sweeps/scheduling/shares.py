"""What fraction of its training a loop of the task's own has done, from its counters or from the finished trials.

A trial is judged at no rung while that is unknown, since an estimate would compare trials at unequal points.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.messages import DONE, TOTAL, Report
from sweeps.record.trial import Trial
from sweeps.scheduling.positions import Reported, untrained_reports
from sweeps.spec.length import counts_epochs, named_length
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

# A name only makes us wait for evidence. Any parameter is seen to set the length once finished trials show it.
_MAY_SET_LENGTH = re.compile(
    r"^(?!.*warm).*(batch|(?<![a-z])bs(?![a-z])|accum|epoch|step|iter|interval|every|freq)", re.I
)
_MOST_COMPARED = 30


class _Finished(NamedTuple):
    point: dict[str, Any]
    length: float


class Shares:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._step = sweep, sweep.file.metric.step
        self._finished: list[_Finished] = []
        self._predicted: dict[str, float | None] = {}
        self._counting: set[tuple[str, str]] = set()
        """The counters that were seen to rise at each report, with the settings under which they did."""
        self._restarting = {TOTAL}
        """Those that have fallen in a finished trial, as one of batches does."""
        self._totals: dict[tuple[str, str], int | None] = {}

    def on_completed(self, trial: Trial, spec: TrialSpec) -> None:
        if len(self._finished) < _MOST_COMPARED and not self._sweep.runner.follows_training:
            lead = untrained_reports(trial.facts, trial.epochs[0])
            self._finished.append(_Finished(spec.point, self._done(len(trial.epochs), trial.epochs[-1], lead)))
            self._predicted.clear()
            for earlier, later in itertools.pairwise(epoch.counters for epoch in trial.epochs):
                self._restarting.update(name for name in later if later[name] < earlier.get(name, 0))

    def _done(self, number: int, report: Reported, lead: int) -> float:
        return report.metrics.get(self._step or "", number - lead)

    def share(self, trial: Trial, spec: TrialSpec, report: Report) -> float:
        """0 while it is unknown."""
        earlier = trial.epochs[: min(report.step - 1, 2)]
        lead = untrained_reports(trial.facts | report.facts, earlier[0] if earlier else report)
        share = report.share
        if share is None and self._step and (length := self._sweep.length(spec)):
            share = report.metrics.get(self._step, 0) / length
        if share is None:
            share = min(self._by_counters(spec, [*earlier, report], lead), default=None)
        if share is None and (length := self._length(spec)):  # type: ignore[assignment]
            share = self._done(report.step, report, lead) / length
        share = share if share and math.isfinite(share) else 0.0
        return max(share, trial.epochs[report.step - 2].share or 0.0 if earlier else 0.0)

    def _by_counters(self, spec: TrialSpec, reports: Sequence[Reported], lead: int) -> Iterator[float]:
        """`reports` are the first two, as far as there are any, and the present one."""
        now = reports[-1].counters
        epochs = [name for name in now if counts_epochs(name)]
        for name in now.keys() - self._restarting:
            may_count_within_epochs = epochs and name not in epochs and now[name] != now[epochs[0]]
            if may_count_within_epochs or not (total := now[TOTAL] if name == DONE else self._total(spec, name)):
                continue
            first, *later = (each.counters.get(name, math.nan) for each in reports)
            key = name, self._cadence(spec.point)
            if later and later[0] > first and (not first or math.isclose(later[0], 2 * first, rel_tol=0.1)):
                self._counting.add(key)
            elif later or key not in self._counting:
                continue
            if now[name] <= total:  # an epoch that is counted from 0 is over when it is reported
                yield (now[name] + (not first and not lead and name in (*epochs, DONE))) / total

    def _total(self, spec: TrialSpec, counter: str) -> int | None:
        if (spec.identity, counter) not in self._totals:
            arguments = spec.defaults.get("train", {}) | spec.settings.arguments.get("train", {})
            total = self._sweep.length(spec) if counts_epochs(counter) else named_length(arguments, counter)
            self._totals[spec.identity, counter] = total
        return self._totals[spec.identity, counter]

    def _cadence(self, point: dict[str, Any]) -> str:
        return repr(sorted(pair for pair in point.items() if _MAY_SET_LENGTH.search(pair[0])))

    def _length(self, spec: TrialSpec) -> float | None:
        if spec.identity not in self._predicted:
            self._predicted[spec.identity] = self._predict(spec.point) if self._finished else None
        return self._predicted[spec.identity]

    def _predict(self, point: dict[str, Any]) -> float | None:
        """By the simplest law that fits all finished trials: a constant, or a proportion to one or two parameters."""
        points = [point, *(each.point for each in self._finished)]
        numeric = [
            name for name in point if all(type(each.get(name)) in (int, float) and each[name] > 0 for each in points)
        ]
        varied = {name for name in point if len({repr(each.point.get(name)) for each in self._finished}) > 1}
        if any(_MAY_SET_LENGTH.search(name) and point[name] != points[1].get(name) for name in point.keys() - varied):
            return None
        for count in range(3):
            laws = itertools.product(
                itertools.combinations(varied.intersection(numeric), count), itertools.product((1, -1), repeat=count)
            )
            if found := [
                length
                for names, powers in laws
                if (length := self._by_law(dict(zip(names, powers, strict=True)), point))
            ]:
                if max(found) < 1.1 * min(found):
                    return max(found)
                break
        # Such as where a script stops early by itself.
        return max(
            (each.length for each in self._finished if self._cadence(each.point) == self._cadence(point)), default=None
        )

    def _by_law(self, powers: dict[str, int], point: dict[str, Any]) -> float | None:
        base = max(self._finished, key=lambda each: each.length)

        def length(at: dict[str, Any]) -> float:
            return float(
                base.length * math.prod((at[name] / base.point[name]) ** power for name, power in powers.items())
            )

        slack = 1 if powers else 0
        fits = all(
            math.isclose(length(each.point), each.length, rel_tol=0.05, abs_tol=slack) for each in self._finished
        )
        return length(point) if fits else None
