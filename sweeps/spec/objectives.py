"""What makes one trial, or one evaluation of a trial, better than another. Every such comparison is made here."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from sweeps.spec.limits import Limit
from trainables.goal import averaged_name

Metrics = Mapping[str, float]
Standing = tuple[bool, *tuple[float, ...]]
"""Whether a limit is broken, and the badness of each objective. Lower is better."""
_STATUS_ORDER = {"completed": 0, "stopped": 1, "interrupted": 2}


class RankingMetric(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def goal(self) -> str: ...
    @property
    def summary(self) -> str: ...
    @property
    def window(self) -> int | None: ...


@dataclass(frozen=True)
class Objectives:
    """The metric that ranks the trials, any further objectives, and the limits that a winner must keep."""

    metric: RankingMetric
    limits: tuple[Limit, ...] = ()
    others: tuple[RankingMetric, ...] = ()
    """The further objectives of `metrics`."""

    @property
    def all(self) -> tuple[RankingMetric, ...]:
        return self.metric, *self.others

    @property
    def further_names(self) -> list[str]:
        """Those of the metrics that a trial must give beside the first."""
        return [other.name for other in self.others] + [limit.name for limit in self.limits]

    def costs(self, metrics: Metrics) -> tuple[float, ...]:
        """The badness of each objective. One that is missing or not finite is as bad as can be."""
        values = ((metrics.get(each.name, math.nan), each.goal == "maximize") for each in self.all)
        return tuple((-value if high else value) if math.isfinite(value) else math.inf for value, high in values)

    @property
    def maximize(self) -> bool:
        return self.metric.goal == "maximize"

    def badness(self, score: float) -> float:
        """The score, negated if need be so that lower is better."""
        return -score if self.maximize else score

    def badness_of(self, metrics: Metrics) -> float:
        return self.badness(metrics[self.metric.name])

    def smoothed(self, metrics: dict[str, float], earlier: Iterable[Metrics]) -> dict[str, float]:
        """With the metric's mean over its window. `earlier` are the reports before, as given, the last one first."""
        name, window = self.metric.name, self.metric.window or 1
        if window == 1 or not math.isfinite(metrics.get(name, math.nan)):
            return metrics
        given = (report.get(name, math.nan) for report in [metrics, *itertools.islice(earlier, window - 1)])
        values = list(filter(math.isfinite, given))
        return metrics | {name: math.fsum(value / len(values) for value in values)}

    def replaces(self, number: int, metrics: Metrics, scoring: Metrics | None) -> bool:
        """Whether evaluation `number` gives the trial's score, in place of the one that has given it so far."""
        if not math.isfinite(metrics.get(self.metric.name, math.nan)):
            return False
        if scoring is None or self.metric.summary == "last" or number <= (self.metric.window or 1):
            return True  # a mean over less than a full window would reward luck
        return self.badness_of(metrics) < self.badness_of(scoring)

    def scoring(self, curve: Iterable[Metrics]) -> Metrics | None:
        """The evaluation that gives the score, if any does."""
        found = None
        for number, metrics in enumerate(curve, 1):
            found = metrics if self.replaces(number, metrics, found) else found
        return found

    def at_rung(self, curve: Sequence[Metrics]) -> Metrics | None:
        """What a trial is compared by at the end of this curve: with the metric of its averaged weights, if given."""
        name = self.metric.name
        return self.scoring(
            {**metrics, name: metrics.get(averaged_name(name), metrics.get(name, math.nan))} for metrics in curve
        )

    def excesses(self, metrics: Metrics) -> tuple[float, ...]:
        return tuple(limit.excess(metrics) for limit in self.limits)

    def breach(self, metrics: Metrics) -> float:
        """0 if all limits hold. Otherwise it adds up by how much they are broken, each as a fraction of its bound."""
        broken = (limit for limit in self.limits if not limit.holds(metrics))
        return sum(max(limit.excess(metrics) / (abs(limit.bound) or 1), 1e-300) for limit in broken)

    def standing(self, metrics: Metrics) -> Standing:
        """Compares trials at a rung. A script may give a limit's metric only at its end, so a missing one holds."""
        return any(limit.name in metrics and not limit.holds(metrics) for limit in self.limits), *self.costs(metrics)

    def rank(self, status: str, score: float | None, breach: float) -> tuple[bool, bool, int, float, float]:
        """Compares trials that have ended. Of those that break a limit, the nearest to it comes first."""
        if score is None:
            return True, False, 0, 0.0, 0.0
        return False, breach > 0, _STATUS_ORDER[status], breach, self.badness(score)


def are_level(first: float, second: float) -> bool:
    """Whether two scores differ by no more than the rounding of a sum in float32 could."""
    return math.isclose(first, second, rel_tol=1e-6)


def dominates(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether the first costs are lower in some objective, and higher in none."""
    return first != second and all(mine <= theirs for mine, theirs in zip(first, second, strict=True))
