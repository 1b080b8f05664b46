"""The task contract as plain data: which functions there are, and what each one asks for."""

import inspect
import json
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from trainables.config.fields import suggestion
from trainables.failures import TaskError, show

REQUIRED = ("load_data", "build_model", "compute_loss")
LEADING = {
    "load_data": (),
    "build_model": (),
    "compute_loss": ("model", "batch"),
    "collate": ("examples",),
    "build_optimizer": ("model",),
    "build_scheduler": ("optimizer",),
    "build_sampler": ("train_set",),
    "evaluate": ("model", "loader"),
    "train": (),
}
"""Each function of the contract, with what it is handed by position."""
SUPPLIED = {
    "build_model": ("train_set",),
    "build_scheduler": ("total_steps", "steps_per_epoch"),
    "train": ("report", "trial_dir"),
}
"""What a function is handed if it names it."""
RESUME_FROM = "resume_from"


@dataclass(frozen=True)
class Argument:
    required: bool
    kind: str | None = None
    """str, bool, int or float, where the annotation or the default says so."""
    default: str | None = None
    """The default as JSON, where it is a plain value."""

    @classmethod
    def of(cls, annotation: str, default: Any = inspect.Parameter.empty) -> "Argument":
        types = set(re.findall(r"\w+", annotation)) - {"None", "Optional", "typing", "list", "Sequence"}
        kind = types.pop() if len(types) == 1 else None if annotation else type(default).__name__
        return cls(
            required=default is inspect.Parameter.empty,
            kind=kind if kind in ("str", "bool", "int", "float") else None,
            default=_as_json(default),
        )


def _as_json(default: Any) -> str | None:
    try:
        return json.dumps(default, allow_nan=False)
    except (TypeError, ValueError):
        return None


@dataclass(frozen=True)
class Signature:
    line: int
    positional: int
    """How many arguments it accepts by position."""
    arguments: dict[str, Argument] = field(default_factory=dict)
    """The arguments that settings can fill."""
    supplied: tuple[str, ...] = ()
    takes_all: bool = False
    takes_config: bool = False
    """It gets the parameters in one dict, as a trainable of Ray's does."""
    is_class: bool = False


Signatures = dict[str, Signature]


def takes_checkpoint(train: Signature, arguments: Container[str]) -> bool:
    """A parameter named `resume_from`, or a default other than None, leaves that argument the task's own."""
    named = train.arguments.get(RESUME_FROM)
    return named is not None and named.default == "null" and RESUME_FROM not in arguments


def inspect_module(module: ModuleType, place: str) -> Signatures:
    found = {}
    for name in LEADING:
        function = getattr(module, name, None)
        if callable(function):
            found[name] = _inspect_function(name, function)
        elif function is not None and name in REQUIRED:
            raise TaskError(f"{place}: {name} is {show(function)}. Make it a function.")
    return _apply_contract(found, [name for name, value in vars(module).items() if inspect.isfunction(value)], place)


def _inspect_function(name: str, function: Any) -> Signature:
    if name == "train" and isinstance(function, type) and hasattr(function, "step"):
        # It steps until it is told to stop, so its length is a setting.
        return Signature(1, 0, {"epochs": Argument(required=True, kind="int")}, (), True, True, is_class=True)
    ordered: dict[str, Argument] = {}
    named: dict[str, Argument] = {}
    parameters = inspect.signature(function).parameters.values()
    for each in parameters:
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            annotation = "" if each.annotation is each.empty else inspect.formatannotation(each.annotation)
            (named if each.kind is each.KEYWORD_ONLY else ordered)[each.name] = Argument.of(annotation, each.default)
    kinds = {parameter.kind for parameter in parameters}
    line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", 1)
    free = dict(list(ordered.items())[len(LEADING[name]) :]) | named
    supplied = tuple(argument for argument in SUPPLIED.get(name, ()) if free.pop(argument, None))
    if name == "train" and RESUME_FROM in free and free[RESUME_FROM].required:
        free[RESUME_FROM] = Argument(required=False, kind=free[RESUME_FROM].kind, default="null")
    positional = len(ordered) + (len(LEADING[name]) if inspect.Parameter.VAR_POSITIONAL in kinds else 0)
    required = [argument for argument, about in free.items() if about.required]
    if name == "train" and required == ["config"] and free["config"].kind is None:
        del free["config"]
        return Signature(line, positional, free, supplied, takes_all=True, takes_config=True)
    return Signature(line, positional, free, supplied, inspect.Parameter.VAR_KEYWORD in kinds)


def _apply_contract(found: Signatures, defined: Iterable[str], place: str) -> Signatures:
    """The functions that will be called. Beside all three required ones, `train` is the user's own helper."""
    missing = [name for name in REQUIRED if name not in found]
    if missing and "train" in found:
        return {"train": found["train"]}
    if len(missing) == len(REQUIRED):
        raise TaskError(
            f"{place}: the task has no function `load_data`, `build_model`, `compute_loss` or `train`. "
            "Name its training function as in FILE:objective. "
            "If it is a script, name it as `program` in place of `task`."
        )
    if missing:
        hint = suggestion(missing[0], [name for name in defined if name not in LEADING])
        raise TaskError(
            f"{place}: the task has no function `{missing[0]}`. {hint + ' ' if hint.endswith('?') else ''}"
            "A task defines load_data, build_model and compute_loss, or only train."
        )
    for name, signature in found.items():
        if signature.positional < len(LEADING[name]):
            raise TaskError(f"{place}:{signature.line}: write `{name}` as {name}({', '.join(LEADING[name])}, ...).")
    return {name: signature for name, signature in found.items() if name != "train"}
