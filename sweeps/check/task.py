"""The task that the checks train: a small CNN on made-up images, which misbehaves on request."""

import os
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

_DEVICE = os.environ.get("SWEEPS_CHECK_DEVICE", "cpu")


def load_data(on_device: bool = False, examples: int = 320) -> TensorDataset:
    images = torch.randn(examples, 1, 8, 8)
    labels = (images[:, 0, :4].mean((1, 2)) > 0).long()
    return TensorDataset(*(each.to(_DEVICE if on_device else "cpu") for each in (images, labels)))


def build_model(dropout: float = 0.0, width: int = 8) -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, width, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(dropout), nn.Linear(36 * width, 2))


def compute_loss(model: nn.Module, batch: Any, take_share: float = 0.0, bad_label: bool = False) -> dict[str, Any]:
    images, labels = batch
    if take_share:
        whole = torch.cuda.mem_get_info()[1] if images.is_cuda else 2**50
        torch.empty(int(whole * take_share), dtype=torch.uint8, device=images.device)
    loss = nn.functional.cross_entropy(model(images), labels + 9 * bad_label)
    return {"loss": loss, "gpus_seen": torch.cuda.device_count()}
