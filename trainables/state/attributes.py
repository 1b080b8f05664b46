"""Saving and restoring the plain values that training changed in a model's attributes or in a task's globals."""

import math
from collections import deque
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from trainables.runtime.devices import to_device
from trainables.state.walk import Place

_MOST_BYTES, _BYTES_PER_ITEM = 64 * 2**20, 256  # an item is slow to load, so it counts for more than its size
Namespaces = Mapping[Place, dict[str, Any]]


def model_namespaces(model: nn.Module) -> dict[Place, dict[str, Any]]:
    return {model_place(name): vars(module) for name, module in model.named_modules()}


def model_place(name: str) -> Place:
    return "model", *filter(None, name.split("."))


class Attributes:
    def __init__(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self._first = {(*home, name): value for home, names in namespaces.items() for name, value in names.items()}

    def save(self, changed: Container[Place]) -> list[dict[str, Any]]:
        saved, room = [], float(_MOST_BYTES)
        for home, names in self._namespaces.items():
            for name, value in list(names.items()):
                if (place := (*home, name)) in changed:
                    in_place = value is self._first.get(place)
                    plain = _as_built_in(value) if in_place else value
                    if (size := _size(plain)) <= room:
                        room -= size
                        saved.append({"place": place, "value": plain, "in_place": in_place, "moved": _is_moved(plain)})
        return saved

    def restore(self, saved: list[dict[str, Any]], device: torch.device) -> None:
        for entry in saved:
            if (names := self._namespaces.get(entry["place"][:-1])) is not None:
                name, value = entry["place"][-1], entry["value"]
                value = to_device(value, device) if entry["moved"] else value
                if not (entry["in_place"] and _fill(names.get(name), value)):  # others may refer to the object
                    names[name] = value


def _as_built_in(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else list(value) if isinstance(value, deque) else value


def _size(value: Any, depth: int = 0) -> float:
    """Infinite for what a checkpoint cannot hold."""
    if value is None or type(value) in (bool, int, float, str):
        return _BYTES_PER_ITEM
    if type(value) is torch.Tensor and value.layout == torch.strided:
        return _BYTES_PER_ITEM + value.untyped_storage().nbytes()
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        return _BYTES_PER_ITEM + value.nbytes
    if type(value) in (list, tuple, set, dict) and depth < 8 and len(value) * _BYTES_PER_ITEM < _MOST_BYTES:
        return sum(_size(item, depth + 1) for item in (value.items() if type(value) is dict else value))
    return math.inf


def _is_moved(value: Any) -> bool:
    """Whether it holds a tensor on an accelerator."""
    if type(value) in (list, tuple, dict):
        return any(map(_is_moved, value.values() if type(value) is dict else value))
    return isinstance(value, torch.Tensor) and not value.is_cpu


def _fill(held: Any, value: Any) -> bool:
    """Gives the object the saved content, if it can."""
    if isinstance(held, list | deque) and isinstance(value, list):
        held.clear()
        held.extend(value)
    elif isinstance(held, dict | set) and isinstance(value, dict | set):
        held.clear()
        held.update(value)
    elif isinstance(held, torch.Tensor) and isinstance(value, torch.Tensor) and held.shape == value.shape:
        held.detach().copy_(value.detach())
    elif isinstance(held, np.ndarray) and held.shape == np.shape(value):
        held[...] = value
    else:
        return False
    return True
