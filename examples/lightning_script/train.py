"""An ordinary Lightning script. It knows nothing of the sweep."""

import argparse

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Classifier(lightning.LightningModule):
    def __init__(self, learning_rate: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", nn.functional.cross_entropy(self.network(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams.learning_rate)


parser = argparse.ArgumentParser()
parser.add_argument("--learning_rate", type=float, default=1e-3)
parser.add_argument("--max_epochs", type=int, default=9)
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()

lightning.seed_everything(given.seed)
images, labels = load_digits(return_X_y=True)
digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
training, validation = random_split(digits, [0.8, 0.2], torch.Generator().manual_seed(0))
trainer = lightning.Trainer(max_epochs=given.max_epochs, devices=1, enable_progress_bar=False)
loaders = DataLoader(training, batch_size=2), DataLoader(validation, 512)
trainer.fit(Classifier(given.learning_rate), *loaders)
