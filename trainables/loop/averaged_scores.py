"""Giving the metric for averaged weights too, at the evaluations where trials are compared."""

import math
from collections.abc import Collection

import torch

from trainables.goal import averaged_name
from trainables.loop.trainer import Evaluation, Trainer
from trainables.optim.weight_average import RungAverage, has_modes


class AveragedScores:
    """Advances a trainer. The raw weights train and score exactly as they would without it."""

    def __init__(self, trainer: Trainer, metric: str, steps: Collection[int], most_bytes: float = math.inf) -> None:
        """It must be made before a checkpoint is restored. `most_bytes` bounds the copy of the weights."""
        self._trainer, self._metric, self._steps, self._average = trainer, metric, steps, None
        trained = [*trainer.model.parameters(), *trainer.outside]
        if steps and metric.startswith("val_") and _can_average(trainer, trained, most_bytes):
            self._average = RungAverage(trainer.model, trained, lambda: trainer.updater.updates)
            trainer.hooks.append(self._average)

    def advance(self) -> Evaluation:
        trainer, average = self._trainer, self._average
        if average and trainer.step >= max(self._steps):
            average.end()
        if not (average and trainer.step + 1 in self._steps):
            return trainer.advance()
        while trainer.update():
            pass
        before = trainer.state.digests()
        evaluation = trainer.advance()
        # If scoring changes the task's state, scoring twice would change its training.
        if all(trainer.process_group.gather(trainer.state.digests() == before)):
            with average.in_the_model():
                trainer.process_group.share_buffers(trainer.model)
                value = trainer.score(trainer.datasets.validation, "val_").get(self._metric, math.nan)
            evaluation.metrics.update({averaged_name(self._metric): value} if math.isfinite(value) else {})
        return evaluation


def _can_average(trainer: Trainer, parameters: list[torch.Tensor], most_bytes: float) -> bool:
    """Not where the scored weights are an average already, are sharded, or are too coarse for small steps."""
    trained = [weight for weight in parameters if weight.requires_grad and not torch.nn.parameter.is_lazy(weight)]
    is_average = trainer.settings.training.ema_decay or has_modes(trainer.updater.optimizer)
    return (
        not (is_average or trainer.process_group.is_sharded)
        and all(weight.element_size() >= 4 for weight in trained)
        and sum(weight.numel() * weight.element_size() for weight in trained) <= most_bytes
    )
