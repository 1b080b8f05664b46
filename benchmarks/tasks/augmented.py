"""The CNN on Fashion-MNIST, with each image cropped, flipped, rotated and jittered in Pillow, as torchvision does."""

import random

import cnn
import fashion
import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data import Dataset

build_model, compute_loss = cnn.build_model, cnn.compute_loss


class Augmented(Dataset):
    def __init__(self, images: torch.Tensor, labels: torch.Tensor, training: bool) -> None:
        self.images, self.labels, self.training = images.numpy(), labels.tolist(), training

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.fromarray(self.images[index])
        if self.training:
            left, top = torch.randint(9, (2,)).tolist()
            image = ImageOps.expand(image, 4).crop((left, top, left + 28, top + 28))
            image = ImageOps.mirror(image) if torch.rand(1) < 0.5 else image
            image = image.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR)
            for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
                image = enhancer(image).enhance(float(torch.empty(1).uniform_(0.8, 1.2)))
        pixels = torch.from_numpy(np.array(image)).unsqueeze(0).float().div(255)
        return pixels.sub(0.286).div(0.353), self.labels[index]


def load_data(train_size: int = 10_000) -> tuple[Augmented, Augmented]:
    images, labels = fashion.first(train_size + train_size // 5)
    return (
        Augmented(images[:train_size], labels[:train_size], training=True),
        Augmented(images[train_size:], labels[train_size:], training=False),
    )
