"""A 196-128-64-10 MLP on 50,000 Fashion-MNIST images at half their size. An epoch here is two passes."""

import fashion
from mlp import compute_loss  # noqa: F401
from torch import nn
from torch.utils.data import TensorDataset


def load_data(train_size: int = 50_000, passes: int = 2) -> tuple[TensorDataset, TensorDataset]:
    images, labels = fashion.first(train_size + 4000)
    pixels = nn.functional.avg_pool2d(images / 255, 2).flatten(1)
    training = TensorDataset(pixels[:train_size].repeat(passes, 1), labels[:train_size].repeat(passes))
    return training, TensorDataset(pixels[train_size:], labels[train_size:])


def build_model() -> nn.Module:
    return nn.Sequential(nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))
