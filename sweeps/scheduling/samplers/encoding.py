"""Settings as rows: a range by position, a list of numbers by rank, names one-hot. Only `around` leaves 0 to 1."""

import math
from typing import Any

import numpy as np

from sweeps.scheduling.samplers.gaussian_process import Floats, Ints
from sweeps.spec.distributions import Choice, Distribution, Range, is_number, same
from sweeps.spec.space.search_space import Point, Space

_MOST_LISTED = 1000  # a range of more whole steps counts as continuous


class _Column:
    """One parameter. A draw is a position in (0, 1), from which a discrete parameter takes one of its values."""

    def __init__(self, distribution: Distribution) -> None:
        self._given, self.values, self.absent = distribution, list[Any](), np.full(1, distribution.middle)
        if isinstance(distribution, Choice):
            ranked = all(map(is_number, distribution.values))
            order = sorted(range(distribution.size), key=distribution.nth) if ranked else list(range(distribution.size))
            self.values = [distribution.nth(index) for index in order]
            self.edges = np.cumsum(
                [
                    distribution.probabilities[index] if distribution.probabilities else 1 / distribution.size
                    for index in order
                ]
            )
            centres = (
                np.arange(distribution.size) + 0.5
            ) / distribution.size  # a listed value is a likely one, and no range's edge
            self._codes = centres[:, None] if ranked else np.eye(distribution.size) / math.sqrt(2)
            self.absent = self._codes.mean(0)
        elif distribution.size is not None and distribution.size <= _MOST_LISTED:
            self.values = [distribution.nth(index) for index in range(distribution.size)]
            self._codes = np.array([[distribution.position(value)] for value in self.values]).clip(0, 1)
            self.edges = np.append((self._codes[1:, 0] + self._codes[:-1, 0]) / 2, 1)

    def indices(self, draws: Floats) -> Ints:
        return np.searchsorted(self.edges[:-1], draws, side="right")

    def codes(self, draws: Floats) -> Floats:
        if isinstance(self._given, Range) and self._given.q and not self.values:
            return np.array([[self._given.position(self._given.at(draw))] for draw in draws.tolist()])
        return self._codes[self.indices(draws)] if self.values else draws[:, None]

    def value(self, draw: float) -> Any:
        return self.values[int(self.indices(np.array(draw)))] if self.values else self._given.at(draw)

    def place(self, value: Any) -> tuple[float, Floats] | None:
        """A draw that gives the value, and its code. None for one outside the range."""
        if not self._given.holds(value):
            return None
        if isinstance(self._given, Choice):
            index = next(index for index, each in enumerate(self.values) if same(each, value))
            return (self.edges[index] + (self.edges[index - 1] if index else 0)) / 2, self._codes[index]
        position = float(np.clip(self._given.position(value), *self._given.reach))
        return position, np.full(1, position)


class Encoding:
    """A parameter that does not apply sits in its middle, so that trials without it are alike in it."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._columns = {parameter.name: _Column(parameter.distribution) for parameter in space.swept}
        self.owners = np.repeat(np.arange(len(space.swept)), [len(each.absent) for each in self._columns.values()])

    def place(self, point: Point) -> tuple[Floats, Floats] | None:
        """A point's draws and its row, or None for a baseline that lies outside the space."""
        draws, codes = [], []
        for parameter, column in zip(self._space.swept, self._columns.values(), strict=True):
            if parameter.name in point:
                placed = column.place(point[parameter.name])
            else:
                placed = None if parameter.applies(point) else (parameter.distribution.middle, column.absent)
            if placed is None:
                return None
            draws.append(placed[0])
            codes.append(placed[1])
        return np.array(draws), np.concatenate(codes)

    def point(self, draws: Floats) -> Point:
        pairs = zip(self._columns.items(), draws.tolist(), strict=True)
        return self._space.point({name: column.value(draw) for (name, column), draw in pairs})

    def value(self, column: int, draw: float) -> Any:
        return list(self._columns.values())[column].value(float(draw))

    def steps(self, column: int, most: int, tried: Floats) -> Floats:
        """A draw for each value of a discrete parameter. For a range with more than `most`, so many even ones, which
        for `around` span the draws that were `tried`."""
        if self._space.swept[column].name in self._space.centred:
            return np.linspace(tried.min(), tried.max(), most)
        own = list(self._columns.values())[column]
        if own.values and (len(own.values) < most or isinstance(self._space.swept[column].distribution, Choice)):
            return (own.edges + np.append(0, own.edges[:-1])) / 2
        reach = 0 if getattr(self._space.swept[column].distribution, "bounded", True) else 1 / most
        return np.linspace(reach, 1 - reach, most)

    def span(self, column: int, draws: Floats) -> tuple[float, float]:
        """The lowest and the highest draw that give a value between those of these draws."""
        own = list(self._columns.values())[column]
        if not own.values:
            return draws.min(), draws.max()
        indices = own.indices(draws)
        return np.append(0, own.edges)[indices.min()], own.edges[indices.max()]

    def rows(self, draws: Floats) -> Floats:
        by_name, applies = dict(zip(self._columns, draws.T, strict=True)), {}
        for parameter in self._space.ordered:
            applies[parameter.name] = np.ones(len(draws), bool)
            for name, wanted in parameter.when.items():
                applies[parameter.name] &= applies[name] & self._is_among(name, wanted, by_name.get(name))
        return np.hstack(
            [
                np.where(applies[name][:, None], each.codes(by_name[name]), each.absent)
                for name, each in self._columns.items()
            ]
        )

    def _is_among(self, name: str, wanted: list[Any], draws: Floats | None) -> Any:
        if draws is None:
            return any(same(self._space.parameters[name].distribution.nth(0), each) for each in wanted)
        column = self._columns[name]
        values = column.values or [column.value(draw) for draw in draws.tolist()]
        among = np.array([any(same(value, each) for each in wanted) for value in values])
        return among[column.indices(draws)] if column.values else among
