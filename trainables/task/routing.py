"""Where a parameter goes: to a training field, to the seed, to the task's functions, or to several."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ValidationError

from trainables.config import training as config
from trainables.config.fields import Block, as_switch
from trainables.config.training import ANY_LENGTH, TrainingConfig
from trainables.failures import TaskError
from trainables.task.signatures import Signatures

FieldPath = tuple[str, ...]

BLOCKS: dict[str, type[Block]] = {
    "validation": config.Validation,
    "optimizer": config.Optimizer,
    "schedule": config.Schedule,
    "gradient_accumulation": config.GradientAccumulation,
    "mixed_precision": config.MixedPrecision,
    "phases": config.Phases,
}
_OPTIONAL_BLOCKS = ("mixed_precision", "phases")
_PATHS: list[FieldPath] = [(name,) for name in TrainingConfig.model_fields] + [
    (block, name) for block, model in BLOCKS.items() for name in model.model_fields
]
BARE: dict[str, FieldPath] = {
    path[-1]: path for path in reversed(_PATHS) if len(path) == 1 or (path[0] != "phases" and path[1] != "name")
} | {"lr": ("learning_rate",)}
_YIELDING: set[FieldPath] = {
    (name,)
    for name in (
        *("drop_last", "evaluations_per_epoch", "patience", "ema_decay", "share_data"),
        *("strategy", "channels_last", "tf32"),
    )
} | {
    ("schedule", name)
    for name in (
        "pct_start",
        "div_factor",
        "final_div_factor",
        "decay_ratio",
        "factor",
        "patience",
        "threshold",
        "cooldown",
    )
}
"""Tasks have arguments of these names with meanings of their own. Only `training.NAME` is always the loop's."""
_REPLACES = {
    "optimizer": "build_optimizer",
    "learning_rate": "build_optimizer",
    "schedule": "build_scheduler",
    "shuffle": "build_sampler",
}
FIELDS: dict[str, FieldPath] = BARE | {".".join(path): path for path in _PATHS}


def canonical(name: str) -> str:
    return name.replace("-", "_")


@cache
def field_path(name: str) -> FieldPath | None:
    """The training field that a parameter's name means."""
    return FIELDS.get(canonical(name).removeprefix("training."))


def _meaning(path: FieldPath | None) -> FieldPath | None:
    """`optimizer: sgd` and `optimizer.name: sgd` say the same."""
    return path[:1] if path and path[-1] == "name" else path


def _means(argument: str, path: FieldPath) -> bool:
    return argument == path[-1] if path in _YIELDING else _meaning(BARE.get(argument)) == path


def _names_its_block(name: str) -> bool:
    """As `optimizer.momentum` does, which so is not the `momentum` of a BatchNorm."""
    return field_path(name) is not None and "." in canonical(name).removeprefix("training.")


def field_value(training: TrainingConfig, path: FieldPath) -> Any:
    """A field's value, with a block in its short form."""
    value = getattr(training, path[0])
    if path == ("optimizer", "weight_decay"):
        return value.decay
    if path == ("num_workers",):
        return value or 0
    if len(path) == 2:
        return getattr(value or BLOCKS[path[0]](), path[1])
    if isinstance(value, Block):
        return getattr(value, value.short_for) if value.short_for else True
    return False if path[0] in BLOCKS else value


def _was_given(training: TrainingConfig, path: FieldPath) -> bool:
    value = getattr(training, path[0])
    if len(path) == 2:
        return value is not None and path[1] in value.model_fields_set
    return path[0] in training.model_fields_set


@dataclass(frozen=True)
class Settings:
    """All that decides what one trial of a task computes."""

    training: TrainingConfig
    arguments: dict[str, dict[str, Any]]
    """For each function, the arguments that it is passed."""
    seed: int

    def arguments_of(self, function: str) -> dict[str, Any]:
        return copy.deepcopy(self.arguments.get(function, {}))

    def to_json(self) -> dict[str, Any]:
        return {"training": self.training.model_dump(), "arguments": self.arguments, "seed": self.seed}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Settings":
        return cls(TrainingConfig.model_validate(data["training"], context=ANY_LENGTH), data["arguments"], data["seed"])


@dataclass(frozen=True)
class Router:
    signatures: Signatures

    def replaced_by(self, path: FieldPath) -> str | None:
        """The task's function that stands in for the part of the loop that reads this field."""
        if "train" in self.signatures:
            return "train"
        replacer = _REPLACES.get(path[0])
        return replacer if replacer in self.signatures else None

    def yields(self, name: str) -> bool:
        """Whether the parameter is the task's alone, though a training field has its name."""
        root = canonical(name).split(".")[0]
        return (
            field_path(name) in _YIELDING
            and root != "training"
            and any(each.takes_all or root in each.arguments for each in self.signatures.values())
        )

    def _field(self, name: str) -> FieldPath | None:
        return None if self.yields(name) else field_path(name)

    def takers(self, name: str) -> list[tuple[str, str]]:
        """Each (function, argument) that receives the parameter. `**kwargs` receives it under its own name."""
        root, path = canonical(name).split(".")[0], _meaning(self._field(name))
        found = []
        for function, signature in self.signatures.items():
            named = [
                argument for argument in signature.arguments if (_means(argument, path) if path else argument == root)
            ]
            if path and (_names_its_block(name) or path in _YIELDING) and not self._stands_in(function, path):
                named = []
            found += [(function, each) for each in named or ([root] if signature.takes_all else [])]
        return found

    def _stands_in(self, function: str, path: FieldPath) -> bool:
        return function == self.replaced_by(path) or (function, path) == ("build_sampler", ("drop_last",))

    def training_path(self, name: str) -> FieldPath | None:
        """The field that the parameter sets. A task that picks its own optimizer or schedule has its own names."""
        path = self._field(name)
        own_choice = _meaning(path) in (("optimizer",), ("schedule",)) and path and self.replaced_by(path)
        own_dtype = canonical(name) == "dtype"
        return None if (own_choice or own_dtype) and self.takers(name) else path

    def merge(self, fixed: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The `training` block with the parameters written into it."""
        merged = dict(fixed)
        placed = [(path, value) for name, value in parameters.items() if (path := self.training_path(name))]
        for path, value in sorted(placed, key=lambda each: len(each[0])):
            block = path[0]
            if block not in BLOCKS:
                merged[block] = value
                continue
            before = _as_block(block, merged.get(block))
            if len(path) == 1:
                after = _as_block(block, value)
                merged[block] = False if after is None else {**(before or {}), **after}
            elif before is not None or (merged.get(block) is None and (block == "phases" or path[1] == "dtype")):
                merged[block] = {**(before or {}), path[1]: value}
        return merged

    def settle(self, fixed: Mapping[str, Any], parameters: Mapping[str, Any], seed: int) -> Settings:
        training = self.training(fixed, parameters)
        fallback, seed = seed, parameters.get("seed", seed)
        arguments: dict[str, dict[str, Any]] = {function: {} for function in self.signatures}
        for name, value in parameters.items():
            for function, argument in self.takers(name):
                by_name = self._field(name) and argument in self.signatures[function].arguments
                as_typed = (
                    self.signatures[function].takes_config and argument not in self.signatures[function].arguments
                )
                keys = (name if as_typed else canonical(name)).split(".")
                _nest(arguments[function], [argument] if by_name else keys, value)
        qualified = {field_path(name) for name in parameters if _names_its_block(name)}
        for function, given in arguments.items():
            self._complete(function, given, training, seed, qualified)
        if "train" in self.signatures and not (type(seed) is int and seed >= 0):  # the function gets it as it is
            seed = fallback
        return Settings(training, {function: given for function, given in arguments.items() if given}, seed)

    def training(self, fixed: Mapping[str, Any], parameters: Mapping[str, Any]) -> TrainingConfig:
        if "train" not in self.signatures:
            return TrainingConfig.model_validate(self.merge(fixed, parameters))
        # A loop of the task's own has its own rules. What suits ours tells early stopping its length and warm-up.
        epochs = self.signatures["train"].arguments.get("epochs")
        length = int(epochs.default) if epochs and epochs.default and epochs.default.isdigit() else 0
        block = ({"epochs": length} if length else {}) | dict(fixed)
        training = TrainingConfig.model_validate(block, context=ANY_LENGTH)
        for name in filter(self.training_path, parameters):
            with contextlib.suppress(ValidationError, TaskError):
                merged = self.merge(block, {name: parameters[name]})
                training, block = TrainingConfig.model_validate(merged, context=ANY_LENGTH), merged
        return training

    def _complete(
        self, function: str, given: dict[str, Any], training: TrainingConfig, seed: int, qualified: set[Any]
    ) -> None:
        """The file's value wins, then the signature's default, then ours."""
        for name, argument in self.signatures[function].arguments.items():
            if name == "seed":
                given[name] = seed
            elif name not in given and BARE.get(name) in _YIELDING:
                for each in sorted(_YIELDING):
                    if each[-1] == name and self._stands_in(function, each) and _was_given(training, each):
                        given[name] = field_value(training, each)
            elif name not in given and (path := BARE.get(name)):
                elsewhere = path in qualified or (len(path) == 2 and path[0] == "optimizer")
                meant = _was_given(training, path) and (not elsewhere or function == self.replaced_by(path))
                if argument.required or meant:
                    given[name] = field_value(training, path)
            if name not in given:
                if argument.required:
                    raise TaskError(
                        f"{function} needs `{name}`, which nothing sets. Make it a parameter, or give it a default."
                    )
                continue
            if name == "warmup_epochs" and isinstance(given[name], float) and given[name].is_integer():
                given[name] = int(given[name])


def _as_block(name: str, value: Any) -> dict[str, Any] | None:
    """A block in full, or None if it is switched off."""
    if name in _OPTIONAL_BLOCKS:
        if value is None or as_switch(value) is False:
            return None
        if as_switch(value):
            return {}
    block = BLOCKS[name].expand(value)
    if not isinstance(block, dict):
        raise TaskError(
            f"{name} cannot be {value!r}. Give {'true, false' if name == 'phases' else 'one value'} or a block."
        )
    return block


def _nest(target: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        target = target.setdefault(key, {})
    target[keys[-1]] = copy.deepcopy(value)
