"""The task's compute_loss as a module."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from trainables.parallel.process_group import ProcessGroup
from trainables.state.task_state import global_modules
from trainables.task.loading import Task
from trainables.task.metrics import Weight, read_loss
from trainables.task.routing import Settings


class TaskLoss(nn.Module):
    """What DistributedDataParallel wraps, so that the task only ever sees its own model."""

    def __init__(
        self,
        task: Task,
        settings: Settings,
        model: nn.Module,
        outside: list[Any],
        dtype: torch.dtype,
        process_group: ProcessGroup,
    ) -> None:
        super().__init__()
        self.model, self.trained = model, [*model.parameters(), *outside]
        self.outside = nn.ParameterList(parameter for parameter in outside if isinstance(parameter, nn.Parameter))
        others = global_modules(task, model).values()
        self._trained_modules = [module for module in others if not set(outside).isdisjoint(module.parameters())]
        self.needs_gradients = False
        """Whether scoring needs gradients, as a loss on the gradient of its input does."""
        self.place = task.place("compute_loss")
        function = task.module.compute_loss
        if settings.training.compile:
            # With symbolic shapes from the start, the graph in torch's cache serves trials of every batch size.
            function = torch.compile(function, dynamic=True)
        self._compute_loss = partial(function, model, **settings.arguments_of("compute_loss"))
        self.autocast = partial(torch.autocast, process_group.device.type, dtype, enabled=dtype != torch.float32)
        self._mixed, self._is_sharded = dtype != torch.float32, process_group.is_sharded

    @contextlib.contextmanager
    def scoring(self) -> Iterator[None]:
        """Puts all that trains in eval mode. The model stays so until it trains again."""
        modes = {part: part.training for module in self._trained_modules for part in module.modules()}
        for module in (self.model, *self._trained_modules):
            module.eval()
        try:
            yield
        finally:
            for part, training in modes.items():
                part.training = training

    def forward(self, batch: Any, examples: int) -> tuple[torch.Tensor, dict[str, Any], Weight]:
        """The loss, the metrics and the weight. With nothing to learn from, a zero that still reaches the reducer.
        A sharded model gets a batch even then, since the other ranks need this one's shards."""
        if examples or self._is_sharded:
            if self._mixed:
                with self.autocast():
                    result = self._compute_loss(batch)
            else:
                result = self._compute_loss(batch)
            if result is None and not self.model.training:
                return torch.zeros(()), {}, 0.0
            loss, metrics, weight = read_loss(result, examples or 1, self.place)
            if examples and (isinstance(weight, torch.Tensor) or weight):
                return loss, metrics, weight
            if self._is_sharded:
                return loss * 0, {}, 0.0
        return next(parameter for parameter in self.model.parameters() if parameter.requires_grad).sum() * 0, {}, 0.0
