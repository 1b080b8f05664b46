"""Scoring an average of the weights in place of those being trained."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from trainables.hooks import Hook
from trainables.optim.frozen import keeps_statistics
from trainables.optim.optimizers import move_towards


class WeightAverage(Hook):
    """An exponential average, from the first update on, of the trained weights and of running statistics."""

    def __init__(self, model: nn.Module, parameters: list[nn.Parameter], decay: float) -> None:
        self._model, self._parameters, self._decay = model, parameters, decay
        self._live: list[torch.Tensor] = []
        self._other: dict[str, torch.Tensor] = {}
        """The average while the model trains, and the trained weights while it holds the average."""

    def _tensors(self) -> dict[str, torch.Tensor]:
        tensors = {str(index): each for index, each in enumerate(self._parameters)}
        found: dict[str, torch.Tensor] = {
            name: each for name, each in tensors.items() if each.requires_grad or name in self._other
        }
        for name, module in self._model.named_modules():
            if keeps_statistics(module):
                found |= {f"{name}.{each}": getattr(module, each) for each in ("running_mean", "running_var")}
        return found

    def before_training(self) -> None:
        self._swap()
        self._live = []  # found again after the first update, when lazy layers have their weights

    @torch.no_grad()
    def after_update(self) -> None:
        if self._live:
            move_towards(list(self._other.values()), self._live, 1 - self._decay)
            return
        tensors = self._tensors()
        move_towards(list(self._other.values()), [tensors[name] for name in self._other], 1 - self._decay)
        self._other |= {name: each.detach().clone() for name, each in tensors.items() if name not in self._other}
        self._live = [tensors[name] for name in self._other]

    def before_scoring(self) -> None:
        self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        tensors = self._tensors()
        for name, other in self._other.items():
            held = tensors[name].clone()
            tensors[name].copy_(other)
            other.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        return self._other

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._other = state
        tensors = self._tensors()
        self._other = {name: each.to(tensors[name].device) for name, each in state.items()}


class RungAverage(WeightAverage):
    """An average that is only looked at. Early in training, it ranks trials more as their ends will than the weights
    themselves do, whose high learning rate has yet to fall. At update k it moves by 9 / (k + 8)."""

    def __init__(self, model: nn.Module, parameters: list[nn.Parameter], updates: Callable[[], int]) -> None:
        super().__init__(model, parameters, 0)
        self._updates, self._is_on = updates, True

    def before_training(self) -> None:
        self._live = []

    def after_update(self) -> None:
        if self._is_on:
            self._decay = 1 - 9 / (self._updates() + 9)
            super().after_update()

    def before_scoring(self) -> None:
        """The weights themselves are scored."""

    @contextlib.contextmanager
    def in_the_model(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def end(self) -> None:
        self._is_on, self._other, self._live = False, {}, []


class OptimizerModes(Hook):
    """For an optimizer that keeps its own average, and switches to it in `eval()`, as schedule-free ones do."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def before_training(self) -> None:
        self._optimizer.train()

    def before_scoring(self) -> None:
        self._optimizer.eval()


def has_modes(optimizer: Any) -> bool:
    return all(callable(getattr(optimizer, name, None)) for name in ("train", "eval"))
