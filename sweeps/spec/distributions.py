"""The values that a parameter can take. A sampler draws a position in (0, 1), which a distribution maps to one."""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from statistics import NormalDist
from typing import Any, Literal

AROUND_KEYS = ("around", "scale", "spread", "min", "max", "q")
DISTRIBUTION_KEYS = ("distribution", "value", "values", "probabilities", *AROUND_KEYS, "mu", "sigma", "a", "b")
EDGE = 1e-9  # positions stay this far inside (0, 1), where every quantile is finite


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def same(first: Any, second: Any) -> bool:
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]
    probabilities: tuple[float, ...] | None = None
    middle = 0.5

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def _edges(self) -> list[float]:
        return [0.0, *itertools.accumulate(self.probabilities or [1 / self.size] * self.size)]

    def nth(self, index: int) -> Any:
        return self.values[index]

    def at(self, position: float) -> Any:
        return self.values[min(bisect.bisect_right(self._edges, position), self.size) - 1]

    def index(self, value: Any) -> int | None:
        return next((index for index, each in enumerate(self.values) if same(each, value)), None)

    def holds(self, value: Any) -> bool:
        return self.index(value) is not None

    def to_mapping(self) -> dict[str, Any]:
        if self.size == 1:
            return {"value": self.values[0]}
        return {"values": list(self.values)} | (
            {"probabilities": list(self.probabilities)} if self.probabilities else {}
        )


@dataclass(frozen=True)
class Range:
    """A continuous distribution, rounded to multiples of `q` if there is one, and never outside the bounds."""

    family: Literal["uniform", "int_uniform", "log_uniform", "normal", "log_normal", "beta", "around"]
    low: float = -math.inf
    high: float = math.inf
    shape: tuple[float, float] = (0.0, 1.0)  # mu and sigma, or a and b
    q: float | None = None

    @property
    def bounded(self) -> bool:
        return self.family in ("uniform", "int_uniform", "log_uniform")

    @property
    def middle(self) -> float:
        """The position of the first trial."""
        return 0.5

    @property
    def reach(self) -> tuple[float, float]:
        """The lowest and the highest position."""
        return 0.0, 1.0

    @cached_property
    def _multiples(self) -> tuple[float, float]:
        q = Decimal(repr(self.q))
        first = math.ceil(Decimal(repr(self.low)) / q) if math.isfinite(self.low) else self.low
        last = math.floor(Decimal(repr(self.high)) / q) if math.isfinite(self.high) else self.high
        return first, last

    @property
    def size(self) -> int | None:
        if self.q is None:
            return 1 if self.low == self.high else None
        first, last = self._multiples
        return int(last - first + 1) if math.isfinite(self.low) and math.isfinite(self.high) else None

    def _multiple(self, count: float) -> float:
        return int(count) * self.q if isinstance(self.q, int) else float(int(count) * Decimal(repr(self.q)))

    def nth(self, index: int) -> float:
        return self.low if self.q is None else self._multiple(self._multiples[0] + index)

    def at(self, position: float) -> float:
        if self.bounded and not 0 < position < 1:
            return self.nearest(self.high if position > 0 else self.low)
        position = min(max(position, EDGE), 1 - EDGE)
        if self.family == "int_uniform":
            return self.nth(math.floor(position * (self.high - self.low + 1)))
        return self.nearest(self._quantile(position))

    def nearest(self, value: float) -> float:
        """Of the values that it holds."""
        value = min(max(value, self.low), self.high)
        if self.q is None:
            return value
        return self._multiple(min(max(round(value / self.q), self._multiples[0]), self._multiples[1]))

    def _quantile(self, position: float) -> float:
        if self.family == "uniform":
            return self.low + position * (self.high - self.low)
        if self.family == "log_uniform":
            return math.exp(math.log(self.low) + position * (math.log(self.high) - math.log(self.low)))
        if self.family == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(*self.shape, position))
        normal = NormalDist(*self.shape).inv_cdf(position)
        return normal if self.family == "normal" else math.exp(normal)

    def position(self, value: float) -> float:
        """The inverse of `at`."""
        if self.family == "int_uniform" or self.low == self.high:
            return (value - self.low + 0.5) / (self.high - self.low + 1)
        if self.family == "uniform":
            return (value - self.low) / (self.high - self.low)
        if self.family == "log_uniform":
            return math.log(value / self.low) / math.log(self.high / self.low)
        if self.family == "beta":
            from scipy.special import betainc

            return float(betainc(*self.shape, value))
        return NormalDist(*self.shape).cdf(value if self.family == "normal" else math.log(max(value, 1e-300)))

    def holds(self, value: Any) -> bool:
        if not is_number(value) or not self.low <= value <= self.high:
            return False
        return self.q is None or math.isclose(value / self.q, round(value / self.q), abs_tol=1e-9, rel_tol=1e-12)

    def to_mapping(self) -> dict[str, Any]:
        if self.family == "int_uniform":
            return {"distribution": self.family, "min": self.low, "max": self.high}
        name = ("q_" if self.q else "") + self.family + ("_values" if self.family == "log_uniform" else "")
        keys = ("min", "max") if self.bounded else ("a", "b") if self.family == "beta" else ("mu", "sigma")
        settings = dict(zip(keys, (self.low, self.high) if self.bounded else self.shape, strict=True))
        return {"distribution": name, **settings} | ({"q": self.q} if self.q else {})


Scale = Literal["log", "linear", "logit"]
_SCALES: dict[Scale, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "log": (math.log, math.exp),
    "linear": (float, float),
    "logit": (lambda value: math.log(value / (1 - value)), lambda odds: 1 / (1 + math.exp(-odds))),
}
_FURTHEST: dict[Scale, tuple[float, float]] = {
    "log": (1e-100, 1e100),
    "linear": (-1e100, 1e100),
    "logit": (1e-12, 1 - 1e-12),
}


@dataclass(frozen=True, kw_only=True)
class Around(Range):
    """A range that a search may leave. Positions 0 to 1 are where it looks first, and `low` and `high` are limits."""

    family: Literal["around"] = "around"
    centre: float
    scale: Scale
    spread: float

    @property
    def size(self) -> int | None:
        return 1 if self.low == self.high else None

    @cached_property
    def _limits(self) -> tuple[float, float]:
        return max(self.low, _FURTHEST[self.scale][0]), min(self.high, _FURTHEST[self.scale][1])

    @cached_property
    def _first_look(self) -> tuple[float, float]:
        """Its beginning and its width, on the scale."""
        low, centre, high = map(_SCALES[self.scale][0], (self._limits[0], self.centre, self._limits[1]))
        distance = math.log(self.spread) if self.scale == "log" else self.spread
        low, high = max(low, centre - distance), min(high, centre + distance)
        return low, high - low or 1.0

    @cached_property
    def middle(self) -> float:
        return self.position(self.centre)

    @cached_property
    def reach(self) -> tuple[float, float]:
        return self.position(self._limits[0]), self.position(self._limits[1])

    def at(self, position: float) -> float:
        if math.isclose(position, self.middle, abs_tol=1e-12):
            return self.nearest(self.centre)
        if not self.reach[0] < position < self.reach[1]:
            return self.nearest(self._limits[position > self.reach[0]])
        return self.nearest(_SCALES[self.scale][1](self._first_look[0] + position * self._first_look[1]))

    def nearest(self, value: float) -> float:
        return super().nearest(float(min(max(value, self._limits[0]), self._limits[1])))

    def position(self, value: float) -> float:
        return (_SCALES[self.scale][0](value) - self._first_look[0]) / self._first_look[1]

    def holds(self, value: Any) -> bool:
        return super().holds(value) and self._limits[0] <= value <= self._limits[1]

    def to_mapping(self) -> dict[str, Any]:
        limits = {key: limit for key, limit in (("min", self.low), ("max", self.high)) if math.isfinite(limit)}
        steps = {"q": self.q} if self.q else {}
        return {"around": self.centre, "scale": self.scale, "spread": self.spread} | limits | steps


Distribution = Choice | Range
