"""Reading one worker's share of each batch."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, default_collate

from trainables.data import as_tensors
from trainables.devices import to_device, with_fields
from trainables.meter import Meter
from trainables.streams import Streams

Indices = NDArray[np.int64]


class Share(NamedTuple):
    """A worker's part of one batch, which may be empty. Nothing is read until `load` is called."""

    examples: int
    load: Callable[[], Any]


@dataclass(frozen=True)
class Reader:
    """Turns batches of indices, or of examples, into one worker's shares."""

    collate: Callable[[list[Any]], Any] | None
    meter: Meter
    streams: Streams
    rank: int = 0
    workers: int = 1

    def _own(self, batch: Any) -> Any:
        return batch if self.workers == 1 else batch[self.rank :: self.workers]

    def _deliver(self, read: Callable[..., Any], *arguments: Any) -> Any:
        since = self.meter.mark()
        batch = read(*arguments)
        if self.meter.device.type != "cpu":
            batch = to_device(batch, self.meter.device)
        self.meter.add("data", since)
        return batch

    def of_examples(self, examples: list[Any]) -> Share:
        own = self._own(examples)
        return Share(len(own), partial(self._deliver, self.collate or collate_examples, own))

    def of_indices(self, dataset: Any, batches: Iterable[Indices], processes: int, seed: int) -> Iterator[Share]:
        shares = (self._own(batch) for batch in batches)
        tensors = None if self.collate else as_tensors(dataset)
        if processes and not tensors:  # taking rows is quicker than receiving them, and a fork cannot use CUDA
            yield from self._from_processes(dataset, [share.tolist() for share in shares], processes, seed)
            return
        read = partial(_select_rows, *tensors) if tensors else partial(_read_examples, dataset, self.collate)
        for share in shares:
            yield Share(len(share), partial(self._deliver, read, share))

    def _from_processes(self, dataset: Any, shares: list[list[int]], processes: int, seed: int) -> Iterator[Share]:
        loader = DataLoader(
            dataset,
            batch_sampler=[share for share in shares if share],
            num_workers=processes,
            collate_fn=self.collate or collate_examples,
            pin_memory=self.meter.device.type == "cuda",
            generator=torch.Generator().manual_seed(seed),
        )
        with self.meter.doing("data"):
            loaded = enumerate(loader)

        def read(position: int) -> Any:
            return next(batch for index, batch in loaded if index == position)  # passes over those never asked for

        positions = itertools.count()
        for share in shares:
            yield Share(len(share), partial(self._deliver, read, next(positions) if share else None))

    def in_order(self, dataset: Any, batch_size: int, processes: int, seed: int) -> Iterator[Share]:
        """Every example of a dataset exactly once, over all workers together."""
        if not isinstance(dataset, IterableDataset):
            yield from self.of_indices(dataset, cut(np.arange(len(dataset)), batch_size), processes, seed)
            return
        stream = self.streams.open(dataset, processes, seed)
        while True:
            with self.meter.doing("data"):
                examples = stream.take(batch_size)
            if not examples:
                return
            yield self.of_examples(examples)


def _select_rows(tensors: tuple[torch.Tensor, ...], rows: torch.Tensor | None, share: Indices) -> list[torch.Tensor]:
    index = torch.from_numpy(share) if rows is None else rows[torch.from_numpy(share)]
    return [tensor.index_select(0, index if tensor.is_cpu else to_device(index, tensor.device)) for tensor in tensors]


def _read_examples(dataset: Any, collate: Callable[[list[Any]], Any] | None, share: Indices) -> Any:
    indices, at_once = share.tolist(), getattr(dataset, "__getitems__", None)
    return (collate or collate_examples)(at_once(indices) if at_once else [dataset[index] for index in indices])


def collate_examples(examples: list[Any]) -> Any:
    """torch's default, and dataclasses."""
    if dataclasses.is_dataclass(first := examples[0]):
        columns = {
            each.name: [getattr(example, each.name) for example in examples] for each in dataclasses.fields(first)
        }
        return with_fields(first, lambda name: None if columns[name][0] is None else collate_examples(columns[name]))
    return default_collate(examples)


def cut(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
