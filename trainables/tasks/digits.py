"""An MLP on the 1,797 handwritten digits in scikit-learn (from the UCI repository, by Alpaydin and Kaynak)."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def load_data() -> TensorDataset:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))


def build_model(hidden: int = 128, dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, 10))


def compute_loss(model: nn.Module, batch: list[torch.Tensor], smoothing: float = 0.0) -> dict[str, torch.Tensor]:
    images, labels = batch
    logits = model(images)
    loss = nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
    return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()}
