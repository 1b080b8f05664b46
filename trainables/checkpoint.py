"""A trainer's state as bytes, which `torch.load(weights_only=True)` reads: loading runs no code."""

import io
from typing import Any

import torch

from trainables.loop import Trainer


def dump_weights(trainer: Trainer) -> bytes:
    """The model's plain state_dict, on the CPU."""
    weights = trainer.model.state_dict()
    for name, value in weights.items():
        if isinstance(value, torch.Tensor):
            weights[name] = value.cpu()
    return _dump(weights)


def dump_progress(trainer: Trainer) -> bytes:
    """All else that the next epoch depends on. Random state is not among it, since each epoch reseeds."""
    # Buffers that are not persistent are missing from the state_dict, yet training may have changed them.
    saved = trainer.model.state_dict().keys()
    buffers = {name: buffer for name, buffer in trainer.model.named_buffers() if name not in saved}
    return _dump({"epoch": trainer.epoch, "updater": trainer.updater.state_dict(), "buffers": buffers})


def load(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def fits(trainer: Trainer, weights: dict[str, Any]) -> bool:
    own = trainer.model.state_dict()
    return own.keys() == weights.keys() and all(
        not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value) or value.shape == weights[name].shape
        for name, value in own.items()
    )


def restore(trainer: Trainer, weights: dict[str, Any], progress: dict[str, Any] | None = None) -> None:
    trainer.model.load_state_dict(weights)
    if progress is None:
        return
    trainer.epoch = progress["epoch"]
    trainer.updater.load_state_dict(progress["updater"])
    for name, buffer in progress["buffers"].items():
        owner, _, attribute = name.rpartition(".")
        setattr(trainer.model.get_submodule(owner), attribute, buffer.to(trainer.team.device))


def _dump(value: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()
