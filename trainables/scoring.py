"""Scoring a model on the validation or the test set."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from trainables.batches import Reader, Share
from trainables.failures import TaskError
from trainables.metrics import Averages, means, read_metrics
from trainables.objective import Objective
from trainables.randomness import Stream, derive, seed_globals
from trainables.routing import Settings
from trainables.task import Task
from trainables.team import Team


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
    """Every example counts once. The random numbers are the same at each epoch, so that scores compare."""
    config = settings.training
    batch_size = config.validation.batch_size or config.batch_size
    processes = config.num_workers if config.validation.num_workers is None else config.validation.num_workers
    seed = derive(Stream.SCORING, settings.seed)
    seed_globals(derive(Stream.SCORING, settings.seed, team.rank), team.device.type != "cpu")
    averages, evaluated = Averages(), {}
    objective.model.eval()
    with team.together(), torch.no_grad():
        for share in reader.in_order(dataset, batch_size, processes, seed):
            if share.examples:
                _, metrics, weight = objective.forward(share.load(), share.examples)
                averages.add(metrics, weight)
        if team.rank == 0 and "evaluate" in task.signatures:
            alone = replace(reader, workers=1)
            loader = Loader(dataset, batch_size, lambda: alone.in_order(dataset, batch_size, processes, seed))
            result = task.module.evaluate(objective.model, loader, **settings.arguments_of("evaluate"))
            evaluated = read_metrics(result, task.place("evaluate"))
    parts = team.gather((averages.totals(), evaluated))
    scores = means((totals for totals, _ in parts), prefix)
    with team.together():
        if not scores:
            raise TaskError(
                f"{task.place('load_data')} returned a set to score with no examples, or whose counts are all 0."
            )
    return scores | {f"{prefix}{key}": value for key, value in parts[0][1].items()}
