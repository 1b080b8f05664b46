"""700 MB of tensors, and next to no training."""

import time

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> tuple[TensorDataset, TensorDataset]:
    inputs = torch.randn(175_000, 1000)
    return TensorDataset(inputs[100:]), TensorDataset(inputs[:100])


def build_model() -> nn.Module:
    return nn.Linear(1000, 1)


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    time.sleep(0.01)
    return model(batch[0]).square().mean()
