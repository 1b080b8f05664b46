"""Exact checksums of what an optimizer holds. Each is summed on the tensor's own device, which is waited for once."""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Iterable, Iterator
from typing import Any


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def local(tensor: Any) -> Any:
    """This rank's values of a sharded or sparse tensor."""
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, (list, tuple)):  # noqa: UP038, RUF100
        for each in value:
            yield from _leaves(each)
    elif hasattr(value, "element_size") or isinstance(value, numbers.Real):
        yield value


def checksum(values: Iterable[Any]) -> int:
    """The bits are added as integers, since a sum of floats depends on the number of threads."""
    import torch

    integers, sums, plain = {1: torch.uint8, 2: torch.int16}, dict[Any, list[Any]](), []
    for value in _leaves(list(values)):
        if isinstance(value, numbers.Real):
            plain.append(float(value))
        elif (tensor := local(value)).dim() == 0 and tensor.device.type == "cpu":  # a step may come back as a number
            plain.append(float(tensor))
        else:
            bits = tensor.contiguous().reshape(-1).view(integers.get(tensor.element_size(), torch.int32))
            sums.setdefault(bits.device, []).append(bits.sum(dtype=torch.int32))
    return zlib.crc32(
        repr([plain, sorted(each for own in sums.values() for each in torch.stack(own).tolist())]).encode()
    )


def state_of(optimizer: Any, schedulers: Iterable[Any]) -> dict[str, int]:
    """Each name is what a notice calls that part."""
    parameters = parameters_of(optimizer)
    return {
        "shapes": zlib.crc32(repr([tuple(each.shape) for each in parameters]).encode()),
        "weights": checksum(parameters),
        "optimizer's state": checksum(optimizer.state.get(each, {}) for each in parameters),
        "learning rates": checksum(float(f"{float(group.get('lr') or 0):.9g}") for group in optimizer.param_groups),
        "scheduler's position": checksum(sorted(each.last_epoch for each in schedulers)),
    }
