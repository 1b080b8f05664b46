"""The training loop, from one evaluation to the next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trainables.data.batches import Reader, Shard
from trainables.data.cache.store import Store
from trainables.data.datasets import load_datasets
from trainables.data.sampling import Sampling
from trainables.data.streams import Streams
from trainables.data.windows import TrainingWindows
from trainables.failures import Diverged
from trainables.goal import Goal, Patience
from trainables.hooks import Hook
from trainables.loop import building
from trainables.loop.evaluate import score
from trainables.loop.pitfalls import Pitfalls, check_batch_norms
from trainables.loop.task_loss import TaskLoss
from trainables.loop.update import Updater
from trainables.optim.frozen import TrainingMode, checksum_of, frozen_checksums
from trainables.optim.precision import LossScale, choose_dtype
from trainables.parallel.process_group import ProcessGroup, local_part
from trainables.runtime.randomness import Stream, derive, seed_globals
from trainables.state.task_state import TaskState, global_modules
from trainables.task.loading import Task
from trainables.task.metrics import means
from trainables.task.misspelling import misspelt_functions
from trainables.task.routing import Settings

_RANDOM_VALIDATION = (
    "The validation examples draw random numbers. If that is augmentation, the scores favour the settings with the "
    "least of it. Have load_data return a validation set without it."
)


def _is_finite(model: nn.Module) -> bool:
    return all(local_part(parameter).isfinite().all() for parameter in model.parameters())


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
        spare_cores: int = 0,
        with_validation: bool = False,
    ) -> None:
        """`spare_cores` are for the loaders of `num_workers: auto`. `with_validation` trains on that set too."""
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
            self._set_up_data(store, spare_cores, with_validation)
            self.model = model = building.make_model(task, settings, self.datasets.train, process_group)
            self.frozen = frozen_checksums(model)
            """Of the frozen weights that checkpoints leave out, as build_model gives them."""
            if process_group.is_sharded:
                building.shard_model(task, model, process_group, self.dtype)
            self._frozen_shards = self._checksums_of_shards() if process_group.is_sharded else self.frozen
            mode = TrainingMode(model, notices)
            notices += check_batch_norms(model, config, self.windows.examples, process_group)
            optimizer = building.make_optimizer(task, settings, model)
            self.outside = building.outside_parameters(task, model, optimizer, process_group)
            self._task_loss = TaskLoss(task, settings, model, self.outside, self.dtype, process_group)
            self.lr_schedule, check = building.make_lr_schedule(
                task, settings, optimizer, self.windows.steps_per_epoch, goal, notices, with_validation
            )
            averages = building.make_averages(task, settings, model, self._task_loss.trained, optimizer)
        self._patience = Patience(goal)
        self.hooks: list[Hook] = [
            mode,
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
        self._stretch: Iterator[list[Shard]] | None = None
        self._pitfalls = Pitfalls(model, global_modules(task, model), optimizer, self.windows, process_group)
        made = {"optimizer": optimizer, "scheduler": getattr(self.lr_schedule, "scheduler", None)}
        self.state = TaskState(task, model, self.outside, self.datasets, made)

    def _set_up_data(self, store: Store | None, spare_cores: int, with_validation: bool) -> None:
        task, settings, process_group = self.task, self.settings, self.process_group
        self.datasets = load_datasets(task, settings, with_validation)
        self.notices += self.datasets.notices
        collate = (
            partial(task.module.collate, **settings.arguments_of("collate")) if "collate" in task.signatures else None
        )
        place = process_group.rank, process_group.size
        self.reader = Reader(
            collate, process_group.meter, Streams(self.notices), *place, store, spare_cores, process_group.is_sharded
        )
        sampling = Sampling(task, settings, self.datasets, self.notices) if "build_sampler" in task.signatures else None
        self.windows = TrainingWindows(self.datasets, settings.training, settings.seed, self.reader, sampling)

    def _checksums_of_shards(self) -> dict[str, str]:
        weights = self.model.state_dict() if self.frozen else {}
        return {name: checksum_of(local_part(weights[name])) for name in self.frozen if name in weights}

    def still_frozen(self) -> dict[str, str]:
        """Those of `frozen` that have not changed. All ranks of a sharded model call this."""
        same = {name for name, now in self._checksums_of_shards().items() if now == self._frozen_shards[name]}
        if self.process_group.is_sharded:
            same = set.intersection(*self.process_group.gather(same))
        return {name: checksum for name, checksum in self.frozen.items() if name in same}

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

    def update(self) -> bool:
        """Makes the next update. False if an evaluation comes first."""
        if self._stretch is None:
            self.begin_training()
            self._stretch = self.windows.of_step(self.step)
        if (window := next(self._stretch, None)) is not None:
            self.updater.update(window)
        return window is not None

    def advance(self) -> Evaluation:
        """Trains up to the next evaluation, and makes it."""
        while self.update():
            pass
        self.process_group.agree()
        self.step, self._stretch = self.step + 1, None
        self.end_training()
        self.notices += self._pitfalls.new_notices()
        metrics = means(self.process_group.gather(self.updater.averages.totals()), "train_")
        self._check_finite(metrics, "train_loss")
        if self.datasets.validation is not None:
            metrics |= self.score(self.datasets.validation, "val_")
            self._check_finite(metrics, "val_loss")
            if self.step == 1 and self.reader.draws_random_numbers(self.datasets.validation):
                self.notices.append(_RANDOM_VALIDATION)
        elif not all(self.process_group.gather(_is_finite(self.model))):
            raise Diverged(f"the weights were no longer finite after epoch {self.epoch:g}")
        metrics |= self.updater.diagnostics()
        self._check_updated(metrics.get("overflows", 0))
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

    def _check_updated(self, overflows: float) -> None:
        precision = self.settings.training.mixed_precision
        is_stuck = not self.updater.updates and overflows >= self.windows.steps_per_epoch
        if is_stuck and precision and not precision.dynamic_loss_scaling:
            raise Diverged(
                f"every float16 gradient overflowed at initial_loss_scale ({precision.initial_loss_scale:g})"
            )

    def _check_finite(self, metrics: dict[str, float], name: str) -> None:
        if not math.isfinite(metrics.get(name, 0.0)):
            raise Diverged(f"{name} was {metrics[name]} in epoch {self.epoch:g}")

    def score(self, dataset: Any, prefix: str) -> dict[str, float]:
        return score(self.task, self.settings, self._task_loss, dataset, prefix, self.reader, self.process_group)

    def take_notices(self) -> list[str]:
        notices = self.notices.copy()
        self.notices.clear()
        return notices
