"""A few real steps of a trial, timed. It runs in a process of its own, so that torch stays out of the command."""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeps.spec.plan import Plan
from trainables.failures import Diverged, Failure, describe

_WARM_UP_SECONDS, _TIMED_SECONDS = 0.2, 1.0
_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Sample:
    """What one plan costs on one worker."""

    device: str
    examples: int | None
    """None for a stream."""
    update_seconds: float
    validation_seconds: float
    setup_seconds: float
    memory_mb: float
    weights_bytes: int
    progress_bytes: int
    figures: list[str]


@dataclass(frozen=True)
class Probe:
    import_seconds: float
    """For torch, which stands for how fast this machine starts any Python process."""
    load_seconds: float
    samples: list[Sample | Failure]


def probe(task_name: str, workdir: Path, plans: list[Plan]) -> Probe | Failure:
    os.dup2(2, 1)  # what the task prints is not part of the plan
    began = time.perf_counter()
    from sweeps.runtime.process import clear_away
    from trainables.data import load_datasets
    from trainables.isolation import isolated
    from trainables.task import load_task

    imported = time.perf_counter()
    try:
        os.chdir(workdir)
        task = load_task(task_name, workdir)
        if plans:
            load_datasets(task, plans[0].settings)
    except Exception as error:
        return describe(error)
    loaded, samples = time.perf_counter(), list[Sample | Failure]()
    for plan in plans:
        try:
            clear_away(plan.shape.cpus)
            with isolated():
                samples.append(_sample(task, plan))
        except Exception as error:
            samples.append(describe(error))
    return Probe(imported - began, loaded - imported, samples)


def _sample(task: Any, plan: Plan) -> Sample:
    import torch
    from torch.utils.data import IterableDataset, Subset

    from trainables import checkpoint
    from trainables.devices import best_device
    from trainables.figures import means
    from trainables.loop import Trainer
    from trainables.team import Team

    device = best_device() if plan.shape.gpus != 0 and torch.cuda.is_available() else torch.device("cpu")
    began, team = time.perf_counter(), Team(device)
    trainer = Trainer(task, _one_workers_share(plan), team)
    setup_seconds = time.perf_counter() - began

    def timed(work: Callable[[], object], seconds: float) -> float:
        """The mean time of a call, over at least two."""
        team.meter.lap()
        start, count = time.perf_counter(), 0
        while count < 2 or time.perf_counter() - start < seconds:
            work()
            count += 1
        return team.meter.lap()[0] / count

    windows: Iterator[Any] = itertools.chain.from_iterable(map(trainer.windows.of_epoch, itertools.count()))
    total = trainer.windows.steps_per_epoch * plan.settings.training.epochs

    def update() -> None:
        trainer.updater.updates %= total
        try:
            trainer.updater.update(next(windows))
        except Diverged:  # these settings' own affair, and the step took its time all the same
            trainer.updater.begin_epoch()

    timed(update, _WARM_UP_SECONDS)
    update_seconds = timed(update, _TIMED_SECONDS)
    figures = means([trainer.updater.averages.totals()], "train_") | {"train_loss": 0.0} | trainer.updater.diagnostics()
    whole, validation_seconds, training = trainer.datasets.validation, 0.0, trainer.settings.training
    if whole is not None:
        part, share = whole, 1.0
        if not isinstance(whole, IterableDataset) and "evaluate" not in task.signatures:  # which needs the whole set
            size = min(len(whole), _VALIDATION_BATCHES * (training.validation.batch_size or training.batch_size))
            part, share = Subset(whole, range(size)), size / len(whole)
        began = time.perf_counter()
        figures |= trainer.score(part, "val_")
        validation_seconds = (time.perf_counter() - began) / share / plan.shape.workers
    train = trainer.datasets.train
    return Sample(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU",
        examples=None if isinstance(train, IterableDataset) else len(train),
        update_seconds=update_seconds,
        validation_seconds=validation_seconds,
        setup_seconds=setup_seconds,
        weights_bytes=len(checkpoint.dump_weights(trainer)),
        progress_bytes=len(checkpoint.dump_progress(trainer)),
        memory_mb=team.meter.lap()[1].memory_usage_mb,
        figures=list(figures),
    )


def _one_workers_share(plan: Plan) -> Any:
    training = plan.settings.training
    share = math.ceil(training.batch_size / plan.shape.workers)
    return replace(plan.settings, training=training.model_copy(update={"batch_size": share}))
