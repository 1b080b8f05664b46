"""Values as bytes that `torch.load(weights_only=True)` reads: loading runs no code."""

import copy
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from trainables.failures import TaskError, text_of
from trainables.hooks import Hook

_NUMPY: list[Any] = [
    np.dtype,
    np.ndarray,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in f"?{np.typecodes['AllInteger']}{np.typecodes['AllFloat']}"},
]


def dump(value: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def snapshot(value: Any) -> Any:
    """A copy on the host, which another thread can dump while training goes on. Tied weights stay one tensor."""
    copies: dict[Any, torch.Tensor] = {}
    by_id = {}
    for tensor in _tensors_in(value):
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        place = (
            (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()) if is_plain else id(tensor)
        )
        if place not in copies:
            copies[place] = tensor.detach().to("cpu", copy=True)
        by_id[id(tensor)] = copies[place]
    return copy.deepcopy(value, by_id)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def load(data: bytes) -> Any:
    with torch.serialization.safe_globals(_NUMPY):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


class SaveCheck(Hook):
    """Refuses what a checkpoint could not bring back, after the first update, when it has its state."""

    def __init__(self, parts: dict[str, Any]) -> None:
        """`parts` are by the place of the function that made them."""
        self._parts = parts

    def after_update(self) -> None:
        while self._parts:
            place, part = self._parts.popitem()
            try:
                load(dump(part.state_dict()))
            except Exception as error:
                kind = re.search(r"GLOBAL (\S+)", text_of(error))
                cause = f"it holds a {kind[1]}" if kind else text_of(error).partition("\n")[0]
                raise TaskError(
                    f"{place} returned a {type(part).__name__} whose state_dict() cannot be saved and loaded "
                    f"({cause}). Keep only tensors, numbers, text, lists and dicts in it."
                ) from None
