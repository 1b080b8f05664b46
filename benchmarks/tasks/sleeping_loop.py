"""A trial of the built-in loop that only takes time: one update in an epoch."""

import time

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> TensorDataset:
    return TensorDataset(torch.randn(10, 1))


def build_model(index: int) -> nn.Module:
    return nn.Linear(1, 1)


def compute_loss(model: nn.Module, batch: list[torch.Tensor], pause: float) -> torch.Tensor:
    time.sleep(pause * model.training)
    return model(batch[0]).square().mean()
