"""Which examples make up each update."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from trainables.config.training import TrainingConfig
from trainables.data.batches import Indices, Reader, Shard, cut
from trainables.data.datasets import Datasets, wrapped_datasets
from trainables.data.sampling import Sampling
from trainables.failures import TaskError
from trainables.runtime.randomness import Stream, derive


class TrainingWindows:
    """The batches of each update. Passes over the data follow each other, and each ends with a shorter window."""

    def __init__(
        self, datasets: Datasets, config: TrainingConfig, seed: int, reader: Reader, sampling: Sampling | None
    ) -> None:
        self._datasets, self._config, self._seed, self._reader = datasets, config, seed, reader
        self._sampling, self._streamed = sampling, isinstance(datasets.train, IterableDataset)
        self._steps = config.gradient_accumulation.accumulation_steps
        self.examples = sampling.examples if sampling else None if self._streamed else len(datasets.train)
        """The number of examples in a pass, where that is known."""
        if self.examples and not config.examples_used(self.examples):
            raise TaskError(
                f"drop_last leaves nothing of {self.examples} examples in batches of {config.batch_size}. "
                "Lower batch_size."
            )
        self.steps_per_epoch = config.steps_per_epoch or math.ceil(
            (sampling.batches if sampling else config.batches_in(len(datasets.train))) / self._steps
        )
        if config.evaluations_per_epoch > self.steps_per_epoch:
            raise TaskError(
                f"evaluations_per_epoch ({config.evaluations_per_epoch}) is more than the updates of an epoch "
                f"({self.steps_per_epoch}). Lower it."
            )
        self.evaluations_per_epoch = config.evaluations_per_epoch
        self._windows: Iterator[list[Any]] | None = None
        self._epoch: int | None = None

    @property
    def updates_per_stretch(self) -> float:
        return self.steps_per_epoch / self.evaluations_per_epoch

    @property
    def length_has_changed(self) -> bool:
        """Whether the training set's length, from which that of an epoch was taken, is now another."""
        is_by_length = not (self._streamed or self._sampling or self._config.steps_per_epoch)
        return is_by_length and len(self._datasets.train) != self.examples

    def seek(self, step: int) -> None:
        """Reads up to a checkpoint's step. It comes before the task's state is restored, which reading may change."""
        if step:
            self._set_epoch((step - 1) // self.evaluations_per_epoch)
            self._windows = self._from(self.updates_before(step))

    def _set_epoch(self, epoch: int) -> None:
        """A stream's set_epoch goes by passes instead. A held-out split only forwards its dataset's."""
        if epoch == self._epoch or self._streamed:
            return
        parts = (getattr(part, "set_epoch", None) for part in wrapped_datasets(self._datasets.train))
        for set_epoch in dict.fromkeys(filter(callable, parts)):
            set_epoch(epoch)
            self._epoch = epoch

    def updates_before(self, step: int) -> int:
        return step * self.steps_per_epoch // self.evaluations_per_epoch

    def of_step(self, step: int) -> Iterator[list[Shard]]:
        """The windows that follow `step` evaluations. The steps come in order."""
        first, reader = self.updates_before(step), self._reader
        self._set_epoch(step // self.evaluations_per_epoch)
        self._windows = self._windows or self._from(first)
        stretch = itertools.islice(self._windows, self.updates_before(step + 1) - first)
        if self._streamed:
            while True:
                with reader.meter.doing("data"):
                    window = next(stretch, None)
                if window is None:
                    return
                yield [reader.of_examples(batch) for batch in window]
        windows, seed = list(stretch), derive(Stream.DATA, self._seed, step)
        shards = reader.of_indices(
            self._datasets.train, itertools.chain(*windows), self._config.num_workers, seed, step, self._epoch
        )
        for window in windows:
            yield [next(shards) for _ in window]
        next(shards, None)

    def _from(self, update: int) -> Iterator[list[Any]]:
        """A resumed trial reads a stream or a sampler up to where it was."""
        first_pass, one_pass = 0, self._sampling.windows if self._sampling else self._streamed_pass
        if not (self._sampling or self._streamed):
            per_pass = math.ceil(self._config.batches_in(len(self._datasets.train)) / self._steps)
            (first_pass, update), one_pass = divmod(update, per_pass), self._plain_pass

        def passes() -> Iterator[list[Any]]:
            for number in itertools.count(first_pass):
                windows = one_pass(number)
                if (window := next(windows, None)) is None:
                    source = (
                        "build_sampler returned a sampler"
                        if self._sampling
                        else "load_data returned an IterableDataset"
                    )
                    raise TaskError(
                        f"{source} that gave no {'whole batch' if self._config.drop_last else 'example'} on pass "
                        f"{number + 1}. Its __iter__ must start from the beginning each time."
                    )
                yield window
                yield from windows

        deque(itertools.islice(windows := passes(), update), maxlen=0)
        return windows

    def _plain_pass(self, number: int) -> Iterator[list[Indices]]:
        config, size, weights = self._config, len(self._datasets.train), self._datasets.sample_weights
        generator = np.random.default_rng(derive(Stream.ORDER, self._seed, number))
        if weights is not None:
            order = generator.choice(size, size, p=weights / weights.sum())
        else:
            order = generator.permutation(size) if config.shuffle else np.arange(size)
        return iter(cut(cut(order[: config.examples_used(size)], config.batch_size), self._steps))

    def _streamed_pass(self, number: int) -> Iterator[list[Any]]:
        config, stream, streams = self._config, self._datasets.train, self._reader.streams
        if config.shuffle and callable(getattr(stream, "set_epoch", None)):
            stream.set_epoch(number)
        items = streams.open(stream, config.num_workers or 0, derive(Stream.ORDER, self._seed, number))
        while examples := items.take(config.batch_size * self._steps):
            if used := examples[: config.examples_used(len(examples))]:
                yield cut(used, config.batch_size)
