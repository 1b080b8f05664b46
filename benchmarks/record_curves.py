"""Records the learning curves that `benchmarks.search` replays: python -m benchmarks.record_curves [TASK...]"""

import csv
import itertools
import math
import sys
from pathlib import Path

import torch

from trainables import train_task
from trainables.failures import Diverged

HERE = Path(__file__).parent
EPOCHS = 9
RATES = [0.0003, 0.0007, 0.0015, 0.0035, 0.008, 0.02, 0.04, 0.1]
WARMUPS = [0, 1, 3, 5]
TASKS = {"mlp": ([32, 64, 128], {}), "cnn": ([32, 64, 128], {"train_size": 5000}), "transformer": ([16, 32, 64], {})}


def record(name: str) -> None:
    batch_sizes, constants = TASKS[name]
    with open(HERE / "curves" / f"{name}.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["learning_rate", "warmup_epochs", "batch_size", *(f"epoch_{n + 1}" for n in range(EPOCHS))])
        for rate, warmup, batch_size in itertools.product(RATES, WARMUPS, batch_sizes):
            parameters = {"learning_rate": rate, "warmup_epochs": warmup, "batch_size": batch_size, **constants}
            try:
                history = train_task(
                    HERE / "tasks" / f"{name}.py", {"epochs": EPOCHS, "verbose": 0}, parameters
                ).history
                losses = [row["val_loss"] for row in history]
            except Diverged:
                losses = [math.nan] * EPOCHS
            writer.writerow([rate, warmup, batch_size, *(f"{loss:.6f}" for loss in losses)])
            file.flush()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in sys.argv[1:] or TASKS:
        record(task)
