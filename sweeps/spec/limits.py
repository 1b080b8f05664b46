"""`require`: limits on a trial's metrics."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

from trainables.config.fields import parse_number

_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


@dataclass(frozen=True)
class Limit:
    text: str
    name: str
    comparison: str
    bound: float

    @classmethod
    def of(cls, text: str) -> "Limit":
        parts = re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)([^<>=]+)", text)
        bound = parse_number(parts[3]) if parts else None
        if parts is None or bound is None or not math.isfinite(bound):
            raise ValueError(f"{text!r} is not a limit. Write a metric, then <=, <, >= or >, then a number")
        return cls(text.strip(), parts[1], parts[2], bound)

    def excess(self, metrics: Mapping[str, float]) -> float:
        """Below 0 within the limit. Infinite where the metric is missing or NaN."""
        value = metrics.get(self.name, math.nan)
        gap = value - self.bound if "<" in self.comparison else self.bound - value
        return math.inf if math.isnan(gap) else gap

    def holds(self, metrics: Mapping[str, float]) -> bool:
        return _COMPARISONS[self.comparison](metrics.get(self.name, math.nan), self.bound)
