"""What makes one trial, or one evaluation of a trial, better than another. Every such comparison is made here."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from sweeps.spec.limits import Limit

Metrics = Mapping[str, float]
Standing = tuple[bool, float]
"""Whether a limit is broken, and the badness. Lower is better."""
_STATUS_ORDER = {"completed": 0, "stopped": 1, "interrupted": 2}


class RankingMetric(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def goal(self) -> str: ...
    @property
    def summary(self) -> str: ...


@dataclass(frozen=True)
class Objectives:
    """The metric that ranks the trials, and the limits of `require` that a winner must keep."""

    metric: RankingMetric
    limits: tuple[Limit, ...] = ()

    @property
    def maximize(self) -> bool:
        return self.metric.goal == "maximize"

    def badness(self, score: float) -> float:
        """The score, negated if need be so that lower is better."""
        return -score if self.maximize else score

    def badness_of(self, metrics: Metrics) -> float:
        return self.badness(metrics[self.metric.name])

    def replaces(self, metrics: Metrics, scoring: Metrics | None) -> bool:
        """Whether a new evaluation gives the trial's score, in place of the one that has given it so far."""
        if not math.isfinite(metrics.get(self.metric.name, math.nan)):
            return False
        return scoring is None or self.metric.summary == "last" or self.badness_of(metrics) < self.badness_of(scoring)

    def scoring(self, curve: Iterable[Metrics]) -> Metrics | None:
        """The evaluation that gives the score, if any does."""
        found = None
        for metrics in curve:
            found = metrics if self.replaces(metrics, found) else found
        return found

    def excesses(self, metrics: Metrics) -> tuple[float, ...]:
        return tuple(limit.excess(metrics) for limit in self.limits)

    def breach(self, metrics: Metrics) -> float:
        """0 if all limits hold. Otherwise it adds up by how much they are broken, each as a fraction of its bound."""
        broken = (limit for limit in self.limits if not limit.holds(metrics))
        return sum(max(limit.excess(metrics) / (abs(limit.bound) or 1), 1e-300) for limit in broken)

    def standing(self, metrics: Metrics) -> Standing:
        """Compares trials at a rung. A script may give a limit's metric only at its end, so a missing one holds."""
        return any(limit.name in metrics and not limit.holds(metrics) for limit in self.limits), self.badness_of(
            metrics
        )

    def rank(self, status: str, score: float | None, breach: float) -> tuple[bool, bool, int, float, float]:
        """Compares trials that have ended. Of those that break a limit, the nearest to it comes first."""
        if score is None:
            return True, False, 0, 0.0, 0.0
        return False, breach > 0, _STATUS_ORDER[status], breach, self.badness(score)
