"""Scoring a model on the validation or the test set."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch

from trainables.batches import Reader, Share
from trainables.failures import TaskError, text_of
from trainables.metrics import Averages, Totals, means, read_metrics
from trainables.objective import Objective
from trainables.randomness import Stream, derive, seed_globals
from trainables.remedies import remedy_if_unknown
from trainables.routing import Settings
from trainables.task import Task
from trainables.team import Team, alone

T = TypeVar("T")
_IN_EVAL_MODE = (
    "compute_loss was scoring, in eval mode. If the model gives losses only in training mode, as torchvision's "
    "detectors do, return None when `not model.training`, and give the metric from `evaluate`."
)


class Loader:
    """What `evaluate` iterates over: all batches of a dataset, on the model's device."""

    def __init__(self, dataset: Any, batch_size: int, shares: Callable[[], Iterator[Share]]) -> None:
        self.dataset, self.batch_size, self._shares = dataset, batch_size, shares

    def __iter__(self) -> Iterator[Any]:
        return (share.load() for share in self._shares())

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)


def score(
    task: Task, settings: Settings, objective: Objective, dataset: Any, prefix: str, reader: Reader, team: Team
) -> dict[str, float]:
    """Every example counts once. The random numbers are the same at each evaluation, so that scores compare."""
    config = settings.training
    batch_size = config.validation.batch_size or config.batch_size
    processes = config.num_workers if config.validation.num_workers is None else config.validation.num_workers
    seed = derive(Stream.SCORING, settings.seed)

    def this_ranks_part() -> tuple[Totals, dict[str, float], int]:
        seed_globals(derive(Stream.SCORING, settings.seed, team.rank), team.device.type != "cpu")
        averages, evaluated, examples = Averages(), {}, 0
        for share in reader.in_order(dataset, batch_size, processes, seed):
            if share.examples:
                batch, examples = share.load(), examples + share.examples
                with remedy_if_unknown(_IN_EVAL_MODE):
                    averages.add(*objective.forward(batch, share.examples)[1:])
        if team.rank == 0 and "evaluate" in task.signatures:
            whole = replace(reader, workers=1)
            loader = Loader(dataset, batch_size, lambda: whole.in_order(dataset, batch_size, processes, seed))
            with alone():
                result = task.module.evaluate(objective.model, loader, **settings.arguments_of("evaluate"))
            evaluated = read_metrics(result, task.place("evaluate"))
        return averages.totals(), evaluated, examples

    objective.model.eval()
    with team.together():
        own = _with_gradients_if_needed(objective, this_ranks_part)
    totals, evaluated, examples = zip(*team.gather(own), strict=True)
    scores = means(totals, prefix) | {f"{prefix}{key}": value for key, value in evaluated[0].items()}
    with team.together():
        if not scores or not sum(examples):
            raise TaskError(
                f"{task.place('load_data')} returned a set to score with no examples, or whose counts are all 0. "
                "If compute_loss gives None in eval mode, define `evaluate`."
            )
    return scores


def _with_gradients_if_needed(objective: Objective, work: Callable[[], T]) -> T:
    if not objective.needs_gradients:
        try:
            with torch.no_grad():
                return work()
        except RuntimeError as error:
            if not re.search("not (to )?require grad", text_of(error)):
                raise
        objective.needs_gradients = True
    return work()
