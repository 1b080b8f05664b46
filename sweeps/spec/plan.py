"""From a point of the search space to all that one trial needs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from sweeps.spec.constraints import Constraint
from sweeps.spec.schema import SweepFile, problem_text
from sweeps.spec.space import Point
from sweeps.spec.values import RESOURCE_NAMES
from trainables.routing import Router, Settings, canonical, field_path


class Shape(NamedTuple):
    """What one trial holds. `gpus` is None while it is still `auto`."""

    workers: int
    cpus: float
    gpus: float | None

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU{'s' * (self.gpus > 1)}" if self.gpus else ""
        return (
            f"{self.workers} worker{'s' * (self.workers > 1)} with {self.cpus:g} CPU{'s' * (self.cpus > 1)}{gpus}"
            + " each" * (self.workers > 1)
        )


@dataclass(frozen=True)
class Plan:
    point: Point
    settings: Settings
    shape: Shape

    @property
    def identity(self) -> str:
        """Equal for two plans that train the same thing, however their files were written."""
        training = self.settings.training.model_dump(exclude_defaults=True, exclude={"verbose"})
        verbose = [value for name, value in self.point.items() if field_path(name) == ("verbose",)]
        content = [training, self.settings.arguments, self.settings.seed, self.shape, verbose]
        return hashlib.sha256(json.dumps(_whole(content), sort_keys=True).encode()).hexdigest()

    def with_seed(self, seed: int, router: Router) -> "Plan":
        arguments = dict(self.settings.arguments)
        for function, signature in router.signatures.items():
            if "seed" in signature.arguments or "seed" in arguments.get(function, {}):
                arguments[function] = arguments.get(function, {}) | {"seed": seed}
        return replace(self, settings=replace(self.settings, seed=seed, arguments=arguments))


def _whole(value: Any) -> Any:
    """1.0 as 1, throughout."""
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Planner:
    file: SweepFile
    router: Router
    constraints: list[Constraint]

    def plan(self, point: Point) -> Plan | str:
        """The trial, or the reason why this combination is left out."""
        for constraint in self.constraints:
            if not constraint.holds(point):
                return f"`{constraint.text}` does not hold"
        shape = self._shape(point)
        if shape.workers < 1 or shape.cpus <= 0 or (shape.gpus or 0) < 0 or point.get("seed", 0) < 0:
            return "a draw gives a seed or resources below their least value"
        try:
            return Plan(point, self.router.settle(self.file.training, point, self.file.seed), shape)
        except ValidationError as error:
            problem = error.errors()[0]
            field = "" if problem["type"] == "conflict" else f"{problem['loc'][-1]} "
            return field + problem_text(problem)

    def _shape(self, point: Mapping[str, Any]) -> Shape:
        swept = {canonical(name): value for name, value in point.items() if name.startswith("resources.")}
        fixed = self.file.resources
        workers, cpus, gpus = (
            swept.get(name, getattr(fixed, name.removeprefix("resources."))) for name in RESOURCE_NAMES
        )
        return Shape(workers, cpus, None if gpus == "auto" else gpus)
