"""A two-layer CNN on Fashion-MNIST (Zalando Research). The last 6,000 training images validate."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset


def read(root: str, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def array(kind: str, header: int) -> torch.Tensor:
        with gzip.open(Path(root, f"{part}-{kind}-ubyte.gz")) as file:
            return torch.tensor(np.frombuffer(file.read(), np.uint8, offset=header))

    return array("images-idx3", 16).view(-1, 1, 28, 28), array("labels-idx1", 8).long()


def load_data(root: str = "/usr/share/datasets/fashion-mnist") -> tuple[TensorDataset, ...]:
    images, labels = read(root, "train")
    train, validation = TensorDataset(images[:-6000], labels[:-6000]), TensorDataset(images[-6000:], labels[-6000:])
    return train, validation, TensorDataset(*read(root, "t10k"))


def build_model(channels: int = 16, dropout: float = 0.1) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(channels, 2 * channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * channels * 7 * 7, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10)),
    )
    return model.to(memory_format=torch.channels_last)


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    images, labels = batch
    logits = model((images - 73.0) / 90.0)
    return {
        "loss": nn.functional.cross_entropy(logits, labels),
        "accuracy": (logits.argmax(1) == labels).float().mean(),
    }
