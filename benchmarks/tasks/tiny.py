"""A trial that takes about a millisecond, so that all the time is overhead."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> tuple[TensorDataset, TensorDataset]:
    inputs = torch.randn(96, 8, generator=torch.Generator().manual_seed(0))
    targets = inputs.sum(1, keepdim=True)
    return TensorDataset(inputs[:64], targets[:64]), TensorDataset(inputs[64:], targets[64:])


def build_model() -> nn.Module:
    return nn.Linear(8, 1)


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return nn.functional.mse_loss(model(batch[0]), batch[1])
