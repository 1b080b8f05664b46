import torch
from torch.utils.data import TensorDataset


def load_data():
    inputs = torch.linspace(-1, 1, 40)[:, None]
    return [TensorDataset(inputs[start::3], 2 * inputs[start::3]) for start in range(3)]


def build_model(fault="none"):
    if fault == "raise":
        raise ValueError("planted error")
    return torch.nn.Linear(1, 1)


def compute_loss(model, batch, fault="none"):
    return (model(batch[0]) - batch[1]).square().mean() * (float("nan") if fault == "nan" else 1)
