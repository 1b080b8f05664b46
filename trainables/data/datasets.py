"""The task's datasets: loaded once, checked, and split."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from trainables.failures import TaskError, show
from trainables.runtime.randomness import Stream, derive, seed_globals
from trainables.task.loading import Task
from trainables.task.routing import Settings

_ROLES = ("training", "validation", "test")
_SPLITS = (("train", "training"), ("validation", "valid", "val", "dev", "eval"), ("test", "testing"))
_UNUSED = (
    "load_data returned a validation set, and with `validation: false` it is neither scored nor trained on. "
    "To train the winner on all the data, leave validation on and set `refit: true`."
)


@dataclass(frozen=True)
class Datasets:
    train: Any
    validation: Any = None
    test: Any = None
    sample_weights: NDArray[np.float64] | None = None
    notices: tuple[str, ...] = ()


class _Part(Subset[Any]):
    """A share of a dataset that still shows the dataset's own attributes, such as its classes."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


class _TablePart(_Part):
    """Of a dataset that also gives a column by its name, as Hugging Face's do."""

    def __getitem__(self, key: Any) -> Any:
        return self.dataset.select(self.indices)[key] if isinstance(key, str) else super().__getitem__(key)  # type: ignore[attr-defined]

    def __getitems__(self, indices: list[int]) -> list[Any]:
        return super().__getitems__(indices)


class _SamplersPart(_TablePart):
    """A sampler's indices are the part's, so an attribute with an entry per example shows only the part's."""

    def __getattr__(self, name: str) -> Any:
        return self._own_rows(super().__getattr__(name))

    def _own_rows(self, value: Any) -> Any:
        size = len(self.dataset)  # type: ignore[arg-type]
        if getattr(value, "shape", ())[:1] == (size,):
            return getattr(value, "iloc", value)[self.indices]
        if type(value) not in (list, tuple):
            return value
        return type(value)([value[at] for at in self.indices] if len(value) == size else map(self._own_rows, value))


class _Joined(ConcatDataset[Any]):
    """The training and the validation set, with the first's attributes. Those with an entry per example are joined."""

    def __getitem__(self, key: Any) -> Any:
        return [*self.datasets[0][key], *self.datasets[1][key]] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("datasets", "set_epoch", "state_dict", "load_state_dict"):
            raise AttributeError(name)
        return self._both(getattr(self.datasets[0], name), getattr(self.datasets[1], name, None))

    def _both(self, first: Any, second: Any) -> Any:
        if type(first) is not type(second) or not isinstance(first, list | tuple | np.ndarray | torch.Tensor):
            return first
        if getattr(first, "ndim", 1) and [len(first), len(first) + len(second)] == self.cumulative_sizes:
            join: Any = torch.cat if isinstance(first, torch.Tensor) else np.concatenate
            return first + second if isinstance(first, list | tuple) else join([first, second])
        is_pair = isinstance(first, tuple) and len(first) == len(second)
        return tuple(map(self._both, first, second)) if is_pair else first


def _joined(loaded: Datasets, place: str) -> Datasets:
    if isinstance(loaded.train, IterableDataset) or isinstance(loaded.validation, IterableDataset):
        raise TaskError(f"{place} returned a stream, which cannot be joined. Set refit.with_validation to false.")
    weights = loaded.sample_weights
    if weights is not None:
        weights = np.append(weights, np.full(len(loaded.validation), weights.mean()))
    return replace(loaded, train=_Joined([loaded.train, loaded.validation]), validation=None, sample_weights=weights)


def wrapped_datasets(dataset: Any) -> list[Any]:
    """The dataset, and those inside it if it is a Subset or a ConcatDataset."""
    inner = (
        [dataset.dataset]
        if isinstance(dataset, Subset)
        else dataset.datasets
        if isinstance(dataset, ConcatDataset)
        else []
    )
    return [dataset, *(part for wrapped in inner for part in wrapped_datasets(wrapped))]


def for_sampler(train: Any) -> Any:
    return _SamplersPart(train.dataset, train.indices) if isinstance(train, _Part) else train


_kept: list[tuple[Any, str, Datasets]] = []  # at most one: the last that load_data returned


def call_load_data(task: Task, arguments: dict[str, Any]) -> Datasets:
    function, key = task.module.load_data, json.dumps(arguments, sort_keys=True, default=repr)
    if not _kept or _kept[0][:2] != (function, key):
        _kept.clear()
        seed_globals(derive(Stream.DATA), accelerators=True)
        _kept.append((function, key, _checked(function(**arguments), task.place("load_data"))))
    return _kept[0][2]


def load_datasets(task: Task, settings: Settings, with_validation: bool = False) -> Datasets:
    loaded, training = call_load_data(task, settings.arguments_of("load_data")), settings.training
    if isinstance(loaded.train, IterableDataset) and not training.steps_per_epoch:
        raise TaskError(f"{task.place('load_data')} returned an IterableDataset. Set training.steps_per_epoch.")
    if with_validation and loaded.validation is not None:
        return _joined(loaded, task.place("load_data"))
    if not training.validation.enabled:
        return replace(loaded, validation=None, notices=(*loaded.notices, *[_UNUSED] * (loaded.validation is not None)))
    if loaded.validation is not None:
        return loaded
    return _split(loaded, training.validation.validation_split, task.place("load_data"))


def _checked(result: Any, place: str) -> Datasets:
    if isinstance(result, Mapping) and all(isinstance(key, str) for key in result):
        return _of_splits(result, place)
    listed = isinstance(result, list) and len(result) > 0 and all(_is_dataset(each, len(result)) for each in result)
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


def _is_dataset(item: Any, items: int) -> bool:
    """Tells a dataset from one example of a list that is itself the dataset."""
    if isinstance(item, Dataset) or hasattr(item, "column_names"):
        return True
    if items > len(_ROLES) or isinstance(item, str | bytes | tuple | Mapping) or hasattr(item, "shape"):
        return False
    if isinstance(item, list):
        return bool(item) and isinstance(item[0], tuple | Mapping)
    return hasattr(item, "__len__") and hasattr(item, "__getitem__")


def _of_splits(splits: Mapping[str, Any], place: str) -> Datasets:
    chosen = [next((key for name in names for key in splits if key.lower() == name), None) for names in _SPLITS]
    if chosen[0] is None:
        raise TaskError(f"{place} returned {show(dict(splits))}. Name the splits train, validation and test.")
    notices = tuple(
        f"{place} returned the split `{key}`, which is not used. The names are train, validation and test."
        for key in splits
        if key not in chosen
    )
    return replace(_checked(tuple(None if key is None else splits[key] for key in chosen), place), notices=notices)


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
    part = _TablePart if hasattr(whole, "column_names") else _Part
    return replace(
        loaded, train=part(whole, train.tolist()), validation=part(whole, validation.tolist()), sample_weights=weights
    )


def as_tensors(dataset: Any) -> tuple[tuple[torch.Tensor, ...], torch.Tensor | None] | None:
    """The tensors behind a dataset and the rows of them that it shows, if its examples are nothing but those rows."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is TensorDataset.__getitem__ and not hasattr(dataset, "__getitems__"):
        return dataset.tensors, None
    if getter is Subset.__getitem__ and type(dataset).__getitems__ is Subset.__getitems__:
        inner = as_tensors(dataset.dataset)
        if inner:
            rows = torch.as_tensor(dataset.indices, dtype=torch.int64) % len(dataset.dataset)
            return inner[0], rows if inner[1] is None else inner[1][rows]
    return None
