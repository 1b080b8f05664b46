"""A parameter in Optuna's terms."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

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
