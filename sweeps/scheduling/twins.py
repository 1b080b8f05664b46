"""Twins are settings so near each other that their seeds, more than their values, tell them apart."""

import math
from typing import Any

from sweeps.spec.distributions import Choice, same
from sweeps.spec.space.search_space import Point, Space

TWINS_WITHIN = 0.05  # of each range, as a root mean square. Twice this hurt on eight parameters


def distance(space: Space, first: Point, second: Point) -> float:
    """Infinite between two values of a list, and for one outside its range. The seed does not count."""
    squares = 0.0
    for parameter in space.swept:
        distribution = parameter.distribution
        values: list[Any] = [point.get(parameter.name) for point in (first, second)]
        if parameter.name == "seed" or same(*values):
            continue
        if isinstance(distribution, Choice) or not all(map(distribution.holds, values)):
            return math.inf
        squares += (distribution.position(values[0]) - distribution.position(values[1])) ** 2
    return math.sqrt(squares / max(len(space.swept), 1))
