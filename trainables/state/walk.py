"""A digest of each value that can be reached from an object: through attributes, items and closures, and through the
globals that the user's code names. What C code or an installed library's own module keeps is not seen."""

import contextlib
import functools
import inspect
import os
import random
import site
import sys
import sysconfig
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from trainables.parallel.process_group import local_part
from trainables.state.digests import array_digest, plain_digest, sample, spaced

Place = tuple[str, ...]
"""Where a value is held, such as ("model", "head", "temperature") or ("task", "STEPS"). All processes agree on it."""
Digests = dict[Place, str]
_Parts = Iterator[tuple[Place, Any]]

_MOST_ITEMS, _MOST_OBJECTS = 100, 50_000
_MOST_ELEMENTS, _FEWEST_ELEMENTS, _ALL_ELEMENTS = 200_000, 1000, 5_000_000
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
_SEEDED_BY_THE_LOOP = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_NO_PART_OF_TRAINING = (
    *("_io.", "io.", "logging.", "threading.", "multiprocessing.", "concurrent.", "weakref.", "ray.", "tqdm.", "rich."),
    *(
        "wandb.",
        "mlflow.",
        "tensorboardX.",
        "torch.utils.tensorboard.",
        "torch.utils.hooks.",
    ),
    *("sweeps.", "trainables.optim.", "trainables.loop.", "trainables.parallel."),
)


def place_text(place: Place) -> str:
    return ".".join(place).replace(".[", "[")


def module_name(namespace: Mapping[str, Any]) -> str:
    """A task is imported under a made-up name where its own is taken, so a top-level module goes by its file."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    is_file = file and "." not in name and "__path__" not in namespace
    return os.path.splitext(os.path.basename(str(file)))[0] if is_file else name


class Walk:
    """Each object is looked at once, at the first place where it is met."""

    def __init__(self, saved_elsewhere: Iterable[Any] = ()) -> None:
        """The values of the tensors in `saved_elsewhere`, and the modes of the modules in it, are passed over."""
        self._saved_elsewhere = {id(value): value for value in saved_elsewhere}
        self._seen: dict[int, tuple[Place, Any]] = {}
        self._visited: set[Place] = set()
        self._elements = 0
        self.names_in_functions: list[set[str]] = []
        self.met_opaque = False
        """Whether it has met an object whose content only C code can see, such as a database connection."""

    def digests(self, roots: Mapping[Place, Any]) -> Digests:
        """Leaves out what an earlier call has reached."""
        found, waiting, most = Digests(), deque(roots.items()), len(self._seen) + _MOST_OBJECTS
        while waiting and len(self._seen) < most:
            place, value = waiting.popleft()
            if place in self._visited or value is None:
                continue
            self._visited.add(place)
            if type(value) in _PLAIN:
                is_long = type(value) in (str, bytes) and len(value) > _MOST_ITEMS
                found[place] = str(zlib.crc32(ascii(value[:_MOST_ELEMENTS]).encode())) if is_long else repr(value)
            elif id(value) in self._seen:
                if not isinstance(value, type | FunctionType):
                    found[place] = place_text(self._seen[id(value)][0])
            else:
                if not isinstance(value, tuple | frozenset | np.generic):  # whose identity means nothing
                    self._seen[id(value)] = place, value
                with contextlib.suppress(Exception):  # looking into other people's objects may run their code
                    waiting.extend(self._parts(place, value, found))
        return found

    def _parts(self, place: Place, value: Any, found: Digests) -> _Parts:
        """Enters the value's own digest, and yields the values that it holds."""
        kind = type(value)
        if any(value is generator for generator in _SEEDED_BY_THE_LOOP) or _is_no_part_of_training(kind.__module__):
            return
        # A sharded module or tensor has a class of that package too.
        if kind.__module__.startswith("torch.distributed.") and not isinstance(value, nn.Module | torch.Tensor):
            return
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            yield from self._items(place, value, found)
        elif isinstance(value, torch.Tensor | np.ndarray | np.generic):
            yield from self._array(place, value, found)
        elif isinstance(value, nn.Module):
            found[place] = kind.__qualname__
            yield from self._module(place, value)
            return
        elif isinstance(value, FunctionType):
            found[place] = value.__qualname__
            yield from self._function(place, value)
        elif isinstance(value, type):
            yield from _class(value)
            return
        elif isinstance(value, ModuleType):
            yield from globals_of(vars(value)).items() if _is_users(vars(value)) else ()
            return
        else:
            inside = list(_inside(place, value))
            self.met_opaque |= not (inside or hasattr(value, "__dict__") or kind.__module__ in ("builtins", "_abc"))
            yield from inside
            if kind.__module__.startswith("pandas"):  # the rest is its caches
                return
        if kind.__module__ != "builtins":
            yield (*place, "__class__"), kind
        yield from _named(place, getattr(value, "__dict__", {}))

    def _items(self, place: Place, collection: Any, found: Digests) -> _Parts:
        is_dict = isinstance(collection, dict)
        items = collection.items() if is_dict else collection
        found[place] = digest = (items and plain_digest(items)) or str(len(items))
        if digest == str(len(items)):
            for key, item in sample(items if is_dict else list(enumerate(items)), _MOST_ITEMS):
                yield (*place, f"[{self._key_text(key)}]"), item

    def _key_text(self, key: Any) -> str:
        """An optimizer's state is keyed by parameters."""
        return place_text(self._seen[id(key)][0]) if id(key) in self._seen else repr(key)[:_MOST_ITEMS]

    def _array(self, place: Place, array: Any, found: Digests) -> _Parts:
        if isinstance(array, torch.Tensor):
            if array.is_leaf:
                yield (*place, "requires_grad"), array.requires_grad or None
            if id(array) in self._saved_elsewhere:
                return
            array = local_part(array)
        elif array.dtype.hasobject:
            yield (*place, "[:]"), spaced(array, _MOST_ELEMENTS).tolist()
            return
        is_costly = isinstance(array, np.memmap) or self._elements > _ALL_ELEMENTS
        self._elements += min(int(np.prod(array.shape)), _MOST_ELEMENTS)
        found[place] = array_digest(array, _FEWEST_ELEMENTS if is_costly else _MOST_ELEMENTS)

    def _module(self, place: Place, module: nn.Module) -> _Parts:
        yield (*place, "__class__"), type(module)
        for name, value in vars(module).items():
            if name in ("_modules", "_parameters", "_buffers"):
                yield from _named(place, value)
            elif name.startswith("_") and "_hooks" in name and isinstance(value, dict):
                if value and "state_dict" not in name:  # their keys come from a counter that the process shares
                    yield (*place, name), list(value.values())
            elif not name.startswith(("_non_persistent_buffers_set", "__composable_api")) and (
                name != "training" or id(module) not in self._saved_elsewhere
            ):
                yield (*place, name), value

    def _function(self, place: Place, function: FunctionType) -> _Parts:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is empty
                yield (*place, name), cell.cell_contents
        if _is_users(function.__globals__):
            yield (*place, "__defaults__"), [function.__defaults__, function.__kwdefaults__]
            self.names_in_functions.append(set(names := _names(function.__code__)))
            imported = (sys.modules[name] for name in names if name in sys.modules)
            yield from _named_globals([function.__globals__, *map(vars, imported)], names)
            yield from _named(("os", "environ"), {name: os.environ[name] for name in names if _is_variable(name)})


def globals_of(namespace: Mapping[str, Any]) -> dict[Place, Any]:
    return {(module_name(namespace), name): value for name, value in namespace.items() if not name.startswith("__")}


def _named(place: Place, values: Mapping[str, Any]) -> _Parts:
    return (((*place, str(name)), value) for name, value in list(values.items()))


def _named_globals(namespaces: list[dict[str, Any]], names: tuple[str, ...]) -> _Parts:
    """Follows modules, as in `package.config.LENGTH`. Of an installed module, only plain values count."""
    for namespace in namespaces:  # which grows meanwhile
        is_users, module = _is_users(namespace), module_name(namespace)
        for name in names:
            if isinstance(value := namespace.get(name), ModuleType):
                if not any(vars(value) is other for other in namespaces):
                    namespaces.append(vars(value))
            elif value is not None and not name.startswith("__") and (is_users or type(value) in _PLAIN):
                yield (module, name), value


def _class(kind: type) -> _Parts:
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__)
        if module is None or _is_users(vars(module)):  # None for a module that was never registered
            own = {name: value for name, value in vars(base).items() if not name.startswith("__") or callable(value)}
            yield from _named((module_name(vars(module)) if module else base.__module__, base.__qualname__), own)


def _inside(place: Place, value: Any) -> _Parts:
    """What an object holds outside its `__dict__`."""
    pandas, state = sys.modules.get("pandas"), (*place, "[state]")
    if isinstance(value, random.Random):
        yield state, value.getstate()
    elif isinstance(value, np.random.Generator):
        yield state, value.bit_generator.state
    elif isinstance(value, np.random.RandomState | torch.Generator):
        yield state, value.get_state()
    elif isinstance(value, GeneratorType):
        if frame := inspect.getgeneratorstate(value) != inspect.GEN_CLOSED and value.gi_frame:
            yield state, [frame.f_lasti, dict(frame.f_locals)]
    elif isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        with warnings.catch_warnings(action="ignore"):  # itertools is about to lose this
            yield state, value.__reduce__()[1:]
    elif isinstance(value, MethodType | functools.partial | property | staticmethod | classmethod):
        names = ("__self__", "__func__", "func", "args", "keywords", "fget")
        yield from _named(place, {name: getattr(value, name, None) for name in names})
    elif inspect.isbuiltin(value):
        yield state, getattr(value, "__self__", None)
    elif pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        columns = sample(list(pandas.DataFrame(value).items()), _MOST_ITEMS)
        yield state, [spaced(column.array, _MOST_ELEMENTS).to_numpy() for _, column in columns]
    else:
        yield from _named(place, {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())})
        # Paths, enumerations and C's numbers show their values.
        if not getattr(value, "__dict__", None) and " at 0x" not in (text := repr(value)) and text[:1] != "<":
            yield state, text


@functools.cache
def _is_no_part_of_training(module: str) -> bool:
    return f"{module}.".startswith(_NO_PART_OF_TRAINING)


def _is_users(namespace: Mapping[str, Any]) -> bool:
    name, file = str(namespace.get("__name__")), namespace.get("__file__") or ""
    is_ours = name.partition(".")[0] in ("sweeps", "trainables")
    return not (is_ours or name in sys.builtin_module_names or file.startswith(_INSTALLED))


def _is_variable(name: str) -> bool:
    return name.isidentifier() and name in os.environ


@functools.lru_cache(4096)
def _names(code: CodeType) -> tuple[str, ...]:
    """The names that the code uses, and its texts, which may be names too, as in `getattr(config, "LENGTH")`."""
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return tuple(dict.fromkeys([*code.co_names, *texts, *inner]))
