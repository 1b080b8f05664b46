"""The task's datasets: loaded once, checked, and split."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from trainables.failures import TaskError, show
from trainables.randomness import Stream, derive, seed_globals
from trainables.routing import Settings
from trainables.task import Task

_ROLES = ("training", "validation", "test")


@dataclass(frozen=True)
class Datasets:
    train: Any
    validation: Any = None
    test: Any = None
    sample_weights: NDArray[np.float64] | None = None


class _Part(Subset[Any]):
    """A share of a dataset that still shows the dataset's own attributes, such as its classes."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


_kept: list[tuple[Any, str, Datasets]] = []  # at most one: the last that load_data returned


def call_load_data(task: Task, arguments: dict[str, Any]) -> Datasets:
    function, key = task.module.load_data, json.dumps(arguments, sort_keys=True, default=repr)
    if not _kept or _kept[0][:2] != (function, key):
        _kept.clear()
        seed_globals(derive(Stream.DATA), accelerators=True)
        _kept.append((function, key, _checked(function(**arguments), task.place("load_data"))))
    return _kept[0][2]


def load_datasets(task: Task, settings: Settings) -> Datasets:
    loaded, training = call_load_data(task, settings.arguments_of("load_data")), settings.training
    if isinstance(loaded.train, IterableDataset) and not training.steps_per_epoch:
        raise TaskError(f"{task.place('load_data')} returned an IterableDataset. Set training.steps_per_epoch.")
    if not training.validation.enabled:
        return Datasets(loaded.train, None, loaded.test, loaded.sample_weights)
    if loaded.validation is not None:
        return loaded
    return _split(loaded, training.validation.validation_split, task.place("load_data"))


def _checked(result: Any, place: str) -> Datasets:
    listed = isinstance(result, list) and len(result) > 0 and all(isinstance(each, Dataset) for each in result)
    parts = tuple(result) if isinstance(result, tuple) or listed else (result,)
    if not 1 <= len(parts) <= len(_ROLES) or parts[0] is None:
        raise TaskError(f"{place} returned {show(result)}. Return a dataset, or a tuple (train, validation[, test]).")
    if len(parts) == 2 and _looks_like_inputs_and_targets(*parts):
        raise TaskError(
            f"{place} returned {show(parts[0])} and {show(parts[1])}. Wrap inputs and targets in a TensorDataset."
        )
    for role, part in zip(_ROLES, parts, strict=False):
        if part is None or isinstance(part, IterableDataset):
            continue
        if isinstance(part, DataLoader):
            raise TaskError(
                f"{place} returned a DataLoader as the {role} set. Return its dataset: the loop makes the batches."
            )
        if isinstance(part, str | dict) or not (hasattr(part, "__len__") and hasattr(part, "__getitem__")):
            raise TaskError(f"{place} returned {show(part)} as the {role} set. Return a Dataset or an IterableDataset.")
        if len(part) == 0:
            raise TaskError(
                f"{place} returned an empty {role} set ({type(part).__name__} of length 0). Check its path and filters."
            )
    padded = (*parts, None, None)
    return Datasets(padded[0], padded[1], padded[2], _sample_weights(parts[0], place))


def _looks_like_inputs_and_targets(first: Any, second: Any) -> bool:
    arrays = isinstance(first, torch.Tensor | np.ndarray) and isinstance(second, torch.Tensor | np.ndarray)
    return arrays and first.shape[1:] != second.shape[1:]


def _sample_weights(train: Any, place: str) -> NDArray[np.float64] | None:
    given = getattr(train, "sample_weights", None)
    if given is None:
        return None
    if isinstance(train, IterableDataset):
        raise TaskError(f"{place} returned an IterableDataset with sample_weights. Weight the stream in its __iter__.")
    weights = torch.as_tensor(given, dtype=torch.float64).cpu().numpy()
    if weights.shape != (len(train),) or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise TaskError(
            f"{place} returned a training set of {len(train)} examples whose sample_weights is {show(weights)}. "
            "Give one finite weight per example, none negative and not all 0."
        )
    return weights


def _split(loaded: Datasets, share: float, place: str) -> Datasets:
    whole = loaded.train
    if isinstance(whole, IterableDataset) or len(whole) < 2:
        raise TaskError(
            f"{place} returned a training set that cannot be split ({type(whole).__name__}). "
            "Return a validation set too, or set training.validation to false."
        )
    held_out = min(max(round(len(whole) * share), 1), len(whole) - 1)
    order = np.random.default_rng(derive(Stream.DATA)).permutation(len(whole))
    validation, train = np.sort(order[:held_out]), np.sort(order[held_out:])
    weights = None if loaded.sample_weights is None else loaded.sample_weights[train]
    return Datasets(_Part(whole, train.tolist()), _Part(whole, validation.tolist()), loaded.test, weights)


def as_tensors(dataset: Any) -> tuple[tuple[torch.Tensor, ...], torch.Tensor | None] | None:
    """The tensors behind a dataset and the rows of them that it shows, if its examples are nothing but those rows."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is TensorDataset.__getitem__ and not hasattr(dataset, "__getitems__"):
        return (dataset.tensors, None) if all(tensor.is_cpu for tensor in dataset.tensors) else None
    if getter is Subset.__getitem__ and type(dataset).__getitems__ is Subset.__getitems__:
        inner = as_tensors(dataset.dataset)
        if inner:
            rows = torch.as_tensor(dataset.indices, dtype=torch.int64) % len(dataset.dataset)
            return inner[0], rows if inner[1] is None else inner[1][rows]
    return None
