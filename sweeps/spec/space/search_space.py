"""The search space: parameters, and the conditions under which each one applies."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from sweeps.spec.distributions import Around, Distribution, same
from sweeps.spec.reading.yaml_reader import Location

Point = dict[str, Any]
"""A value for each parameter that applies, under its name in the file."""


@dataclass(frozen=True)
class Parameter:
    name: str
    distribution: Distribution
    when: dict[str, list[Any]] = field(default_factory=dict)
    location: Location = ()

    @property
    def path(self) -> tuple[str, ...]:
        """The parameter's name, split where an inner `parameters` key nests it."""
        return tuple(map(str, self.location[1::2])) or (self.name,)

    @property
    def swept(self) -> bool:
        return self.distribution.size != 1

    def applies(self, point: Mapping[str, Any]) -> bool:
        return all(
            name in point and any(same(point[name], value) for value in values) for name, values in self.when.items()
        )

    def to_mapping(self) -> dict[str, Any]:
        return self.distribution.to_mapping() | ({"when": self.when} if self.when else {})


@dataclass(frozen=True)
class Space:
    parameters: dict[str, Parameter]

    @cached_property
    def ordered(self) -> list[Parameter]:
        """Each parameter after those that its condition names."""
        order = TopologicalSorter({name: list(each.when) for name, each in self.parameters.items()}).static_order()
        return [self.parameters[name] for name in order]

    @cached_property
    def swept(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.swept]

    @cached_property
    def size(self) -> int | None:
        """The size of the grid before conditions thin it out. None if a parameter is continuous."""
        sizes = [parameter.distribution.size for parameter in self.swept]
        return None if None in sizes else math.prod(size or 1 for size in sizes)

    @cached_property
    def centred(self) -> dict[str, Around]:
        """The swept parameters that are written with `around`."""
        return {each.name: each.distribution for each in self.swept if isinstance(each.distribution, Around)}

    def path_of(self, name: str) -> tuple[str, ...]:
        """A name that only the baseline gives nests where the parameters beside it do."""
        if name in self.parameters:
            return self.parameters[name].path
        blocks = (each.path[:end] for each in self.parameters.values() for end in range(1, len(each.path)))
        outer = max((block for block in blocks if name.startswith(".".join(block) + ".")), key=len, default=())
        return *outer, name.removeprefix("".join(f"{key}." for key in outer))

    def block(self, entries: Mapping[str, Any], nested: bool) -> dict[str, Any]:
        """A `parameters` block. For a script it stays `nested`, since a dotted name means something else there."""
        block: dict[str, Any] = {}
        for name, entry in entries.items():
            *outer, last = self.path_of(name) if nested else (name,)
            inner = block
            for key in outer:
                inner = inner.setdefault(key, {"parameters": {}})["parameters"]
            inner[last] = entry
        return block

    def point(self, values: Mapping[str, Any]) -> Point:
        """From a value for each swept parameter: adds the constants, and drops what does not apply."""
        point: Point = {}
        for each in self.ordered:
            if not each.when or each.applies(point):
                point[each.name] = values[each.name] if each.name in values else each.distribution.nth(0)
        return point

    def holds(self, point: Point) -> bool:
        """Whether it has a possible value for each parameter that applies, and no other."""
        applying = [each for each in self.ordered if each.applies(point)]
        return len(applying) == len(point) and all(
            each.name in point and each.distribution.holds(point[each.name]) for each in applying
        )

    def at(self, positions: Sequence[float]) -> Point:
        return self.point(
            {each.name: each.distribution.at(float(at)) for each, at in zip(self.swept, positions, strict=True)}
        )

    def draw(self, generator: random.Random) -> Point:
        return self.at([generator.random() for _ in self.swept])

    def grid(self, seed: int) -> Iterator[Point]:
        """Every point once, in a seeded order of which any beginning is a fair sample. Never all in memory."""
        for index in _permutation(self.size or 0, random.Random(seed)):
            digits = {}
            for parameter in self.swept:
                index, digits[parameter.name] = divmod(index, parameter.distribution.size or 1)
            point = self.point({name: self.parameters[name].distribution.nth(digit) for name, digit in digits.items()})
            if all(name in point or digit == 0 for name, digit in digits.items()):
                yield point


def _permutation(size: int, generator: random.Random) -> Iterator[int]:
    moved: dict[int, int] = {}  # Fisher and Yates' shuffle, which stores only the places that it has touched
    for start in range(size):
        pick = generator.randrange(start, size)
        yield moved.get(pick, pick)
        moved[pick] = moved.pop(start, start)
