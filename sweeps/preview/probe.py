"""A few real steps of a trial, timed. It runs in a process of its own, as a trial would."""

import contextlib
import statistics
import time
from dataclasses import dataclass
from typing import Any

from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.worker.gpus import claim_gpu
from sweeps.worker.preparation import Preparation, use_threads
from trainables.config.training import MixedPrecision
from trainables.failures import Failure, TaskError
from trainables.goal import Goal

_TIMED_SECONDS, _COMPARED_SECONDS, _TURN_SECONDS = 1.0, 2.0, 0.1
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
    has_convolutions: bool
    has_16_bits: bool
    """Whether the device has instructions for mixed precision."""
    device_mb: float | None
    """All the memory of a CUDA device."""


@dataclass(frozen=True)
class Probe:
    import_seconds: float
    """For the task and torch, which stands for how fast this machine starts any Python process."""
    load_seconds: float
    samples: list[Sample | Failure]


def check_gpu(preparation: Preparation) -> None:
    claim_gpu(1)


def _prepare(preparation: Preparation, spec: TrialSpec) -> float:
    """Gives the seconds that load_data took."""
    claim_gpu(bool(spec.resources.gpus))  # with no limit, since a sweep would widen a share that is too small
    began = time.perf_counter()
    preparation.load_data(spec.settings.arguments_of("load_data"))
    seconds = time.perf_counter() - began
    use_threads(spec.resources.cpus)
    return seconds


def take_sample(preparation: Preparation, spec: TrialSpec, goal: Goal, sharing: int) -> tuple[float, Sample]:
    """The seconds that load_data took, and a sample. `sharing` processes take one at the same time."""
    return _prepare(preparation, spec), _sample(preparation.task, spec, goal, sharing)


def update_ratio(preparation: Preparation, spec: TrialSpec, changed: TrialSpec, goal: Goal) -> float:
    """The time of an update under `changed`, over that under `spec`. They take turns, as a machine's speed varies."""
    from sweeps.preview.stepper import Stepper

    _prepare(preparation, spec)
    plain, other = (Stepper(preparation.task, each, goal) for each in (spec, changed))
    deadline, ratios = time.perf_counter() + _COMPARED_SECONDS, list[float]()
    # Loader processes read ahead while the other has its turn, which a longer turn evens out.
    turn = _TURN_SECONDS * (5 if changed.settings.training.num_workers != spec.settings.training.num_workers else 1)
    while len(ratios) < 3 or time.perf_counter() < deadline:
        ratios.append(other.update_seconds(turn) / plain.update_seconds(turn))
    return statistics.median(ratios)


def _sample(task: Any, spec: TrialSpec, goal: Goal, sharing: int) -> Sample:
    import numpy as np
    import torch
    from torch.utils.data import IterableDataset

    from sweeps.preview.stepper import Stepper
    from trainables.data.datasets import as_tensors
    from trainables.loop import checkpoint
    from trainables.optim.precision import choose_dtype
    from trainables.saving import dump, load
    from trainables.task.metrics import means

    stepper = Stepper(task, spec, goal)
    trainer, device, update_seconds = stepper.trainer, stepper.device, stepper.update_seconds(_TIMED_SECONDS)
    context_mb, whole_device = 0.0, 0
    if device.type == "cuda":  # now, while the others still run
        free, whole_device = torch.cuda.mem_get_info()
        context_mb = max((whole_device - free) / sharing - torch.cuda.memory_reserved(), 0) / 2**20
    if examples := trainer.windows.examples:
        last = np.arange(last_share(spec, examples) * spec.resources.workers) % len(trainer.datasets.train)
        stepper.update([next(trainer.reader.of_indices(trainer.datasets.train, [last], 0, 0))])
    trainer.end_training()
    metrics = means([trainer.updater.averages.totals()], "train_") | {"train_loss": 0.0} | trainer.updater.diagnostics()
    validation_seconds, validated = stepper.validate(_VALIDATION_BATCHES)
    metrics, memory_mb = metrics | validated, trainer.process_group.meter.lap()[1].memory_usage_mb
    weights, progress = dump(checkpoint.copy_weights(trainer)), dump(checkpoint.copy_progress(trainer))
    checkpoint.restore(trainer, load(weights), load(progress))
    with contextlib.suppress(TaskError):  # an unknown metric gets a better message from the plan
        for hook in trainer.hooks:
            hook.after_scoring(metrics)
    trainer.begin_training()
    stepper.update()
    if device.type == "cuda":
        torch.cuda.synchronize()  # so that an error of the device shows here
    return Sample(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else f"the {device.type.upper()}",
        examples=examples,
        updates=trainer.windows.steps_per_epoch,
        update_seconds=update_seconds,
        validation_seconds=validation_seconds,
        setup_seconds=stepper.setup_seconds,
        model_bytes=len(weights)
        + sum(each.nbytes for name, each in trainer.model.state_dict().items() if name in trainer.frozen),
        weights_bytes=len(weights),
        progress_bytes=len(progress),
        memory_mb=memory_mb + context_mb,
        metrics=list(metrics),
        notices=trainer.take_notices(),
        has_convolutions=any(isinstance(module, torch.nn.Conv2d) for module in trainer.model.modules()),
        has_16_bits=choose_dtype(MixedPrecision(), device) != torch.float32,
        device_mb=whole_device / 2**20 or None,
        prepares_examples=not isinstance(train := trainer.datasets.train, IterableDataset)
        and bool(trainer.reader.collate or not as_tensors(train)),
    )


def last_share(spec: TrialSpec, examples: int) -> int:
    """The fewest examples that a worker gets of the last batch of a pass."""
    training = spec.settings.training
    return max(
        (training.examples_used(examples) % training.batch_size or training.batch_size) // spec.resources.workers, 1
    )
