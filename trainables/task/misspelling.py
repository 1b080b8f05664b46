"""Finding a task's function that was meant as an optional one of the contract."""

import difflib
import inspect
import re
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from trainables.task.signatures import LEADING

_OTHER_NAMES = {
    "collate": ("collate_fn", "collator", "data_collator"),
    "build_optimizer": ("optimizer", "optimiser", "configure_optimizers"),
    "build_scheduler": ("scheduler", "lr_scheduler", "schedule"),
    "build_sampler": ("sampler", "batch_sampler"),
    "evaluate": ("eval", "validate", "evaluation", "evaluate_model", "compute_metrics"),
}


def misspelt_functions(module: ModuleType) -> Iterator[tuple[str, str]]:
    """Each function that nothing in the task uses, with the optional one that its name suggests."""
    own = {
        name: value
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
    }
    used = {name for value in vars(module).values() for name in _names_in(value, module.__name__)}
    for name, value in own.items():
        if inspect.isfunction(value) and name not in LEADING and name not in used:
            bare = re.sub(r"^(build|make|get|create|configure|setup|init)_", "", name.lower())
            for meant, others in _OTHER_NAMES.items():
                near = bare in others or difflib.get_close_matches(name.lower(), [meant], cutoff=0.85)
                if near and not callable(getattr(module, meant, None)):
                    yield name, meant
                    break


def _names_in(value: Any, module: str) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from value.co_names
        inner = list(value.co_consts)
    elif getattr(value, "__module__", None) != module:
        return
    elif isinstance(value, type):
        inner = [each for each in vars(value).values() if not isinstance(each, type)]
    else:
        inner = [getattr(inspect.unwrap(value), "__code__", None)] if callable(value) else []
    for each in inner:
        yield from _names_in(each, module)
