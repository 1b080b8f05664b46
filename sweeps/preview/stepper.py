"""A trainer that makes updates for as long as it is asked to, and times them."""

import copy
import itertools
import time
from typing import Any

import torch
from torch.utils.data import IterableDataset, Subset

from sweeps.spec.space.trial_spec import TrialSpec
from trainables.failures import Diverged
from trainables.goal import Goal
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.runtime.devices import best_device
from trainables.runtime.numerics import tensor_float_32
from trainables.task.loading import Task

_WARM_UP_SECONDS = 0.2


class Stepper:
    def __init__(self, task: Task, spec: TrialSpec, goal: Goal) -> None:
        self.device = best_device() if spec.resources.gpus else torch.device("cpu")
        began, process_group, self._training = time.perf_counter(), ProcessGroup(self.device), spec.settings.training
        process_group.size = spec.resources.workers  # so that it takes one worker's shard of each batch
        spare_cores = max(int(spec.resources.cpus) - 1, 0) if self.device.type == "cuda" else 0
        self.trainer = trainer = Trainer(task, spec.settings, process_group, goal, spare_cores=spare_cores)
        self.setup_seconds = time.perf_counter() - began
        self._windows = itertools.chain.from_iterable(map(trainer.windows.of_step, itertools.count()))
        self._schedule_at_start = copy.deepcopy(trainer.lr_schedule.state_dict())
        trainer.begin_training()
        self.update_seconds(_WARM_UP_SECONDS)

    def update(self, window: Any = None) -> None:
        trainer, updater = self.trainer, self.trainer.updater
        if updater.updates == trainer.windows.steps_per_epoch * self._training.epochs:  # a schedule ends there
            updater.updates = 0
            trainer.lr_schedule.load_state_dict(copy.deepcopy(self._schedule_at_start))
        try:
            updater.update(window or next(self._windows))
        except Diverged:  # these settings' own affair, and the step took its time all the same
            updater.begin_stretch()

    def update_seconds(self, seconds: float) -> float:
        """The mean time of an update, over at least two."""
        meter, start, count = self.trainer.process_group.meter, time.perf_counter(), 0
        meter.lap()
        with tensor_float_32(self._training.tf32):
            while count < 2 or time.perf_counter() - start < seconds:
                self.update()
                count += 1
        return meter.lap()[0] / count

    def validate(self, batches: int) -> tuple[float, dict[str, float]]:
        """The seconds of a whole validation, from a few of its batches if it can be cut, and its metrics."""
        trainer, part, share = self.trainer, self.trainer.datasets.validation, 1.0
        if part is None:
            return 0.0, {}
        if not isinstance(part, IterableDataset) and "evaluate" not in trainer.task.signatures:
            size = min(len(part), batches * (self._training.validation.batch_size or self._training.batch_size))
            part, share = Subset(part, range(size)), size / len(part)
        began = time.perf_counter()
        with tensor_float_32(self._training.tf32):
            metrics = trainer.score(part, "val_")
        return (time.perf_counter() - began) / share, metrics
