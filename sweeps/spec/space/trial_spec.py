"""From a point of the search space to all that one trial needs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import ValidationError

from sweeps.spec.reading.problems import problem_text
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.constraints import Constraint
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.values import RESOURCE_NAMES, meaning
from trainables.config.training import TrainingConfig
from trainables.task.routing import Router, Settings, canonical, field_path, field_value

_NO_EFFECT = ("verbose", "share_data")


class TrialResources(NamedTuple):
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
class TrialSpec:
    point: Point
    settings: Settings
    resources: TrialResources
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each function's default arguments."""
    has_auto_cpus: bool = False
    """Whether a worker on a GPU takes its share of the node's cores, though it reserves only one."""

    @cached_property
    def loop(self) -> dict[str, Any]:
        """All that decides the result beside the task's arguments, with each setting at its real value."""
        about = {"seed": self.settings.seed, "resources": self.resources}
        return whole(about if "train" in self.defaults else about | _effective(self.settings.training))

    @cached_property
    def identity(self) -> str:
        """Equal for two specs that train the same thing, however their files were written."""
        arguments = {name: each | self.settings.arguments.get(name, {}) for name, each in self.defaults.items()}
        swept = [value for name, value in self.point.items() if field_path(name) in [(each,) for each in _NO_EFFECT]]
        return hashlib.sha256(json.dumps([self.loop, whole(arguments), swept], sort_keys=True).encode()).hexdigest()

    def with_seed(self, seed: int, router: Router) -> "TrialSpec":
        arguments = dict(self.settings.arguments)
        for function, signature in router.signatures.items():
            if "seed" in signature.arguments or "seed" in arguments.get(function, {}):
                arguments[function] = arguments.get(function, {}) | {"seed": seed}
        return replace(self, settings=replace(self.settings, seed=seed, arguments=arguments))


def _effective(training: TrainingConfig) -> dict[str, Any]:
    settings, validation = training.model_dump(exclude=set(_NO_EFFECT)), training.validation
    settings["ema_decay"] = training.ema_decay or None
    settings["optimizer"]["weight_decay"] = training.optimizer.decay
    settings["gradient_accumulation"]["max_gradient_norm"] = training.gradient_accumulation.clip_norm
    settings["validation"]["batch_size"] = validation.batch_size or training.batch_size
    settings["num_workers"] = training.num_workers or 0  # auto uses processes only where they change nothing
    if validation.num_workers is None:
        settings["validation"]["num_workers"] = settings["num_workers"]
    return settings


def whole(value: Any) -> Any:
    """Turns whole floats into integers at any depth, so that 1.0 and 1 are one setting."""
    if isinstance(value, dict):
        return {key: whole(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class SpecMaker:
    file: SweepFile
    router: Router
    constraints: list[Constraint]

    @cached_property
    def defaults(self) -> dict[str, dict[str, Any]]:
        return {
            function: {name: json.loads(each.default) for name, each in signature.arguments.items() if each.default}
            for function, signature in self.router.signatures.items()
        }

    def spec(self, point: Point) -> TrialSpec | str:
        """The trial, or the reason why this combination is left out."""
        for constraint in self.constraints:
            if not constraint.holds(point):
                return f"`{constraint.text}` does not hold"
        return self.unconstrained(point)

    def unconstrained(self, point: Point, run: Mapping[str, Any] | None = None) -> TrialSpec | str:
        """By default, as the first of the runs that `average_over` asks for."""
        run = {name: values[0] for name, values in self.file.average_over.items()} | dict(run or {})
        workers, cpus, gpus = self._resources(point)
        resources = TrialResources(workers, 1.0 if cpus is None else cpus, gpus)
        if resources.workers < 1 or resources.cpus <= 0 or (resources.gpus or 0) < 0:
            return "a draw gives resources below their least value"
        try:
            settings = self.router.settle(self.file.training, point | run, self.file.seed)
        except ValidationError as error:
            problem = error.errors()[0]
            return ("" if problem["type"] == "conflict" else f"{problem['loc'][-1]} ") + problem_text(problem)
        if settings.seed < 0:
            return "a seed is below 0"
        return TrialSpec(point, settings, resources, self.defaults, has_auto_cpus=cpus is None)

    def value_in(self, spec: TrialSpec, name: str) -> Point:
        """The value that a trial has under a name that is not in its point: a fixed setting or a default, if known."""
        router = self.router
        if name == "seed":
            return {name: spec.settings.seed}
        if meaning(name) in RESOURCE_NAMES:
            return {name: spec.resources[RESOURCE_NAMES.index(meaning(name))]}
        path = router.training_path(name)
        if path and not router.replaced_by(path):
            value = field_value(spec.settings.training, path)
            return {name: spec.loop[path[0]][path[1]] if value is None and len(path) == 2 else value}
        for function, argument in router.takers(name):
            had = self.defaults[function] | spec.defaults.get(function, {}) | spec.settings.arguments.get(function, {})
            if argument in had:
                return {name: had[argument]}
        return {}

    def _resources(self, point: Mapping[str, Any]) -> list[Any]:
        """The workers, and the CPUs and GPUs of each. None stands for `auto`."""
        swept = {canonical(name): value for name, value in point.items() if name.startswith("resources.")}
        fixed = self.file.resources
        given = (swept.get(name, getattr(fixed, name.removeprefix("resources."))) for name in RESOURCE_NAMES)
        return [None if value == "auto" else value for value in given]
