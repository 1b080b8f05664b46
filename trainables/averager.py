"""Averaging a small model's gradient over the workers in one message, with the update's weight and errors.

DistributedDataParallel would take three: that, the gradient, and which parameters were used. On a small model each
costs more than the passes do, and there is too little of the backward pass to hide any behind.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import nn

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
        self._message = torch.zeros(sum(sizes) + len(sizes) + 2)
        *parts, self._notes = self._message.split([*sizes, len(sizes) + 2])
        # With each parameter's own layout, as autograd would give it.
        self._gradients = [
            part.as_strided(each.shape, torch.empty_like(each).stride())
            for part, each in zip(parts, self._parameters, strict=True)
        ]
        with torch.no_grad():
            for gradient, each in zip(self._gradients, self._parameters, strict=True):
                gradient.copy_(each)
            dist.broadcast(self._message, src=0)
            for gradient, each in zip(self._gradients, self._parameters, strict=True):
                each.copy_(gradient)

    def pack(self, weight: float, failing: bool) -> torch.Tensor:
        for gradient, each in zip(self._gradients, self._parameters, strict=True):
            if each.grad is None:
                gradient.zero_()
            else:
                torch.div(each.grad.detach().to_dense(), self._workers, out=gradient)
        self._notes.numpy()[:] = [weight, failing, *(each.grad is not None for each in self._parameters)]
        return self._message

    def unpack(self) -> tuple[float, float]:
        """The sum of the weights, and how many workers have an error."""
        total, failing, *used = self._notes.tolist()
        for gradient, each, is_used in zip(self._gradients, self._parameters, used, strict=True):
            each.grad = gradient.clone() if is_used else None  # an optimizer may keep it
        return total, failing
