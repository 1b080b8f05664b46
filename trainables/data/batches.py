"""Reading one worker's shard of each batch."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, default_collate

from trainables.data.cache.sharing import Sharing, Taken
from trainables.data.cache.store import Store
from trainables.data.datasets import as_tensors
from trainables.data.loaders import Maker
from trainables.data.source import BatchSource
from trainables.data.streams import Streams
from trainables.parallel.meter import Meter
from trainables.runtime.devices import to_device, with_fields

Indices = NDArray[np.int64]


class Shard(NamedTuple):
    """A worker's part of one batch, which may be empty. Nothing is read until `load` is called."""

    examples: int
    load: Callable[[], Any]


@dataclass(frozen=True)
class Reader:
    """Turns batches of indices, or of examples, into one worker's shards."""

    collate: Callable[[list[Any]], Any] | None
    meter: Meter
    streams: Streams
    rank: int = 0
    workers: int = 1
    store: Store | None = None
    spare_cores: int = 0
    """For the loader processes of `num_workers: auto`."""
    pads: bool = False
    """Whether an empty shard still loads an example, which does not count."""
    taken: Taken = field(default_factory=Taken)
    _sources: dict[tuple[int, int], BatchSource] = field(default_factory=dict)

    def _own(self, batch: Any) -> Any:
        if self.pads and len(batch) <= self.rank:
            return batch[:1]
        return batch if self.workers == 1 else batch[self.rank :: self.workers]

    def _shard(self, batch: Any, *read: Any) -> Shard:
        return Shard(len(range(self.rank, len(batch), self.workers)), partial(self._deliver, *read))

    def _deliver(self, read: Callable[..., Any], *arguments: Any) -> Any:
        since = self.meter.mark()
        batch = read(*arguments)
        if self.meter.device.type != "cpu":
            batch = to_device(batch, self.meter.device)
        self.meter.add("data", since)
        return batch

    def of_examples(self, examples: list[Any]) -> Shard:
        return self._shard(examples, self.collate or collate_examples, self._own(examples))

    def of_indices(
        self,
        dataset: Any,
        batches: Iterable[Indices],
        processes: int | None,
        seed: int,
        step: int = 0,
        epoch: int | None = None,
    ) -> Iterator[Shard]:
        """The shards of one stretch, which must be read to its end. `seed` seeds the examples' random numbers.
        `epoch` is what the dataset's set_epoch was last given, if it has one. `processes` is None for `auto`."""
        # Taking rows is quicker than receiving them from another process, which could not use CUDA either.
        if tensors := None if self.collate else as_tensors(dataset):
            for batch in batches:
                yield self._shard(batch, _select_rows, *tensors, self._own(batch))
            return
        source, batches = self._source(dataset), list(batches)
        if processes is None:
            processes = min(self.spare_cores, source.most_processes(batches[0])) if self.spare_cores and batches else 0
        loads = source.stretch(batches, self._own, processes, seed, step, epoch)
        for position in itertools.count():
            since, load = self.meter.mark(), next(loads, None)
            self.meter.add("data", since)
            if load is None:
                return
            yield self._shard(batches[position], load)

    def _source(self, dataset: Any) -> BatchSource:
        if (key := (id(dataset), self.workers)) not in self._sources:
            role = list(dict.fromkeys(each for each, _ in [*self._sources, key])).index(id(dataset))
            maker = Maker(dataset, self.collate or collate_examples, is_default=self.collate is None)
            sharing = Sharing(self.store, role, f"{self.rank}of{self.workers}", self.taken) if self.store else None
            self._sources[key] = BatchSource(maker, sharing, pin_memory=self.meter.device.type == "cuda")
        return self._sources[key]

    def draws_random_numbers(self, dataset: Any) -> bool:
        return any(source.is_random for (key, _), source in self._sources.items() if key == id(dataset))

    def in_order(self, dataset: Any, batch_size: int, processes: int | None, seed: int) -> Iterator[Shard]:
        """Every example of a dataset exactly once, over all workers together."""
        if not isinstance(dataset, IterableDataset):
            yield from self.of_indices(dataset, cut(np.arange(len(dataset)), batch_size), processes, seed)
            return
        stream = self.streams.open(dataset, processes or 0, seed)
        while True:
            with self.meter.doing("data"):
                examples = stream.take(batch_size)
            if not examples:
                return
            yield self.of_examples(examples)


def _select_rows(tensors: tuple[torch.Tensor, ...], rows: torch.Tensor | None, shard: Indices) -> list[torch.Tensor]:
    index = torch.from_numpy(shard) if rows is None else rows[torch.from_numpy(shard)]
    return [tensor.index_select(0, index if tensor.is_cpu else to_device(index, tensor.device)) for tensor in tensors]


def collate_examples(examples: list[Any]) -> Any:
    """torch's default, and dataclasses."""
    if dataclasses.is_dataclass(first := examples[0]):
        columns = {
            field.name: [getattr(example, field.name) for example in examples] for field in dataclasses.fields(first)
        }
        return with_fields(first, lambda name: None if columns[name][0] is None else collate_examples(columns[name]))
    return default_collate(examples)


def cut(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
