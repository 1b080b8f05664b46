"""A short Lightning script, whose imports take longer than its training."""

import argparse

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.network, self.lr = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), lr

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        print(f"val_loss={self.training_step(batch).item()}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    lightning.seed_everything(0)
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    loaders = (
        DataLoader(TensorDataset(images[:1400], labels[:1400]), 32),
        DataLoader(TensorDataset(images[1400:], labels[1400:]), 400),
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    lightning.Trainer(max_epochs=5, **quiet).fit(Classifier(parser.parse_args().lr), *loaders)
