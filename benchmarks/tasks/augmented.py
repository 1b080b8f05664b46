"""The CNN on Fashion-MNIST, each image cropped, flipped, rotated, jittered, blurred and partly erased."""

import random

import cnn
import fashion
import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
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
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 0.6)))
        pixels = torch.from_numpy(np.array(image)).unsqueeze(0).float().div(255)
        if self.training and torch.rand(1) < 0.5:
            left, top, width, height = torch.randint(2, 14, (4,)).tolist()
            pixels[:, top : top + height, left : left + width] = torch.rand(1, height, width)
        return pixels.sub(0.286).div(0.353), self.labels[index]


def load_data(train_size: int = 10_000) -> tuple[Augmented, Augmented]:
    images, labels = fashion.first(train_size + train_size // 5)
    return (
        Augmented(images[:train_size], labels[:train_size], training=True),
        Augmented(images[train_size:], labels[train_size:], training=False),
    )
