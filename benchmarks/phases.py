"""Phase training beside plain training, at equal updates and at equal time: python -m benchmarks.phases"""

import math
from statistics import fmean

import torch

from benchmarks.harness import TASKS
from trainables import train_task

EPOCHS, SEEDS = 5, range(3)
UPDATES = math.ceil(10_000 / 64)


def measure(task: str, label: str, **config: object) -> float:
    training = {"epochs": EPOCHS, "batch_size": 64, "learning_rate": 3e-3, "verbose": 0, **config}
    results = [train_task(TASKS / f"{task}.py", training, seed=seed, device="cpu") for seed in SEEDS]
    losses = [result.history[-1]["val_loss"] for result in results]
    seconds = min(result.performance.total_time_secs for result in results)  # the least disturbed
    print(
        f"{task}, {label}: val_loss {fmean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f}), {seconds:.2f} s",
        flush=True,
    )
    return seconds


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in ("mlp", "cnn"):
        share = measure(name, "phases", phases=True) / measure(name, "plain, equal updates")
        measure(name, f"plain, equal time ({share:.0%} of the updates)", steps_per_epoch=round(UPDATES * share))
