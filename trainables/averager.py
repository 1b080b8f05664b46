"""Averaging a small model's gradient over the workers in one message, with the update's weight and errors.

DistributedDataParallel would take three: that, the gradient, and which parameters were used. On a small model each
costs more than the passes do, and there is too little of the backward pass to hide any behind.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from trainables.summing import summing

_MOST_BYTES = 25 * 2**20  # one of DistributedDataParallel's buckets


def fits_one_message(module: nn.Module, parameters: Sequence[torch.Tensor]) -> bool:
    plain = all(each.is_cpu and each.dtype == torch.float32 and not nn.parameter.is_lazy(each) for each in parameters)
    dense = not any(getattr(each, "sparse", False) is True for each in module.modules())
    if not (plain and dense):
        return False
    trained = sum(each.nbytes for each in parameters if each.requires_grad)  # the message has room for the frozen too
    return sum(each.nbytes for each in parameters) <= min(_MOST_BYTES, 2 * trained)


class Averager:
    def __init__(self, parameters: Sequence[torch.Tensor], workers: int) -> None:
        self._parameters, self._workers = list(parameters), workers
        sizes = [each.numel() for each in self._parameters]
        self._starts = list(itertools.accumulate(sizes, initial=0))
        # Each parameter's own layout, as autograd would give it.
        self._strides = [torch.empty_like(each).stride() for each in self._parameters]
        self._views: dict[int, tuple[list[torch.Tensor], Any]] = {}
        message = torch.zeros(self._starts[-1] + len(sizes) + 2, dtype=torch.float32)
        self._summing, parts = summing(len(message)), self._split(message)[0]
        with torch.no_grad():
            for part, each in zip(parts, self._parameters, strict=True):
                part.copy_(each)
            dist.broadcast(message, src=0)
            for part, each in zip(parts, self._parameters, strict=True):
                each.copy_(part)
        self._views.clear()

    def _split(self, message: torch.Tensor) -> tuple[list[torch.Tensor], Any]:
        """A view for each parameter, and an array for the notes."""
        if (key := message.data_ptr()) not in self._views:
            layouts = zip(self._parameters, self._starts, self._strides, strict=False)
            parts = [message[start:].as_strided(each.shape, strides) for each, start, strides in layouts]
            self._views[key] = parts, message[self._starts[-1] :].numpy()
        return self._views[key]

    def pack(self, weight: float, failing: bool) -> None:
        gradients, notes = self._split(self._summing.own())
        for gradient, each in zip(gradients, self._parameters, strict=True):
            if each.grad is None:
                gradient.zero_()
            else:
                torch.div(each.grad.detach().to_dense(), self._workers, out=gradient)
        notes[:] = [weight, failing, *(each.grad is not None for each in self._parameters)]

    def exchange(self) -> tuple[float, float]:
        """Leaves the mean gradient. Gives the sum of the weights, and how many workers have an error."""
        gradients, notes = self._split(self._summing.total())
        total, failing, *used = notes.tolist()
        for gradient, each, is_used in zip(gradients, self._parameters, used, strict=True):
            each.grad = gradient.clone() if is_used else None  # an optimizer may keep it
        return total, failing
