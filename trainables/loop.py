"""The training loop, from one evaluation to the next."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trainables import building
from trainables.batches import Reader
from trainables.counters import Counters
from trainables.data import load_datasets
from trainables.examples.store import Store
from trainables.failures import Diverged
from trainables.frozen import TrainingMode, frozen_checksums
from trainables.goal import Goal, Patience
from trainables.hooks import Hook
from trainables.metrics import means
from trainables.misspelling import misspelt_functions
from trainables.objective import Objective
from trainables.precision import LossScale, choose_dtype
from trainables.randomness import Stream, derive, seed_globals
from trainables.routing import Settings
from trainables.sampling import Sampling
from trainables.scoring import score
from trainables.streams import Streams
from trainables.task import Task
from trainables.team import Team
from trainables.update import Updater
from trainables.windows import TrainingWindows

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
        self, task: Task, settings: Settings, team: Team, goal: Goal | None = None, store: Store | None = None
    ) -> None:
        self.task, self.settings, self.team = task, settings, team
        self.step = 0
        """How many evaluations there have been."""
        self.notices = notices = [
            f"Nothing calls the task's `{name}`. If the loop should, name it `{meant}`."
            for name, meant in misspelt_functions(task.module)
        ]
        config = settings.training
        goal = goal or Goal("val_loss" if config.validation.enabled else "train_loss")
        self.dtype = choose_dtype(config.mixed_precision, team.device)
        with team.together():
            self._set_up_data(store)
            self.model = model = building.make_model(task, settings, self.datasets.train, team.device)
            mode = TrainingMode(model, notices)
            optimizer = building.make_optimizer(task, settings, model)
            self.outside = building.outside_parameters(task, model, optimizer, team)
            self.frozen = frozen_checksums(model)
            self._objective = Objective(task, settings, model, self.outside, self.dtype, team.device)
            self.rates, check = building.make_rates(
                task, settings, optimizer, self.windows.steps_per_epoch, goal, notices
            )
            averages = building.make_averages(task, settings, model, self._objective.trained, optimizer)
        self._patience = Patience(goal)
        self.hooks: list[Hook] = [
            mode,
            Counters(task, model),
            self.reader.taken,
            self.rates,
            check,
            *averages,
            *[self._patience] * bool(config.patience),
        ]
        precision = config.mixed_precision
        loss_scale = LossScale(precision, notices) if precision and self.dtype == torch.float16 else None
        self.updater = Updater(self._objective, optimizer, config, team, loss_scale, self.rates, self.hooks)
        split = team.size > 1 or config.gradient_accumulation.accumulation_steps > 1
        if split and any(isinstance(module, _BATCH_NORMS) and module.training for module in model.modules()):
            notices.append(
                "The model has BatchNorm, whose statistics come from one worker's share of one batch. "
                "So results depend on the number of workers and on accumulation_steps."
            )

    def _set_up_data(self, store: Store | None) -> None:
        task, settings, team = self.task, self.settings, self.team
        self.datasets = load_datasets(task, settings)
        self.notices += self.datasets.notices
        collate = (
            partial(task.module.collate, **settings.arguments_of("collate")) if "collate" in task.signatures else None
        )
        self.reader = Reader(collate, team.meter, Streams(self.notices), team.rank, team.size, store)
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
        return self.rates.follows_metric or self.settings.training.patience is not None

    @property
    def warmup_epochs(self) -> float:
        return self.rates.warmup_steps / self.windows.steps_per_epoch

    def advance(self) -> Evaluation:
        """Trains up to the next evaluation, and makes it."""
        self.begin_training()
        for window in self.windows.of_step(self.step):
            self.updater.update(window)
        self.team.agree()
        self.step += 1
        self.end_training()
        metrics = means(self.team.gather(self.updater.averages.totals()), "train_")
        self._check_finite(metrics, "train_loss")
        if self.datasets.validation is not None:
            metrics |= self.score(self.datasets.validation, "val_")
            self._check_finite(metrics, "val_loss")
        elif not all(each.isfinite().all() for each in self.model.parameters()):
            raise Diverged(f"the weights were no longer finite after epoch {self.epoch:g}")
        metrics |= self.updater.diagnostics()
        for hook in self.hooks:
            hook.after_scoring(metrics)
        return Evaluation(self.epoch, self.updater.rate, metrics)

    def begin_training(self) -> None:
        team = self.team
        seed_globals(derive(Stream.TRAINING, self.settings.seed, self.step, team.rank), team.device.type != "cpu")
        for hook in self.hooks:
            hook.before_training()
        self.updater.begin_stretch()

    def end_training(self) -> None:
        for hook in self.hooks:
            hook.before_scoring()
        self.team.share_buffers(self.model)

    def _check_finite(self, metrics: dict[str, float], name: str) -> None:
        if not math.isfinite(metrics.get(name, 0.0)):
            raise Diverged(f"{name} was {metrics[name]} in epoch {self.epoch:g}")

    def score(self, dataset: Any, prefix: str) -> dict[str, float]:
        return score(self.task, self.settings, self._objective, dataset, prefix, self.reader, self.team)

    def take_notices(self) -> list[str]:
        notices = self.notices.copy()
        self.notices.clear()
        return notices
