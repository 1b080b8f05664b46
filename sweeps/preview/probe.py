"""A few real steps of a trial, timed. It runs in a process of its own, as a trial would."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sweeps.spec.trial_spec import TrialSpec
from sweeps.worker.preparation import Preparation, use_threads
from trainables.failures import Diverged, Failure

_WARM_UP_SECONDS, _TIMED_SECONDS = 0.2, 1.0
_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Sample:
    """What one spec costs on one worker."""

    device: str
    examples: int | None
    """None for a stream."""
    update_seconds: float
    validation_seconds: float
    setup_seconds: float
    memory_mb: float
    weights_bytes: int
    progress_bytes: int
    metrics: list[str]


@dataclass(frozen=True)
class Probe:
    import_seconds: float
    """For the task and torch, which stands for how fast this machine starts any Python process."""
    load_seconds: float
    samples: list[Sample | Failure]


def take_sample(preparation: Preparation, spec: TrialSpec) -> tuple[float, Sample]:
    """With the seconds that load_data took."""
    began = time.perf_counter()
    preparation.load_data(spec.settings.arguments_of("load_data"))
    seconds = time.perf_counter() - began
    use_threads(spec.resources.cpus)
    return seconds, _sample(preparation.task, spec)


def _sample(task: Any, spec: TrialSpec) -> Sample:
    import torch
    from torch.utils.data import IterableDataset, Subset

    from trainables import checkpoint
    from trainables.devices import best_device
    from trainables.loop import Trainer
    from trainables.metrics import means
    from trainables.team import Team

    device = best_device() if spec.resources.gpus != 0 and torch.cuda.is_available() else torch.device("cpu")
    began, team = time.perf_counter(), Team(device)
    trainer = Trainer(task, _one_workers_share(spec), team)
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
    total = trainer.windows.steps_per_epoch * spec.settings.training.epochs

    def update() -> None:
        trainer.updater.updates %= total
        try:
            trainer.updater.update(next(windows))
        except Diverged:  # these settings' own affair, and the step took its time all the same
            trainer.updater.begin_epoch()

    timed(update, _WARM_UP_SECONDS)
    update_seconds = timed(update, _TIMED_SECONDS)
    metrics = means([trainer.updater.averages.totals()], "train_") | {"train_loss": 0.0} | trainer.updater.diagnostics()
    whole, validation_seconds, training = trainer.datasets.validation, 0.0, trainer.settings.training
    if whole is not None:
        part, share = whole, 1.0
        if not isinstance(whole, IterableDataset) and "evaluate" not in task.signatures:  # which needs the whole set
            size = min(len(whole), _VALIDATION_BATCHES * (training.validation.batch_size or training.batch_size))
            part, share = Subset(whole, range(size)), size / len(whole)
        began = time.perf_counter()
        metrics |= trainer.score(part, "val_")
        validation_seconds = (time.perf_counter() - began) / share / spec.resources.workers
    train = trainer.datasets.train
    if device.type == "cuda":
        torch.cuda.synchronize()  # so that an error of the device shows here
    return Sample(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU",
        examples=None if isinstance(train, IterableDataset) else len(train),
        update_seconds=update_seconds,
        validation_seconds=validation_seconds,
        setup_seconds=setup_seconds,
        weights_bytes=len(checkpoint.dump_weights(trainer)),
        progress_bytes=len(checkpoint.dump_progress(trainer)),
        memory_mb=team.meter.lap()[1].memory_usage_mb,
        metrics=list(metrics),
    )


def _one_workers_share(spec: TrialSpec) -> Any:
    training = spec.settings.training
    share = math.ceil(training.batch_size / spec.resources.workers)
    return replace(spec.settings, training=training.model_copy(update={"batch_size": share}))
