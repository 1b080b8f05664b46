"""The loop as a Ray Train `train_loop_per_worker`, for a TorchTrainer of your own."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch

from trainables.config.fields import suggestion
from trainables.failures import TaskError
from trainables.goal import goal_of
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.parallel.joining import join_process_group
from trainables.parallel.performance import ParallelPerformanceMetrics, WorkerMetrics
from trainables.remedies import remedy_if_unknown
from trainables.runtime.numerics import deterministic_cudnn, tensor_float_32, trial_numerics
from trainables.saving import dump, load
from trainables.standalone import prepare

_KEYS = ("task", "training", "parameters", "seed", "metric")


@deterministic_cudnn()
def train_loop_per_worker(config: dict[str, Any]) -> None:
    """`config` holds `task` and, if wanted, `training`, `parameters`, `seed` and `metric`, as for `train_task`.

    Each epoch reports its metrics, the performance metrics since this start, and a checkpoint whose `weights.pt`
    is the model's state_dict. After a failure it goes on from Ray Train's latest checkpoint.
    """
    for key in config.keys() - set(_KEYS):
        raise TaskError(f"train_loop_config has the unknown key {key!r}. {suggestion(key, _KEYS)}")
    if "task" not in config:
        raise TaskError("train_loop_config has no `task`. Give a built-in name, a .py file or a module's name.")
    task, settings = prepare(
        config["task"], config.get("training"), config.get("parameters", {}), config.get("seed", 0)
    )
    if task.train_function:
        raise TaskError(f"{task.place('train')} is a loop of its own. Hand it to the TorchTrainer directly.")
    process_group = join_process_group(ray.train.torch.get_device(), strategy=settings.training.strategy)
    with trial_numerics(), tensor_float_32(settings.training.tf32), remedy_if_unknown():
        trainer = Trainer(task, settings, process_group, goal_of(config.get("metric")))
        if latest := ray.train.get_checkpoint():
            with latest.as_directory() as folder:
                files = (Path(folder, name) for name in ("weights.pt", checkpoint.progress_file(trainer), "state.pt"))
                saved = [load(file.read_bytes()) for file in files if file.exists()]
            checkpoint.restore(trainer, *saved)
        process_group.meter.restart()
        seconds, workers = 0.0, dict[int, WorkerMetrics]()
        while not trainer.finished:
            result = trainer.advance()
            laps = process_group.gather(process_group.meter.lap())
            seconds += max(wall for wall, _ in laps)
            for _, lap in laps:
                workers.setdefault(lap.rank, WorkerMetrics(lap.rank, lap.node, lap.device)).absorb(lap)
            performance = ParallelPerformanceMetrics.from_workers(list(workers.values()), seconds)
            with process_group.meter.doing("checkpoint"):
                _report(trainer, {"epoch": result.epoch, "lr": result.lr, **result.metrics, **asdict(performance)})


def _report(trainer: Trainer, metrics: dict[str, Any]) -> None:
    states = checkpoint.gather_states(trainer)
    if trainer.process_group.rank and not trainer.process_group.is_sharded:
        ray.train.report(metrics)
        return
    files = {checkpoint.progress_file(trainer): checkpoint.copy_progress(trainer)}
    shared = {"weights.pt": checkpoint.copy_weights(trainer, whole=True), "state.pt": states}
    with tempfile.TemporaryDirectory() as folder:  # Train merges the ranks' folders
        for name, value in (files if trainer.process_group.rank else files | shared).items():
            Path(folder, name).write_bytes(dump(value))
        ray.train.report(metrics, checkpoint=ray.train.Checkpoint.from_directory(folder))
