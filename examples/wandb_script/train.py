"""A script written for a Weights & Biases sweep."""

import torch
import wandb
from sklearn.datasets import load_digits
from torch.nn import functional

with wandb.init(project="digits", config={"learning_rate": 0.1, "weight_decay": 0.0, "epochs": 9}) as run:
    data = load_digits()
    images, labels = torch.tensor(data.data).float() / 16, torch.tensor(data.target)
    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.Adam(model.parameters(), run.config.learning_rate, weight_decay=run.config.weight_decay)
    for _ in range(run.config.epochs):
        for start in range(0, 1400, 100):
            loss = functional.cross_entropy(model(images[start : start + 100]), labels[start : start + 100])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"train_loss": loss})
        run.log({"val_loss": functional.cross_entropy(model(images[1400:]), labels[1400:])})
