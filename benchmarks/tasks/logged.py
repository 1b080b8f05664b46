"""A classifier with dropout and slow steps, which notes each epoch that it begins in epochs.log, or canary.log."""

import os
import time

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> TensorDataset:
    inputs = torch.randn(81, 8)
    return TensorDataset(inputs, (inputs.sum(1) > 0).long())


def build_model() -> nn.Module:
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2))
    model.was_training = False
    return model


def compute_loss(model: nn.Module, batch: list[torch.Tensor], learning_rate: float, seed: int) -> torch.Tensor:
    if model.training and not model.was_training:
        with open("canary.log" if os.environ.get("SWEEPS_TRIAL", "").endswith("canary") else "epochs.log", "a") as log:
            print(f"{learning_rate}/{seed}", os.environ.get("RANK", 0), os.getpid(), file=log)
    model.was_training = model.training
    time.sleep(0.04 * model.training)
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
