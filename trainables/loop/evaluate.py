"""Scoring a model on the validation or the test set."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from trainables.data.batches import Reader, Shard
from trainables.failures import TaskError, text_of
from trainables.loop.task_loss import TaskLoss
from trainables.parallel.process_group import ProcessGroup, alone
from trainables.remedies import remedy_if_unknown
from trainables.runtime.randomness import Stream, derive, seed_globals
from trainables.task.loading import Task
from trainables.task.metrics import Averages, Totals, means, read_metrics
from trainables.task.routing import Settings

T = TypeVar("T")
_IN_EVAL_MODE = (
    "compute_loss was scoring, in eval mode. If the model gives losses only in training mode, as torchvision's "
    "detectors do, return None when `not model.training`, and give the metric from `evaluate`."
)


class Loader:
    """What `evaluate` iterates over: all batches of a dataset, on the model's device."""

    def __init__(self, dataset: Any, batch_size: int, shards: Callable[[], Iterator[Shard]]) -> None:
        self.dataset, self.batch_size, self._shares = dataset, batch_size, shards

    def __iter__(self) -> Iterator[Any]:
        return (shard.load() for shard in self._shares())

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)


def score(
    task: Task,
    settings: Settings,
    task_loss: TaskLoss,
    dataset: Any,
    prefix: str,
    reader: Reader,
    process_group: ProcessGroup,
) -> dict[str, float]:
    """Every example counts once. The random numbers are the same at each evaluation, so that scores compare."""
    config = settings.training
    batch_size = config.validation.batch_size or config.batch_size
    processes = config.num_workers if config.validation.num_workers is None else config.validation.num_workers
    seed = derive(Stream.SCORING, settings.seed)

    is_sharded = process_group.is_sharded

    def reseed(rank: int) -> None:
        seed_globals(derive(Stream.SCORING, settings.seed, rank), process_group.device.type != "cpu")

    def this_ranks_part() -> tuple[Totals, dict[str, float], int]:
        reseed(process_group.rank)
        averages, evaluated, examples = Averages(), {}, 0
        for shard in reader.in_order(dataset, batch_size, processes, seed):
            if shard.examples or is_sharded:
                batch, examples = shard.load(), examples + shard.examples
                with remedy_if_unknown(_IN_EVAL_MODE):
                    averages.add(*task_loss.forward(batch, shard.examples)[1:])
        if "evaluate" in task.signatures and (is_sharded or process_group.rank == 0):
            if is_sharded:  # every rank must make the same calls, also when it samples text
                reseed(0)
            whole = replace(reader, rank=0, workers=1)
            loader = Loader(dataset, batch_size, lambda: whole.in_order(dataset, batch_size, processes, seed))
            with alone():
                result = task.module.evaluate(task_loss.model, loader, **settings.arguments_of("evaluate"))
            evaluated = read_metrics(result, task.place("evaluate"))
        return averages.totals(), evaluated, examples

    with task_loss.scoring(), process_group.together():
        own = _with_gradients_if_needed(task_loss, partial(process_group.run_model, this_ranks_part))
    totals, evaluated, examples = zip(*process_group.gather(own), strict=True)
    scores = means(totals, prefix) | {f"{prefix}{key}": value for key, value in evaluated[0].items()}
    with process_group.together():
        if not scores or not sum(examples):
            raise TaskError(
                f"{task.place('load_data')} returned a set to score with no examples, or whose counts are all 0. "
                "If compute_loss gives None in eval mode, define `evaluate`."
            )
    return scores


def _with_gradients_if_needed(task_loss: TaskLoss, work: Callable[[], T]) -> T:
    if not task_loss.needs_gradients:
        try:
            with torch.no_grad():
                return work()
        except RuntimeError as error:
            if not re.search("not (to )?require grad", text_of(error)):
                raise
        task_loss.needs_gradients = True
    return work()
