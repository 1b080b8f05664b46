"""Counters that a task keeps outside any state_dict, such as the steps of an annealed loss weight."""

import copy
from typing import Any

from torch import nn

from trainables.hooks import Hook
from trainables.task.loading import Task

_MOST_ITEMS = 100


def _is_plain(value: Any) -> bool:
    if type(value) in (list, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return len(value) <= _MOST_ITEMS and all(type(item) in (int, float, bool, str) for item in items)
    return type(value) in (int, float, bool)


class Counters(Hook):
    """Numbers, and short lists and dicts of them, in the model's attributes and in the task's globals. Without them a
    trial that paused would train otherwise than one that did not."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        self._homes = {f"model.{name}": vars(module) for name, module in model.named_modules()}
        self._homes["task"] = getattr(task.module.compute_loss, "__globals__", {})
        self._at_first = copy.deepcopy(self._values())

    def _values(self) -> dict[tuple[str, str], Any]:
        return {
            (home, name): value
            for home, names in self._homes.items()
            for name, value in names.items()
            if _is_plain(value) and value not in ({}, []) and name != "training" and not name.startswith("__")
        }

    def state_dict(self) -> dict[str, Any]:
        return {"changed": [(*key, value) for key, value in self._values().items() if self._at_first.get(key) != value]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for home, name, value in state["changed"]:
            names = self._homes.get(home, {})
            if type(held := names.get(name)) is type(value) is list:  # in place, since others may refer to it
                held[:] = value
            elif type(held) is type(value) is dict:
                held.update(value)
            else:
                names[name] = value
