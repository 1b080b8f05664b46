"""Where the parameters of a script go: to the script, under their own names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeps.spec.space.search_space import Space
from trainables.task.routing import FieldPath, Router, Settings, canonical, field_path

_FOR_RUNGS = (("epochs",), ("schedule", "warmup_epochs"), ("schedule", "warmup_ratio"))


@dataclass(frozen=True)
class ScriptRouter(Router):
    space: Space

    def training_path(self, name: str) -> FieldPath | None:
        return path if (path := field_path(name)) in _FOR_RUNGS else None

    def settle(self, fixed: Mapping[str, Any], parameters: Mapping[str, Any], seed: int) -> Settings:
        values: dict[str, Any] = {}
        for name in self.space.parameters | dict(parameters):
            if name in parameters and not canonical(name).startswith("resources."):
                *outer, last = self.space.path_of(name)
                inner = values
                for key in outer:
                    inner = inner.setdefault(key, {})
                inner[last] = parameters[name]
        own = parameters.get("seed")
        return Settings(
            self.training(fixed, parameters), {"train": values}, own if type(own) is int and own >= 0 else seed
        )
