"""A parameter, and a trial's outcome, in Optuna's terms."""

import math
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sweeps.record.trial import Trial
from sweeps.spec.distributions import Choice, Distribution, is_number


class Axis:
    """A parameter as Optuna sees it: a range by its quantiles, a list of numbers by rank, any other list by index."""

    def __init__(self, distribution: Distribution) -> None:
        self._given = distribution
        self.distribution: BaseDistribution = FloatDistribution(0, 1)
        if isinstance(distribution, Choice):
            ranked = all(is_number(value) for value in distribution.values)
            self._given = Choice(tuple(sorted(distribution.values))) if ranked else distribution
            self.distribution = (
                IntDistribution(0, distribution.size - 1)
                if ranked
                else CategoricalDistribution(range(distribution.size))
            )

    def encode(self, value: Any) -> Any:
        return (
            self._given.index(value)
            if isinstance(self._given, Choice)
            else min(max(self._given.position(value), 0.0), 1.0)
        )

    def decode(self, code: Any) -> Any:
        return self._given.nth(code) if isinstance(self._given, Choice) else self._given.at(code)


def outcome_of(trial: Trial) -> dict[str, Any]:
    """Arguments for `create_trial`. Optuna ranks a pruned trial below all completed ones, by how far it came and then
    by its score."""
    is_scored = not trial.breach and math.isfinite(sum(trial.costs))
    if trial.status == "completed" and is_scored:
        return {
            "state": TrialState.COMPLETE,
            "values": [trial.compared_metrics[each.name] for each in trial.objectives.all],
        }
    if trial.status == "failed":
        return {"state": TrialState.FAIL}
    if trial.other_metrics:  # for which Optuna has no curves
        return {"state": TrialState.PRUNED}
    reached = {len(trial.epochs): trial.score} if is_scored else {0: math.nan}
    return {"state": TrialState.PRUNED, "values": [trial.score] if is_scored else None, "intermediate_values": reached}
