"""A parameter in Optuna's terms."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sweeps.spec.distributions import Choice, Distribution, is_number


class Axis:
    """A parameter as Optuna sees it: a range by its quantiles, a list of numbers by rank, any other list by index."""

    def __init__(self, law: Distribution) -> None:
        self._law = law
        self.distribution: BaseDistribution = FloatDistribution(0, 1)
        if isinstance(law, Choice):
            ranked = all(is_number(value) for value in law.values)
            self._law = Choice(tuple(sorted(law.values))) if ranked else law
            self.distribution = IntDistribution(0, law.size - 1) if ranked else CategoricalDistribution(range(law.size))

    def encode(self, value: Any) -> Any:
        return (
            self._law.index(value) if isinstance(self._law, Choice) else min(max(self._law.position(value), 0.0), 1.0)
        )

    def decode(self, code: Any) -> Any:
        return self._law.nth(code) if isinstance(self._law, Choice) else self._law.at(code)
