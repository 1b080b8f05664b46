"""The first images of Fashion-MNIST (Zalando Research), from Debian's dataset-fashion-mnist."""

import gzip
import os
from pathlib import Path

import numpy as np
import torch

ROOT = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def first(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Images as bytes, of shape (count, 28, 28), and their labels."""
    with (
        gzip.open(ROOT / "train-images-idx3-ubyte.gz") as images,
        gzip.open(ROOT / "train-labels-idx1-ubyte.gz") as labels,
    ):
        pixels = np.frombuffer(images.read(16 + count * 784), np.uint8)[16:]
        classes = np.frombuffer(labels.read(8 + count), np.uint8)[8:]
    return torch.tensor(pixels).view(count, 28, 28), torch.tensor(classes).long()
