"""The reference task: a 784-128-10 MLP on 10,000 Fashion-MNIST images held as tensors."""

import fashion
import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> tuple[TensorDataset, TensorDataset]:
    images, labels = fashion.first(12_000)
    pixels = images.flatten(1) / 255
    return TensorDataset(pixels[:10_000], labels[:10_000]), TensorDataset(pixels[10_000:], labels[10_000:])


def build_model() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
