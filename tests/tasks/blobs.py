"""A small classifier, which misbehaves on request."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data(size=65, held_out=21, test=False):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(size + 2 * held_out, 6, generator=generator)
    labels = (inputs @ torch.randn(6, 3, generator=generator)).argmax(1)
    parts = zip(inputs.split([size, held_out, held_out]), labels.split([size, held_out, held_out]), strict=True)
    return tuple(TensorDataset(*part) for part in parts)[: 2 + test]


def build_model(hidden=8, dropout=0.0, label: str = ""):
    model = nn.Sequential(nn.Linear(6, hidden), nn.Tanh(), nn.Dropout(dropout), nn.Linear(hidden, 3))
    model.steps = 0
    return model


def misbehave(fault, loss):
    if fault == "raise":
        raise ValueError("planted error")
    if fault == "memory":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if fault == "die" or (fault == "die_once" and not Path("died").exists()):
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return loss * float("nan") if fault == "nan" else loss


def compute_loss(model, batch, fault="none", fault_step=1, rank=0, delay=0.0, offset=0.0):
    inputs, labels = batch
    logits = model(inputs)
    loss = nn.functional.cross_entropy(logits, labels) + offset
    model.steps += model.training
    if model.training and rank == (torch.distributed.get_rank() if torch.distributed.is_initialized() else 0):
        if delay:
            time.sleep(delay)
        if model.steps >= fault_step:
            loss = misbehave(fault, loss)
    return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()}
