"""Which examples make up each update, and this worker's share of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, default_collate

from trainables.config import TrainingConfig
from trainables.data import Datasets, as_tensors
from trainables.devices import to_device
from trainables.failures import TaskError
from trainables.meter import Meter
from trainables.randomness import OwnRandomness, Stream, derive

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
        return Share(len(own), partial(self._deliver, self.collate or default_collate, own))

    def of_indices(self, dataset: Any, batches: Iterable[Indices], processes: int, seed: int) -> Iterator[Share]:
        shares = (self._own(batch) for batch in batches)
        if processes:
            yield from self._from_processes(dataset, [share.tolist() for share in shares], processes, seed)
            return
        tensors = None if self.collate else as_tensors(dataset)
        read = partial(_select_rows, *tensors) if tensors else partial(_read_examples, dataset, self.collate)
        for share in shares:
            yield Share(len(share), partial(self._deliver, read, share))

    def _from_processes(self, dataset: Any, shares: list[list[int]], processes: int, seed: int) -> Iterator[Share]:
        loader = DataLoader(
            dataset,
            batch_sampler=[share for share in shares if share],
            num_workers=processes,
            collate_fn=self.collate,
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
            yield from self.of_indices(dataset, _cut(np.arange(len(dataset)), batch_size), processes, seed)
            return
        stream = ExampleStream(dataset, processes, seed)
        while True:
            with self.meter.doing("data"):
                examples = stream.take(batch_size)
            if not examples:
                return
            yield self.of_examples(examples)


def _select_rows(tensors: tuple[torch.Tensor, ...], rows: torch.Tensor | None, share: Indices) -> list[torch.Tensor]:
    index = torch.from_numpy(share) if rows is None else rows[torch.from_numpy(share)]
    return [tensor.index_select(0, index) for tensor in tensors]


def _read_examples(dataset: Any, collate: Callable[[list[Any]], Any] | None, share: Indices) -> Any:
    indices, at_once = share.tolist(), getattr(dataset, "__getitems__", None)
    return (collate or default_collate)(at_once(indices) if at_once else [dataset[index] for index in indices])


def _cut(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class ExampleStream:
    """One pass over an IterableDataset, the same on every worker whatever else draws random numbers."""

    def __init__(self, dataset: Any, processes: int, seed: int) -> None:
        self._randomness = OwnRandomness(seed)
        with self._randomness.active():
            if processes:
                dataset = itertools.chain.from_iterable(DataLoader(dataset, 64, num_workers=processes, collate_fn=list))
            self._examples = iter(dataset)

    def take(self, count: int) -> list[Any]:
        with self._randomness.active():
            return list(itertools.islice(self._examples, count))


class TrainingWindows:
    """The batches of each update. Passes over the data follow each other, and each ends with a shorter window."""

    def __init__(self, datasets: Datasets, config: TrainingConfig, seed: int, reader: Reader) -> None:
        self._datasets, self._config, self._seed, self._reader = datasets, config, seed, reader
        self._window_size = config.batch_size * config.gradient_accumulation.accumulation_steps
        self.steps_per_epoch = config.steps_per_epoch or math.ceil(len(datasets.train) / self._window_size)
        self._stream: Iterator[list[Any]] | None = None

    def of_epoch(self, epoch: int) -> Iterator[list[Share]]:
        """`epoch` counts from 0."""
        first, batch_size = epoch * self.steps_per_epoch, self._config.batch_size
        if isinstance(self._datasets.train, IterableDataset):
            # A resumed trial reads the stream up to where it was.
            self._stream = self._stream or itertools.islice(self._example_windows(), first, None)
            for _ in range(self.steps_per_epoch):
                with self._reader.meter.doing("data"):
                    examples = next(self._stream)
                yield [self._reader.of_examples(batch) for batch in _cut(examples, batch_size)]
            return
        windows = [
            _cut(window, batch_size) for window in itertools.islice(self._index_windows(first), self.steps_per_epoch)
        ]
        seed = derive(Stream.DATA, self._seed, epoch, self._reader.rank)
        shares = self._reader.of_indices(
            self._datasets.train, itertools.chain(*windows), self._config.num_workers, seed
        )
        for window in windows:
            yield [next(shares) for _ in window]

    def _index_windows(self, first: int) -> Iterator[Indices]:
        size, weights = len(self._datasets.train), self._datasets.sample_weights
        first_pass, skipped = divmod(first, math.ceil(size / self._window_size))
        for number in itertools.count(first_pass):
            generator = np.random.default_rng(derive(Stream.ORDER, self._seed, number))
            if weights is not None:
                order = generator.choice(size, size, p=weights / weights.sum())
            else:
                order = generator.permutation(size) if self._config.shuffle else np.arange(size)
            yield from _cut(order, self._window_size)[skipped if number == first_pass else 0 :]

    def _example_windows(self) -> Iterator[list[Any]]:
        for number in itertools.count():
            stream = ExampleStream(
                self._datasets.train, self._config.num_workers, derive(Stream.ORDER, self._seed, number)
            )
            examples = stream.take(self._window_size)
            if not examples:
                raise TaskError(
                    f"load_data returned an IterableDataset that gave no example on pass {number + 1}. "
                    "Its __iter__ must start from the beginning each time."
                )
            while examples:
                yield examples
                examples = stream.take(self._window_size)
