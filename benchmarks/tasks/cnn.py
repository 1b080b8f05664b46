"""A small CNN on Fashion-MNIST, behind an ordinary Dataset that converts one image at a time."""

import fashion
import torch
from torch import nn
from torch.utils.data import Dataset


class Images(Dataset):
    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.images, self.labels = images, labels.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.images[index].unsqueeze(0) / 255, self.labels[index]


def load_data(train_size: int = 10_000) -> tuple[Images, Images]:
    images, labels = fashion.first(train_size + train_size // 5)
    return Images(images[:train_size], labels[:train_size]), Images(images[train_size:], labels[train_size:])


def build_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
    )


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
