"""A digest of all that a dataset can be seen to depend on: its attributes, and what the user's code in it refers to."""

import contextlib
import functools
import hashlib
import inspect
import itertools
import marshal
import math
import os
import pickle
import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

_MOST_ITEMS, _MOST_PLAIN_ITEMS, _MOST_ELEMENTS, _MOST_OBJECTS = 100, 200_000, 200_000, 20_000
_MOST_BYTES = 16 * 2**20
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
_SEEDED_FOR_EACH_EXAMPLE = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


def state_digest(*roots: Any) -> str:
    """Digests the objects, sampling large arrays and collections. What C code keeps to itself is not seen."""
    digest, waiting, seen = hashlib.sha256(), deque(roots), dict[int, Any]()
    while waiting and len(seen) < _MOST_OBJECTS:
        if type(value := waiting.popleft()) in _PLAIN:
            digest.update(marshal.dumps(value[:_MOST_ELEMENTS] if type(value) in (str, bytes) else value, 2))
        elif id(value) not in seen and not any(value is each for each in _SEEDED_FOR_EACH_EXAMPLE):
            seen[id(value)] = value
            with contextlib.suppress(Exception):  # looking into other people's objects may run their code
                waiting.extend(_parts(value))
    return digest.hexdigest()[:24]


def _sample(items: Any, most: int) -> list[Any]:
    return list(itertools.islice(items, 0, None, 1 + len(items) // most))


def _spaced(array: Any, most: int) -> Any:
    for axis in range(array.ndim):
        spaced = slice(None, None, 1 + math.prod(array.shape) // most)
        array = array[(*[slice(None)] * axis, spaced) if axis else spaced]
    return array


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield f"{value.dtype} {value.shape}"
        yield hashlib.sha256(
            _spaced(value.detach(), _MOST_ELEMENTS).cpu().flatten().contiguous().view(torch.uint8).numpy().data
        ).digest()
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype} {value.shape}"
        rows = _spaced(np.atleast_1d(value), _MOST_ITEMS if isinstance(value, np.memmap) else _MOST_ELEMENTS)
        yield rows.tolist() if value.dtype.hasobject else hashlib.sha256(rows.tobytes()).digest()
    elif isinstance(value, dict | list | tuple | set | frozenset | deque | range):
        yield len(value)
        items = value.items() if isinstance(value, Mapping) else value
        try:
            each_size = _plain_digest(_sample(items, 8))[1] / 8 + 1
            yield _plain_digest(_sample(items, int(min(_MOST_PLAIN_ITEMS, _MOST_BYTES / each_size + 1))))[0]
        except pickle.PicklingError:
            yield from _sample(items, _MOST_ITEMS)
    elif (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        yield from (part for column in _sample(list(value.items()), _MOST_ITEMS) for part in column)
    elif pandas and isinstance(value, pandas.Series):
        yield _spaced(value.array, _MOST_ELEMENTS).to_numpy()
    elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator | torch.Generator):
        yield _generator_state(value)
    elif isinstance(value, FunctionType):
        yield from _used_by(value)
    elif isinstance(value, MethodType | functools.partial | property | staticmethod | classmethod):
        names = ("__self__", "__func__", "func", "args", "keywords", "fget")
        yield from (getattr(value, name, None) for name in names)
    elif isinstance(value, type):
        yield value.__qualname__
        for each in (each for each in value.__mro__ if _is_users(sys.modules.get(each.__module__))):
            yield from (part for name, part in vars(each).items() if not name.startswith("__") or callable(part))
    elif inspect.isbuiltin(value):
        yield getattr(value, "__self__", None)
    elif not isinstance(value, ModuleType):
        yield type(value)
        yield from (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
        yield getattr(value, "__dict__", None) or _opaque(value)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PurePath | np.generic):
            return str, (str(value),)
        if value is not str:
            raise pickle.PicklingError("it may be of any size")
        return NotImplemented


def _plain_digest(items: list[Any]) -> tuple[bytes, int]:
    """With their size, of which no copy is made."""
    digest, sizes = hashlib.sha256(), list[int]()

    def write(data: bytes) -> None:
        digest.update(data)
        sizes.append(len(data))

    pickler = _PlainPickler(SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True
    try:
        pickler.dump(items)
    except (ValueError, RecursionError) as error:  # it holds itself
        raise pickle.PicklingError from error
    return digest.digest(), sum(sizes)


def _opaque(value: Any) -> Any:
    """Paths, enumerations and counters show their values. An open file counts as None does, which it often replaces."""
    return text if " at 0x" not in (text := repr(value)) and not text.startswith("<") else None


def _generator_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.getstate() if isinstance(value, random.Random) else value.get_state()


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ in sys.builtin_module_names:
        return module is None  # a module that was never registered
    file = getattr(module, "__file__", None) or ""
    return not file.startswith(_INSTALLED) and not module.__name__.startswith("trainables.")


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]


def _used_by(function: FunctionType) -> Iterator[Any]:
    yield function.__qualname__
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents
    if not function.__code__.co_filename.startswith(_INSTALLED):
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        names = _names(function.__code__)
        if "initial_seed" in names or {"get_worker_info", "seed"} <= set(names):
            yield os.urandom(8)  # it needs a new seed in each epoch, and so is never the same
        for value in (function.__globals__[name] for name in names if name in function.__globals__):
            is_module = isinstance(value, ModuleType) and _is_users(value)
            yield from (vars(value).get(name) for name in names) if is_module else [value]
