"""Training a task once, in this process and this thread: no sweep and no Ray."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress
from torch import nn

from trainables.config.fields import suggestion
from trainables.config.training import PhaseTrainingConfig, TrainingConfig
from trainables.failures import TaskError
from trainables.goal import goal_of
from trainables.loop.trainer import Evaluation, Trainer
from trainables.parallel.performance import ParallelPerformanceMetrics
from trainables.parallel.process_group import ProcessGroup
from trainables.remedies import remedy_if_unknown
from trainables.runtime.devices import best_device
from trainables.runtime.numerics import deterministic_cudnn, tensor_float_32, trial_numerics
from trainables.runtime.randomness import seed_globals
from trainables.task.loading import IMPORT_SEED, Task, load_task
from trainables.task.routing import FIELDS, Router, Settings
from trainables.task.train_function import EpochsTo, run_train_function

TaskName = str | os.PathLike[str] | ModuleType
AnyConfig = TrainingConfig | PhaseTrainingConfig | Mapping[str, Any] | None


@dataclass(frozen=True)
class TrainingResult:
    model: nn.Module | None
    """The model at the last evaluation. None for a task with its own loop."""
    history: list[dict[str, Any]]
    """A row per evaluation: `epoch`, `lr` and each metric."""
    performance: ParallelPerformanceMetrics


def prepare(task: TaskName, config: AnyConfig, parameters: Mapping[str, Any], seed: int) -> tuple[Task, Settings]:
    seed_globals(IMPORT_SEED, accelerators=True)
    loaded = Task.of(task) if isinstance(task, ModuleType) else load_task(os.fspath(task), Path.cwd())
    if isinstance(config, PhaseTrainingConfig):
        config = TrainingConfig(
            phases=config, learning_rate=config.learning_rate, epochs=config.epochs, batch_size=config.batch_size
        )
    fixed = config.model_dump(exclude_unset=True) if isinstance(config, TrainingConfig) else dict(config or {})
    router = Router(loaded.signatures)
    for name in parameters:
        if name != "seed" and not router.training_path(name) and not router.takers(name):
            known = [
                *FIELDS,
                *(argument for signature in loaded.signatures.values() for argument in signature.arguments),
            ]
            raise TaskError(f"nothing takes the parameter `{name}`. {suggestion(name, known)}")
    return loaded, router.settle(fixed, parameters, seed)


@deterministic_cudnn()
def train_task(
    task: TaskName,
    config: AnyConfig = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
    metric: str | Mapping[str, str] | None = None,
) -> TrainingResult:
    """Trains as a sweep's trial would. `config` is the file's `training` block, and `parameters` one value for each
    of its parameters. An error in the task comes up unchanged, so that a debugger stops in it.
    `metric` is the file's, for `patience` and schedules that follow it."""
    loaded, settings = prepare(task, config, parameters or {}, seed)
    process_group = ProcessGroup(best_device() if device is None else torch.device(device))
    verbose, history, model = settings.training.verbose, [], None
    progress = Progress(
        console=Console(stderr=True),
        disable=verbose != 1 or loaded.train_function is not None,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    shown = contextlib.nullcontext() if progress.disable else progress
    with trial_numerics(), tensor_float_32(settings.training.tf32), remedy_if_unknown(), shown:
        bar = progress.add_task("", total=settings.training.epochs)

        def on_epoch(result: Evaluation) -> None:
            history.append({"epoch": result.epoch, "lr": result.lr, **result.metrics})
            line = f"epoch {result.epoch:g}  " + "  ".join(
                f"{key} {value:.4g}" for key, value in result.metrics.items()
            )
            progress.update(bar, completed=result.epoch, description=line.replace("[", r"\["), refresh=True)
            if verbose == 2:
                print(line, file=sys.stderr)

        if loaded.train_function:
            seed_globals(settings.seed, accelerators=True)
            with tempfile.TemporaryDirectory() as trial_dir:
                returned = run_train_function(
                    loaded,
                    settings,
                    Path(trial_dir),
                    EpochsTo(lambda epoch, metrics: on_epoch(Evaluation(epoch, metrics.get("lr"), metrics))),
                )
            history[-1] = returned | history[-1]
        else:
            trainer = Trainer(loaded, settings, process_group, goal_of(metric))
            model = trainer.model
            process_group.meter.restart()
            while not trainer.finished:
                on_epoch(trainer.advance())
                for notice in trainer.take_notices() if verbose else ():
                    print(notice, file=sys.stderr)
    seconds, metrics = process_group.meter.lap()
    return TrainingResult(model, history, ParallelPerformanceMetrics.from_workers([metrics], seconds))
