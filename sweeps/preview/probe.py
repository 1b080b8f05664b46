"""A few real steps of a trial, timed. It runs in a process of its own, as a trial would."""

import contextlib
import copy
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.worker.gpus import claim_gpu
from sweeps.worker.preparation import Preparation, use_threads
from trainables.failures import Diverged, Failure, TaskError
from trainables.goal import Goal

_WARM_UP_SECONDS, _TIMED_SECONDS = 0.2, 1.0
_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Sample:
    """What one spec costs on one worker."""

    device: str
    examples: int | None
    """The number of training examples, or None for a stream or a batch sampler."""
    updates: int
    """The number of updates in an epoch."""
    update_seconds: float
    validation_seconds: float
    setup_seconds: float
    memory_mb: float
    """On a GPU, the GPU's: the tensors, and what CUDA takes for itself."""
    model_bytes: int
    weights_bytes: int
    progress_bytes: int
    metrics: list[str]
    notices: list[str]
    prepares_examples: bool
    """Whether the dataset prepares each example. Rows of tensors and streams do not count."""


@dataclass(frozen=True)
class Probe:
    import_seconds: float
    """For the task and torch, which stands for how fast this machine starts any Python process."""
    load_seconds: float
    samples: list[Sample | Failure]


def check_gpu(preparation: Preparation) -> None:
    claim_gpu(1)


def take_sample(preparation: Preparation, spec: TrialSpec, goal: Goal, sharing: int) -> tuple[float, Sample]:
    """The seconds that load_data took, and a sample. `sharing` processes take one at the same time."""
    claim_gpu(bool(spec.resources.gpus))  # with no limit, since a sweep would widen a share that is too small
    began = time.perf_counter()
    preparation.load_data(spec.settings.arguments_of("load_data"))
    seconds = time.perf_counter() - began
    use_threads(spec.resources.cpus)
    return seconds, _sample(preparation.task, spec, goal, sharing)


def _sample(task: Any, spec: TrialSpec, goal: Goal, sharing: int) -> Sample:
    import numpy as np
    import torch
    from torch.utils.data import IterableDataset, Subset

    from trainables.data.datasets import as_tensors
    from trainables.loop import checkpoint
    from trainables.loop.trainer import Trainer
    from trainables.parallel.process_group import ProcessGroup
    from trainables.runtime.devices import best_device
    from trainables.saving import load
    from trainables.task.metrics import means

    device = best_device() if spec.resources.gpus else torch.device("cpu")
    began, process_group = time.perf_counter(), ProcessGroup(device)
    process_group.size = workers = spec.resources.workers  # so that it takes one worker's shard of each batch
    trainer = Trainer(task, spec.settings, process_group, goal)
    setup_seconds = time.perf_counter() - began

    def timed(work: Callable[[], object], seconds: float) -> float:
        """The mean time of a call, over at least two."""
        process_group.meter.lap()
        start, count = time.perf_counter(), 0
        while count < 2 or time.perf_counter() - start < seconds:
            work()
            count += 1
        return process_group.meter.lap()[0] / count

    windows: Iterator[Any] = itertools.chain.from_iterable(map(trainer.windows.of_step, itertools.count()))
    updater, at_start = trainer.updater, copy.deepcopy(trainer.lr_schedule.state_dict())
    total = trainer.windows.steps_per_epoch * spec.settings.training.epochs

    def update(window: Any = None) -> None:
        if updater.updates == total:  # a schedule ends there
            updater.updates = 0
            trainer.lr_schedule.load_state_dict(copy.deepcopy(at_start))
        try:
            updater.update(window or next(windows))
        except Diverged:  # these settings' own affair, and the step took its time all the same
            updater.begin_stretch()

    trainer.begin_training()
    timed(update, _WARM_UP_SECONDS)
    update_seconds = timed(update, _TIMED_SECONDS)
    context_mb = 0.0
    if device.type == "cuda":  # now, while the others still run
        free, whole_device = torch.cuda.mem_get_info()
        context_mb = max((whole_device - free) / sharing - torch.cuda.memory_reserved(), 0) / 2**20
    if examples := trainer.windows.examples:
        last = np.arange(last_share(spec, examples) * workers) % len(trainer.datasets.train)
        update([next(trainer.reader.of_indices(trainer.datasets.train, [last], 0, 0))])
    trainer.end_training()
    metrics = means([trainer.updater.averages.totals()], "train_") | {"train_loss": 0.0} | trainer.updater.diagnostics()
    whole, validation_seconds, training = trainer.datasets.validation, 0.0, trainer.settings.training
    if whole is not None:
        part, share = whole, 1.0
        if not isinstance(whole, IterableDataset) and "evaluate" not in task.signatures:  # which needs the whole set
            size = min(len(whole), _VALIDATION_BATCHES * (training.validation.batch_size or training.batch_size))
            part, share = Subset(whole, range(size)), size / len(whole)
        began = time.perf_counter()
        metrics |= trainer.score(part, "val_")
        validation_seconds = (time.perf_counter() - began) / share
    memory_mb = process_group.meter.lap()[1].memory_usage_mb
    weights, progress = checkpoint.dump_weights(trainer), checkpoint.dump_progress(trainer)
    checkpoint.restore(trainer, load(weights), load(progress))
    with contextlib.suppress(TaskError):  # an unknown metric gets a better message from the plan
        for hook in trainer.hooks:
            hook.after_scoring(metrics)
    trainer.begin_training()
    update()
    if device.type == "cuda":
        torch.cuda.synchronize()  # so that an error of the device shows here
    return Sample(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else f"the {device.type.upper()}",
        examples=examples,
        updates=trainer.windows.steps_per_epoch,
        update_seconds=update_seconds,
        validation_seconds=validation_seconds,
        setup_seconds=setup_seconds,
        model_bytes=len(weights)
        + sum(each.nbytes for name, each in trainer.model.state_dict().items() if name in trainer.frozen),
        weights_bytes=len(weights),
        progress_bytes=len(progress),
        memory_mb=memory_mb + context_mb,
        metrics=list(metrics),
        notices=trainer.take_notices(),
        prepares_examples=not isinstance(train := trainer.datasets.train, IterableDataset)
        and bool(trainer.reader.collate or not as_tensors(train)),
    )


def last_share(spec: TrialSpec, examples: int) -> int:
    """The fewest examples that a worker gets of the last batch of a pass."""
    training = spec.settings.training
    return max(
        (training.examples_used(examples) % training.batch_size or training.batch_size) // spec.resources.workers, 1
    )
