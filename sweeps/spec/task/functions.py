"""A task that is given as functions, such as those of a notebook's cells."""

import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from trainables.config.fields import suggestion
from trainables.failures import TaskError, show, text_of
from trainables.task.loading import Task
from trainables.task.signatures import LEADING, Signatures

_CLASS_BOOKKEEPING = ("__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


def as_task(functions: Mapping[str, Any]) -> Task:
    module = ModuleType("task")
    vars(module).update(functions)
    return Task.of(module)


def pack(functions: dict[str, Any]) -> tuple[str, Signatures, bytes]:
    """Their digest, their signatures, and what a worker rebuilds them from."""
    for name, function in functions.items():
        if name not in LEADING:
            raise TaskError(f"`{name}` is not a function of a task. {suggestion(name, LEADING)}")
        if not callable(function):
            raise TaskError(f"`{name}` is {show(function)}. Give the function itself, without calling it")
    signatures = as_task(functions).signatures
    try:
        return _digest(sorted(functions.items())), signatures, cloudpickle.dumps(functions)
    except Exception as error:
        raise TaskError(
            f"the functions use something that cannot travel to a trial's process ({text_of(error)}). "
            "Make that object inside a function"
        ) from None


def _digest(value: Any, memo: bool = False) -> str:
    digest = hashlib.sha256()
    pickler = _Describer(SimpleNamespace(write=digest.update))
    pickler.fast = not memo  # a memo tells equal objects apart by their identity, which varies from run to run
    try:
        pickler.dump(value)
    except (RecursionError, ValueError, pickle.PicklingError):  # data that holds itself
        if memo:
            raise
        return _digest(value, memo=True)
    return digest.hexdigest()[:16]


class _Describer(cloudpickle.Pickler):
    """Writes what the functions do and all that they use, without line numbers, cell names or addresses."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._seen: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            steps = [(each.opname, each.argval) for each in dis.get_instructions(value) if each.opname != "NOP"]
            return steps, value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_exceptiontable
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, set | frozenset):
            return sorted(map(_digest, value))
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            data = value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), value.requires_grad, hashlib.sha256(data).digest()
        if not isinstance(value, FunctionType | type) or _is_importable(value):
            return None
        if id(value) in self._seen:
            return value.__qualname__
        self._seen[id(value)] = value
        if isinstance(value, type):
            return value.__bases__, sorted(each for each in vars(value).items() if each[0] not in _CLASS_BOOKKEEPING)
        used = [(name, value.__globals__[name]) for name in _global_names(value.__code__) if name in value.__globals__]
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used, vars(value)


def _is_importable(value: Any) -> bool:
    """Then a worker imports it, and its file is among those that the trial is seen to read."""
    if value.__module__ == "builtins":
        return True
    found = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _global_names(code: CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield each.argval
        elif isinstance(each.argval, CodeType):
            yield from _global_names(each.argval)
