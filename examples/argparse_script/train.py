"""An ordinary script, which knows nothing of the sweep."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.001)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--epochs", type=int, default=9)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.AdamW(model.parameters(), args.lr)

for epoch in range(1, args.epochs + 1):
    for batch in torch.randperm(1400).split(args.batch_size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        logits = model(images[1400:])
    loss, accuracy = (
        nn.functional.cross_entropy(logits, labels[1400:]),
        (logits.argmax(1) == labels[1400:]).float().mean(),
    )
    print(f"epoch {epoch}  val_loss={loss:.5f}  val_accuracy={accuracy:.4f}")
