import os
import signal

import torch
from layers import network
from torch.utils.data import TensorDataset


def load_data():
    inputs = torch.linspace(-1, 1, 40)[:, None]
    return [TensorDataset(inputs[start::2], 2 * inputs[start::2]) for start in range(2)]


def build_model(width=4):
    model = network(width)
    model.steps = 0
    return model


def compute_loss(model, batch):
    model.steps += model.training
    if os.environ.get("KILL_AT") == f"{model[0].out_features} {model.steps}":
        os.kill(int(os.environ["DRIVER"]), signal.SIGKILL)
    return (model(batch[0]) - batch[1]).square().mean()
