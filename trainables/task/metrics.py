"""Reading what the task returns, and averaging it over examples."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from trainables.failures import TaskError, show

Weight = float | torch.Tensor
"""A batch's weight. One that the task computed on an accelerator stays there, so that the host need not wait."""
Totals = dict[str, tuple[float, float]]


def _is_scalar(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() == 1
    return isinstance(value, numbers.Real | np.bool_) or (isinstance(value, np.ndarray) and value.shape == ())


def read_loss(result: Any, examples: int, place: str) -> tuple[torch.Tensor, dict[str, Any], Weight]:
    """The loss, all metrics and the batch's weight, from what compute_loss returned."""
    if isinstance(result, torch.Tensor) and result.ndim == 0:
        return result, {"loss": result}, examples
    if isinstance(result, Mapping) and "loss" not in result:
        raise TaskError(
            f'{place} returned {show(dict(result))} and no "loss". Put the batch\'s mean loss under that key.'
        )
    metrics = dict(result) if isinstance(result, Mapping) else {"loss": result}
    loss = metrics["loss"]
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        raise TaskError(f"{place} returned {show(loss)} as the loss. Return a scalar tensor: the mean over the batch.")
    for key, value in metrics.items():
        if not _is_scalar(value):
            raise TaskError(
                f"{place} returned {show(value)} under {key!r}. Each metric is one number: the batch's mean."
            )
    weight = metrics.pop("count", examples)
    if isinstance(weight, torch.Tensor) and not weight.is_cpu:
        return loss.reshape(()), metrics, weight.detach().float().reshape(())
    if not float(weight) >= 0:
        raise TaskError(f"{place} returned a count of {float(weight)}. It is the batch's weight, so 0 or more.")
    return loss.reshape(()), metrics, float(weight)


def read_metrics(result: Any, place: str) -> dict[str, float]:
    """The metrics that `evaluate` gave."""
    if not isinstance(result, Mapping):
        raise TaskError(f"{place} gave {show(result)}. Give a dict of metrics, such as {{'loss': 0.3}}.")
    for key, value in result.items():
        if not _is_scalar(value):
            raise TaskError(f"{place} gave {show(value)} under {key!r}. Each metric is one number.")
    return {
        str(key): float(value.item() if isinstance(value, torch.Tensor) else value) for key, value in result.items()
    }


class Averages:
    """Weighted sums of metrics, left on the device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._weights: dict[str, Any] = {}

    def add(self, metrics: Mapping[str, Any], weight: Weight) -> None:
        for key, value in metrics.items():
            if not isinstance(value, torch.Tensor):
                value = float(value)
            elif value.is_cpu:
                value = value.item()
            else:
                value = value.detach().reshape(()).to(torch.float64 if value.is_cuda else torch.float32)
            weighted = value * weight
            if isinstance(weight, torch.Tensor):
                weighted = torch.where(weight > 0, weighted, 0)  # a mean over no tokens is NaN
            self._sums[key] = self._sums.get(key, 0.0) + weighted
            self._weights[key] = self._weights.get(key, 0.0) + weight

    def sum_of(self, key: str) -> float:
        return float(self._sums.get(key, 0.0))

    def totals(self) -> Totals:
        return {key: (float(total), float(self._weights[key])) for key, total in self._sums.items()}


def means(parts: Iterable[Totals], prefix: str) -> dict[str, float]:
    """Joins the totals of all workers."""
    joined: Totals = {}
    for part in parts:
        for key, (total, weight) in part.items():
            before = joined.get(key, (0.0, 0.0))
            joined[key] = before[0] + total, before[1] + weight
    return {f"{prefix}{key}": total / weight for key, (total, weight) in joined.items() if weight}
