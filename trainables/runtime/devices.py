"""Choosing a device, and moving batches to it."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

import torch


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def to_device(batch: Any, device: torch.device) -> Any:
    """Moves tensors, sequences, mappings, dataclasses and objects with `.to`, without making the host wait on CUDA."""
    if isinstance(batch, torch.Tensor):
        if batch.is_cpu and batch.layout == torch.strided:
            batch = batch.contiguous() if 0 in batch.stride() else batch  # an expanded tensor cannot be pinned
            if device.type == "cuda":
                return batch.pin_memory().to(device, non_blocking=True)
        return (
            batch.to(device, torch.float32)
            if device.type == "mps" and batch.dtype == torch.float64
            else batch.to(device)
        )
    # The `.to` of Hugging Face's BatchEncoding and BatchFeature waits for each tensor.
    if isinstance(batch, dict) or (isinstance(batch, UserDict) and type(batch).__module__.startswith("transformers.")):
        moved = copy.copy(batch)
        moved.update({key: to_device(value, device) for key, value in batch.items()})
        return moved
    if callable(getattr(batch, "to", None)):
        result = batch.to(device)
        return batch if result is None else result
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return with_fields(batch, lambda name: to_device(getattr(batch, name), device))
    if isinstance(batch, Mapping):
        return {key: to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        items = [to_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def with_fields(instance: Any, value_of: Callable[[str], Any]) -> Any:
    """A copy of a dataclass with other values, which its __post_init__ does not see again."""
    other = copy.copy(instance)
    for field in dataclasses.fields(instance):
        object.__setattr__(other, field.name, value_of(field.name))
    return other
