"""What Ray's public functions do inside a trial. Outside one, each stays Ray's own."""

import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from trainables.failures import TaskError

active: Any = None
"""The session of the trainable that is running. It has a method for each function that is offered."""

_REPORTING = ("report", "get_checkpoint", "get_context")
_OFFERED = {
    "ray.tune": _REPORTING,
    "ray.train": (*_REPORTING, "get_preemption_info"),
    "ray.train.torch": ("get_device", "get_devices"),
    "ray.train.collective": ("barrier", "broadcast_from_rank_zero"),
}
_NOT_OFFERED = {
    "get_dataset_shard": "Load the data inside the function, and shard it with ray.train.torch.prepare_data_loader",
    "get_all_reported_checkpoints": "get_checkpoint gives the last one",
}


def not_offered(name: str, remedy: str) -> TaskError:
    return TaskError(f"{name} is not offered in a sweep. {remedy}.")


def _divert(owner: Any, name: str, ours: Callable[..., Any]) -> None:
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def diverted(*arguments: Any, **named: Any) -> Any:
            return (ours if active else original)(*arguments, **named)

        setattr(owner, name, diverted)


def _offer(name: str, *arguments: Any, **named: Any) -> Any:
    active.join()
    return getattr(active, name)(*arguments, **named)


def _refuse(name: str, *_: Any, **__: Any) -> None:
    raise not_offered(f"ray.train.{name}", _NOT_OFFERED[name])


def _on_import(module: Any) -> None:
    for name in _OFFERED[module.__name__]:
        _divert(module, name, functools.partial(_offer, name))
    for name in _NOT_OFFERED if module.__name__ == "ray.train" else ():
        _divert(module, name, functools.partial(_refuse, name))


def _on_lightning(module: Any) -> None:
    """Ray's callback names a temporary folder after the job, and would join the cluster only to ask for its id."""
    from unittest import mock

    importlib.import_module("ray.train.torch")  # its strategy counts on TorchTrainer for that
    make = module.RayTrainReportCallback.__init__

    def with_our_job(*arguments: Any, **named: Any) -> None:
        with mock.patch("ray.get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "sweep")):
            make(*arguments, **named)

    _divert(module.RayTrainReportCallback, "__init__", with_our_job)


@functools.cache
def install(after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    """Before the task is imported, since that may import the functions by name."""
    for name in _OFFERED:
        after_import(name, _on_import)
    after_import("ray.train.lightning", _on_lightning)
