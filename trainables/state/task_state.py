"""What training changes beside the weights and the optimizer. Some of it is saved, and the rest is at least seen."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import IterableDataset

from trainables.data.datasets import Datasets, wrapped_datasets
from trainables.saving import dump, load
from trainables.state.attributes import Attributes, model_namespaces, model_place
from trainables.state.walk import Digests, Place, Walk, globals_of, module_name, place_text
from trainables.task.loading import Task

Changes = dict[Place, str | None]
"""The present digest at each place whose value has changed. None where there no longer is one."""
_MOST_NAMED = 4


def names_of(places: Iterable[Place]) -> str:
    """Names the places as the user would write them, without the details inside an item or a generator."""
    names = dict.fromkeys(place_text(place).partition("[")[0] for place in sorted(places, key=len))
    outer = [name for name in names if not any(name[:at] in names for at, c in enumerate(name) if c == ".")]
    return ", ".join(outer[:_MOST_NAMED]) + (f" and {len(outer) - _MOST_NAMED} more" if outer[_MOST_NAMED:] else "")


def walk_model(model: nn.Module, outside: Iterable[Any] = ()) -> tuple[Walk, Digests]:
    walk = Walk([*model.modules(), *model.parameters(), *_persistent_buffers(model).values(), *outside])
    return walk, walk.digests({("model",): model})


def global_modules(task: Task, model: nn.Module) -> dict[str, nn.Module]:
    """Those of the task that are no part of the model, such as a loss."""
    found, inside = vars(task.module) | getattr(task.module.compute_loss, "__globals__", {}), set(model.modules())
    return {name: value for name, value in found.items() if issubclass(type(value), nn.Module) and value not in inside}


def _persistent_buffers(model: nn.Module) -> dict[str, torch.Tensor]:
    buffers = dict(model.named_buffers())
    saved = model.state_dict().keys() if buffers else ()
    return {name: buffer for name, buffer in buffers.items() if name in saved}


def restore_buffers(model: nn.Module, buffers: Mapping[str, torch.Tensor], device: torch.device) -> None:
    for name, buffer in buffers.items():
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer.to(device))


class TaskState:
    """It is made once the trial is built, and takes all that it then finds as what any new process has too."""

    def __init__(
        self, task: Task, model: nn.Module, outside: list[Any], datasets: Datasets, made: Mapping[str, Any]
    ) -> None:
        """`made` are the optimizer and the scheduler, if the task made them. The trainer saves those itself."""
        self._model, self._outside, self._made = model, outside, set(made)
        self._loss_globals = getattr(task.module.compute_loss, "__globals__", {})
        self._globals = [vars(task.module), self._loss_globals]
        sets = {"train_set": datasets.train, "validation_set": datasets.validation}
        self._roots: dict[Place, Any] = {(name,): value for name, value in (sets | dict(made)).items()}
        candidates = globals_of(self._globals[0]) | globals_of(self._globals[1])
        for name, dataset in sets.items():
            candidates |= {(name, f"[{number}]"): part for number, part in enumerate(wrapped_datasets(dataset))}
        self._stateful = _stateful(candidates, [*model.modules(), *made.values()])
        namespaces = model_namespaces(model) | {(module_name(names),): names for names in self._globals}
        for place, module in self._stateful.items():
            if isinstance(module, nn.Module):
                namespaces |= {(*place, *home[1:]): names for home, names in model_namespaces(module).items()}
        self._attributes = Attributes(namespaces)
        self._first_of_model, self._first = self._digests()

    def _digests(self) -> tuple[Digests, Digests]:
        """Those that the model reaches, and all."""
        walk, of_model = walk_model(self._model, self._outside)
        found = of_model | walk.digests(globals_of(self._globals[0]) | globals_of(self._globals[1]))
        for place, root in self._roots.items():
            found |= walk.digests({place: root})
        self.is_partly_opaque = walk.met_opaque
        return of_model, found

    def digests(self) -> Digests:
        """Of what the task's own code can reach, and so without the optimizer and the scheduler."""
        return {place: digest for place, digest in self._digests()[1].items() if place[0] not in self._made}

    def differing(self, changes: Changes) -> set[Place]:
        """Where this process does not have the values that another one had."""
        return {place for place, digest in self.digests_at(changes).items() if digest != changes[place]}

    def digests_at(self, places: Collection[Place]) -> Changes:
        now = self._digests()[1] if places else {}
        return {place: now.get(place) for place in places}

    def state_dict(self) -> dict[str, Any]:
        """Empty if there is nothing to keep."""
        of_model, now = self._digests()
        changes = {place: now.get(place) for place in self._first | now if now.get(place) != self._first.get(place)}
        changed = {place[:end] for place in changes for end in range(2, len(place) + 1)}
        persistent, objects = _persistent_buffers(self._model), {}
        for place, holder in self._stateful.items():
            if place in changed or not isinstance(holder, nn.Module):  # a frozen network is not worth saving
                with contextlib.suppress(Exception):  # then its changes show as not restored
                    objects[place] = load(dump(holder.state_dict()))
        state = {
            "changes": changes,
            "of_model": [place for place in changes if place in of_model or place in self._first_of_model],
            "attributes": self._attributes.save(changed),
            "objects": objects,
            "buffers": {
                name: buffer
                for name, buffer in self._model.named_buffers()
                if name not in persistent and model_place(name) in changed
            },
            "requires_grad": {
                name: parameter.requires_grad
                for name, parameter in self._model.named_parameters()
                if (*model_place(name), "requires_grad") in changes
            },
        }
        return state if any(state.values()) else {}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        for place, saved in state["objects"].items():
            self._stateful[place].load_state_dict(saved)
        self._attributes.restore(state["attributes"], device)
        restore_buffers(self._model, state["buffers"], device)
        for name, requires_grad in state["requires_grad"].items():
            self._model.get_parameter(name).requires_grad_(requires_grad)

    def load_counters(self, counters: list[tuple[str, str, Any]]) -> None:
        """Checkpoints of record format 2 hold only numbers, and lists and dicts of them."""
        homes = {"task": (module_name(self._loss_globals),)}
        saved = [
            {"place": (*homes.get(home, model_place(home[6:])), name), "value": value, "in_place": True, "moved": False}
            for home, name, value in counters
        ]
        self._attributes.restore(saved, torch.device("cpu"))


def _stateful(candidates: Mapping[Place, Any], saved_elsewhere: list[Any]) -> dict[Place, Any]:
    """The objects that can save themselves. A stream is not among them, since it is read again up to where it was."""
    found, taken = {}, set(map(id, saved_elsewhere))
    for place, value in candidates.items():
        has_methods = all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict"))
        if has_methods and id(value) not in taken and not isinstance(value, IterableDataset):
            found[place] = value
            taken.add(id(value))
    return found
