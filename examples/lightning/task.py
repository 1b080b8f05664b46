"""An ordinary Lightning script. Only `Report` and the arguments of `train` are there for the sweep."""

from collections.abc import Callable
from pathlib import Path

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Classifier(lightning.LightningModule):
    def __init__(self, hidden: int, learning_rate: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        logits = self.network(batch[0])
        self.log("val_loss", nn.functional.cross_entropy(logits, batch[1]))
        self.log("val_accuracy", (logits.argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams.learning_rate)


class Report(lightning.Callback):
    def __init__(self, report: Callable[[dict], None]) -> None:
        self.report = report

    def on_validation_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if not trainer.sanity_checking:
            self.report(trainer.callback_metrics)


def train(
    report: Callable[[dict], None],
    trial_dir: Path,
    learning_rate: float = 1e-3,
    batch_size: int = 32,
    hidden: int = 64,
    epochs: int = 9,
) -> None:
    images, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
    training, validation = random_split(digits, [0.8, 0.2], torch.Generator().manual_seed(0))
    trainer = lightning.Trainer(
        max_epochs=epochs, devices=1, default_root_dir=trial_dir, callbacks=[Report(report)], enable_progress_bar=False
    )
    loaders = DataLoader(training, batch_size, shuffle=True), DataLoader(validation, 512)
    trainer.fit(Classifier(hidden, learning_rate), *loaders)
