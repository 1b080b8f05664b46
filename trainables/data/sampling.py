"""The order of examples that a task's build_sampler gives."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler, IterableDataset

from trainables.data.batches import Indices, cut
from trainables.data.datasets import Datasets, for_sampler
from trainables.data.streams import Pass
from trainables.failures import TaskError, show
from trainables.parallel.process_group import alone
from trainables.runtime.randomness import OwnRandomness, Stream, derive
from trainables.task.loading import Task
from trainables.task.routing import Settings

_COMPARED = 1000


class Sampling:
    """A sampler's state is never saved. It is built from the seed, and a resumed trial draws from it again."""

    def __init__(self, task: Task, settings: Settings, datasets: Datasets, notices: list[str]) -> None:
        self._task, self._settings, self._train = task, settings, datasets.train
        self._place, config = task.place("build_sampler"), settings.training
        if isinstance(self._train, IterableDataset):
            raise TaskError(f"{self._place} cannot order an IterableDataset. Order the stream in its __iter__.")
        first, again = (self._pass(self._build(), 0).take(_COMPARED) for _ in range(2))
        self._whole_batches = bool(first) and np.ndim(first[0]) > 0
        if self._flat(first).tolist() != self._flat(again).tolist():
            raise TaskError(
                f"{self._place} returned a sampler whose order differs each time it is built, so a trial could not be "
                "resumed or shared between workers. Make its generator inside the function, from the argument `seed`."
            )
        self._sampler, named = self._build(), task.signatures["build_sampler"].arguments
        if not (config.steps_per_epoch or isinstance(self._sampler, Sized)):
            raise TaskError(f"{self._place} returned a sampler with no length. Set training.steps_per_epoch.")
        if self._whole_batches and config.drop_last and "drop_last" not in named:
            raise TaskError(
                f"{self._place} returned a batch sampler, which decides on short batches. "
                "Add `drop_last` to its arguments."
            )
        if self._whole_batches and "batch_size" not in settings.arguments.get("build_sampler", {}) | named:
            notices.append(
                f"{self._place} returned a batch sampler and does not name `batch_size`, so that setting only sizes "
                "the validation batches."
            )
        if datasets.sample_weights is not None:
            notices.append(f"{self._place} decides the order, so the loop does not draw by sample_weights.")

    def _build(self) -> Any:
        arguments = self._settings.arguments_of("build_sampler")
        with OwnRandomness(derive(Stream.SAMPLER, self._settings.seed)).active(), alone():
            sampler = self._task.module.build_sampler(for_sampler(self._train), **arguments)
        if not isinstance(sampler, Iterable) or isinstance(sampler, Iterator | str):
            raise TaskError(
                f"{self._place} returned {show(sampler)}. Return a sampler or a batch sampler: something that gives "
                "indices, or lists of them, each time it is iterated over."
            )
        if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
            raise TaskError(
                f"{self._place} returned a DistributedSampler. The loop shares out each batch itself: "
                "sample the whole set."
            )
        return sampler

    def _pass(self, sampler: Any, number: int) -> Pass:
        seed = derive(Stream.ORDER, self._settings.seed, number)
        for each in (sampler, getattr(sampler, "sampler", None)):
            if callable(set_epoch := getattr(each, "set_epoch", None)):
                with OwnRandomness(seed).active():
                    set_epoch(number)
        return Pass(sampler, seed)

    def _flat(self, items: list[Any]) -> Indices:
        size = len(self._train)
        try:
            indices = np.fromiter(
                map(operator.index, itertools.chain(*items) if self._whole_batches else items), np.int64
            )
        except TypeError:
            raise TaskError(
                f"{self._place} returned a sampler that gave {show(items[0])}. Give indices, or lists of them."
            ) from None
        for index in indices[(indices < 0) | (indices >= size)][:1]:
            raise TaskError(
                f"{self._place} returned a sampler that gave the index {index}, and train_set has {size} examples. "
                "Build it from its argument, from which the validation examples are already taken."
            )
        return indices

    @property
    def examples(self) -> int | None:
        """The number of examples in a pass, where the loop cuts them into batches."""
        return len(self._sampler) if isinstance(self._sampler, Sized) and not self._whole_batches else None

    @property
    def batches(self) -> int:
        config = self._settings.training
        return len(self._sampler) if self._whole_batches else config.batches_in(len(self._sampler))

    def windows(self, number: int) -> Iterator[list[Indices]]:
        """The windows of one pass over the sampler."""
        config, items = self._settings.training, self._pass(self._sampler, number)
        steps = config.gradient_accumulation.accumulation_steps
        while taken := items.take(steps if self._whole_batches else steps * config.batch_size):
            if self._whole_batches:
                window = [self._flat([batch]) for batch in taken if len(batch)]
            else:
                window = cut(self._flat(taken)[: config.examples_used(len(taken))], config.batch_size)
            if window:
                yield window
