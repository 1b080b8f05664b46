"""Phase training's prediction of the gradient."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils import get_total_norm

from trainables.optim.optimizers import move_towards

# Weighted by k squared, the last 100 gradients have a mean age of 24.6 updates. So has a running mean with this step.
_STEADY_STEP = 1 / 25.6


class GradientPredictor:
    """A mean of the real gradients weighted by k squared (the oldest has k = 1), held in one copy of the model.

    It is that mean exactly for the first 75 gradients. After that it forgets as fast as a window of 100 does.
    """

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        self._mean: dict[int, torch.Tensor] = {}
        self._seen = 0

    def _gradients(self) -> dict[int, torch.Tensor]:
        """The present gradient of each parameter that has ever had one."""
        for index, each in enumerate(self._parameters):
            if each.grad is not None and index not in self._mean:
                self._mean[index] = torch.zeros_like(each)
        present = ((index, self._parameters[index].grad) for index in self._mean)
        return {
            index: torch.zeros_like(self._mean[index]) if grad is None else grad.to_dense() for index, grad in present
        }

    def record(self) -> None:
        self._seen += 1
        step = max(6 * self._seen / ((self._seen + 1) * (2 * self._seen + 1)), _STEADY_STEP)
        gradients = self._gradients()
        move_towards(list(self._mean.values()), list(gradients.values()), step)

    def error(self) -> torch.Tensor:
        """The distance from the prediction to the present gradient, over that gradient's norm."""
        gradients = self._gradients()
        distance = get_total_norm([torch.dist(self._mean[index], grad) for index, grad in gradients.items()])
        return distance / get_total_norm(list(gradients.values())).clamp_min(1e-30)

    def predict(self) -> None:
        for index, mean in self._mean.items():
            self._parameters[index].grad = mean.clone()

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self._mean, "seen": self._seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mean = {index: mean.to(self._parameters[index].device) for index, mean in state["mean"].items()}
        self._seen = state["seen"]
