"""The training loop, from one evaluation to the next."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trainables.data.batches import Reader
from trainables.data.cache.store import Store
from trainables.data.datasets import load_datasets
from trainables.data.sampling import Sampling
from trainables.data.streams import Streams
from trainables.data.windows import TrainingWindows
from trainables.failures import Diverged
from trainables.goal import Goal, Patience
from trainables.hooks import Hook
from trainables.loop import building
from trainables.loop.counters import Counters
from trainables.loop.evaluate import score
from trainables.loop.task_loss import TaskLoss
from trainables.loop.update import Updater
from trainables.optim.frozen import TrainingMode, frozen_checksums
from trainables.optim.precision import LossScale, choose_dtype
from trainables.parallel.process_group import ProcessGroup
from trainables.runtime.randomness import Stream, derive, seed_globals
from trainables.task.loading import Task
from trainables.task.metrics import means
from trainables.task.misspelling import misspelt_functions
from trainables.task.routing import Settings

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class Evaluation:
    epoch: float
    """Whole, unless there are several evaluations in an epoch."""
    lr: float | None
    metrics: dict[str, float]


class Trainer:
    """One trial on one worker. With several workers, all of them make the same calls in the same order."""

    def __init__(
        self,
        task: Task,
        settings: Settings,
        process_group: ProcessGroup,
        goal: Goal | None = None,
        store: Store | None = None,
    ) -> None:
        self.task, self.settings, self.process_group = task, settings, process_group
        self.step = 0
        """How many evaluations there have been."""
        self.notices = notices = [
            f"Nothing calls the task's `{name}`. If the loop should, name it `{meant}`."
            for name, meant in misspelt_functions(task.module)
        ]
        config = settings.training
        goal = goal or Goal("val_loss" if config.validation.enabled else "train_loss")
        self.dtype = choose_dtype(config.mixed_precision, process_group.device)
        with process_group.together():
            self._set_up_data(store)
            self.model = model = building.make_model(task, settings, self.datasets.train, process_group.device)
            mode = TrainingMode(model, notices)
            optimizer = building.make_optimizer(task, settings, model)
            self.outside = building.outside_parameters(task, model, optimizer, process_group)
            self.frozen = frozen_checksums(model)
            self._task_loss = TaskLoss(task, settings, model, self.outside, self.dtype, process_group.device)
            self.lr_schedule, check = building.make_lr_schedule(
                task, settings, optimizer, self.windows.steps_per_epoch, goal, notices
            )
            averages = building.make_averages(task, settings, model, self._task_loss.trained, optimizer)
        self._patience = Patience(goal)
        self.hooks: list[Hook] = [
            mode,
            Counters(task, model),
            self.reader.taken,
            self.lr_schedule,
            check,
            *averages,
            *[self._patience] * bool(config.patience),
        ]
        precision = config.mixed_precision
        loss_scale = LossScale(precision, notices) if precision and self.dtype == torch.float16 else None
        self.updater = Updater(
            self._task_loss, optimizer, config, process_group, loss_scale, self.lr_schedule, self.hooks
        )
        split = process_group.size > 1 or config.gradient_accumulation.accumulation_steps > 1
        if split and any(isinstance(module, _BATCH_NORMS) and module.training for module in model.modules()):
            notices.append(
                "The model has BatchNorm, whose statistics come from one worker's share of one batch. "
                "So results depend on the number of workers and on accumulation_steps."
            )

    def _set_up_data(self, store: Store | None) -> None:
        task, settings, process_group = self.task, self.settings, self.process_group
        self.datasets = load_datasets(task, settings)
        self.notices += self.datasets.notices
        collate = (
            partial(task.module.collate, **settings.arguments_of("collate")) if "collate" in task.signatures else None
        )
        self.reader = Reader(
            collate, process_group.meter, Streams(self.notices), process_group.rank, process_group.size, store
        )
        sampling = Sampling(task, settings, self.datasets, self.notices) if "build_sampler" in task.signatures else None
        self.windows = TrainingWindows(self.datasets, settings.training, settings.seed, self.reader, sampling)

    @property
    def epoch(self) -> float:
        return self.settings.training.epoch_at(self.step)

    @property
    def finished(self) -> bool:
        config = self.settings.training
        return self.step >= config.evaluations or self._patience.waited >= (config.patience or math.inf)

    @property
    def follows_metric(self) -> bool:
        """Whether another metric would have trained it differently."""
        return self.lr_schedule.follows_metric or self.settings.training.patience is not None

    @property
    def warmup_epochs(self) -> float:
        return self.lr_schedule.warmup_steps / self.windows.steps_per_epoch

    def advance(self) -> Evaluation:
        """Trains up to the next evaluation, and makes it."""
        self.begin_training()
        for window in self.windows.of_step(self.step):
            self.updater.update(window)
        self.process_group.agree()
        self.step += 1
        self.end_training()
        metrics = means(self.process_group.gather(self.updater.averages.totals()), "train_")
        self._check_finite(metrics, "train_loss")
        if self.datasets.validation is not None:
            metrics |= self.score(self.datasets.validation, "val_")
            self._check_finite(metrics, "val_loss")
        elif not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise Diverged(f"the weights were no longer finite after epoch {self.epoch:g}")
        metrics |= self.updater.diagnostics()
        for hook in self.hooks:
            hook.after_scoring(metrics)
        return Evaluation(self.epoch, self.updater.rate, metrics)

    def begin_training(self) -> None:
        process_group = self.process_group
        seed_globals(
            derive(Stream.TRAINING, self.settings.seed, self.step, process_group.rank),
            process_group.device.type != "cpu",
        )
        for hook in self.hooks:
            hook.before_training()
        self.updater.begin_stretch()

    def end_training(self) -> None:
        for hook in self.hooks:
            hook.before_scoring()
        self.process_group.share_buffers(self.model)

    def _check_finite(self, metrics: dict[str, float], name: str) -> None:
        if not math.isfinite(metrics.get(name, 0.0)):
            raise Diverged(f"{name} was {metrics[name]} in epoch {self.epoch:g}")

    def score(self, dataset: Any, prefix: str) -> dict[str, float]:
        return score(self.task, self.settings, self._task_loss, dataset, prefix, self.reader, self.process_group)

    def take_notices(self) -> list[str]:
        notices = self.notices.copy()
        self.notices.clear()
        return notices
