"""A small CNN with strides in place of pooling, on the ordinary Dataset of cnn.py."""

from cnn import compute_loss, load_data
from torch import nn

__all__ = ["build_model", "compute_loss", "load_data"]


def build_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
    )
