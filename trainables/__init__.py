"""Trains one configuration of a task. Only `trainables.ray_train` needs Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainables.config.training import PhaseTrainingConfig, TrainingConfig
    from trainables.optim.warmup_cosine import get_warmup_cosine_annealing_lr
    from trainables.parallel.performance import ParallelPerformanceMetrics
    from trainables.standalone import train_task

__all__ = [
    "ParallelPerformanceMetrics",
    "PhaseTrainingConfig",
    "TrainingConfig",
    "get_warmup_cosine_annealing_lr",
    "train_task",
]

# Imported on first use, so that reading a sweep file does not load torch.
_HOMES = {
    "ParallelPerformanceMetrics": "parallel.performance",
    "PhaseTrainingConfig": "config.training",
    "TrainingConfig": "config.training",
    "get_warmup_cosine_annealing_lr": "optim.warmup_cosine",
    "train_task": "standalone",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainables' has no attribute {name!r}")
    return getattr(import_module(f"trainables.{_HOMES[name]}"), name)
