"""The training loop, an epoch at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trainables.batches import Reader, TrainingWindows
from trainables.data import load_datasets
from trainables.failures import Diverged, TaskError, show
from trainables.metrics import means
from trainables.objective import Objective
from trainables.optimizers import build_optimizer
from trainables.precision import LossScale, choose_dtype
from trainables.randomness import Stream, derive, seed_globals
from trainables.routing import Settings
from trainables.scoring import score
from trainables.task import Task
from trainables.team import Team
from trainables.update import Updater

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    lr: float | None
    metrics: dict[str, float]


class Trainer:
    """One trial on one worker. With several workers, all of them make the same calls in the same order."""

    def __init__(self, task: Task, settings: Settings, team: Team) -> None:
        self.task, self.settings, self.team = task, settings, team
        self.epoch = 0
        self.notices: list[str] = []
        config = settings.training
        self.dtype = choose_dtype(config.mixed_precision, team.device)
        with team.together():
            self.datasets = load_datasets(task, settings)
            collate = (
                partial(task.module.collate, **settings.arguments_of("collate"))
                if "collate" in task.signatures
                else None
            )
            self._reader = Reader(collate, team.meter, team.rank, team.size)
            self.windows = TrainingWindows(self.datasets, config, settings.seed, self._reader)
            if problem := config.warmup_problem(self.windows.steps_per_epoch):
                raise TaskError(f"{problem}. Shorten the warm-up or train for longer.")
            self.model = self._build_model()
            optimizer = self._build_optimizer()
            self._objective = Objective(task, settings, self.model, self.dtype, team.device)
        precision = config.mixed_precision
        loss_scale = LossScale(precision, self.notices) if precision and self.dtype == torch.float16 else None
        self.updater = Updater(self._objective, optimizer, config, self.windows.steps_per_epoch, team, loss_scale)
        split = team.size > 1 or config.gradient_accumulation.accumulation_steps > 1
        if split and any(isinstance(module, _BATCH_NORMS) for module in self.model.modules()):
            self.notices.append(
                "The model has BatchNorm, whose statistics come from one worker's share of one batch. "
                "So results depend on the number of workers and on accumulation_steps."
            )

    def _build_model(self) -> nn.Module:
        seed_globals(self.settings.seed, accelerators=self.team.device.type != "cpu")
        supplied = dict.fromkeys(self.task.signatures["build_model"].supplied, self.datasets.train)
        model = self.task.module.build_model(**self.settings.arguments_of("build_model") | supplied)
        if not isinstance(model, nn.Module):
            raise TaskError(f"{self.task.place('build_model')} returned {show(model)}. Return a torch.nn.Module.")
        if not any(each.requires_grad for each in model.parameters()):
            raise TaskError(
                f"{self.task.place('build_model')} returned a {type(model).__name__} with no parameter to train."
            )
        return model.to(self.team.device)

    def _build_optimizer(self) -> Any:
        if "build_optimizer" not in self.task.signatures:
            return build_optimizer(self.model, self.settings.training.optimizer, self.settings.training.learning_rate)
        optimizer = self.task.module.build_optimizer(self.model, **self.settings.arguments_of("build_optimizer"))
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TaskError(
                f"{self.task.place('build_optimizer')} returned {show(optimizer)}. Return a torch.optim.Optimizer."
            )
        return optimizer

    @property
    def finished(self) -> bool:
        return self.epoch >= self.settings.training.epochs

    @property
    def warmup_epochs(self) -> float:
        return self.updater.schedule.warmup_steps / self.windows.steps_per_epoch

    def run_epoch(self) -> EpochResult:
        team, updater = self.team, self.updater
        seed_globals(derive(Stream.TRAINING, self.settings.seed, self.epoch, team.rank), team.device.type != "cpu")
        self.model.train()
        updater.begin_epoch()
        for window in self.windows.of_epoch(self.epoch):
            updater.update(window)
        team.agree()
        self.epoch += 1
        team.share_buffers(self.model)
        metrics = means(team.gather(updater.averages.totals()), "train_")
        self._check_finite(metrics, "train_loss")
        if self.datasets.validation is not None:
            metrics |= self.score(self.datasets.validation, "val_")
            self._check_finite(metrics, "val_loss")
        elif not all(each.isfinite().all() for each in self.model.parameters()):
            raise Diverged(f"the weights were no longer finite after epoch {self.epoch}")
        return EpochResult(self.epoch, updater.rate, metrics | updater.diagnostics())

    def _check_finite(self, metrics: dict[str, float], name: str) -> None:
        if not math.isfinite(metrics.get(name, 0.0)):
            raise Diverged(f"{name} was {metrics[name]} in epoch {self.epoch}")

    def score(self, dataset: Any, prefix: str) -> dict[str, float]:
        return score(self.task, self.settings, self._objective, dataset, prefix, self._reader, self.team)

    def take_notices(self) -> list[str]:
        notices = self.notices.copy()
        self.notices.clear()
        return notices
