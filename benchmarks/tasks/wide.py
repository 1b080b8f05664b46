"""A stack of square layers on made-up data, as large as it is asked to be."""

import psutil
import torch
import torch.distributed.fsdp  # so that the memory after the imports is the same under both strategies
from torch import nn
from torch.utils.data import TensorDataset

WIDTH = 1024


def load_data(examples: int = 64) -> tuple[TensorDataset, TensorDataset]:
    return TensorDataset(torch.randn(examples, WIDTH)), TensorDataset(torch.randn(16, WIDTH))


def build_model(millions: int) -> nn.Module:
    before = psutil.Process().memory_info().rss / 2**20
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(round(millions * 1e6 / WIDTH**2))))
    model.imports_mb = before
    return model


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> dict[str, object]:
    return {"loss": (model(batch[0]) - batch[0]).square().mean(), "imports_mb": model.imports_mb}
