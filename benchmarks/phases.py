"""Phase training beside plain training, at equal updates and at equal time: python -m benchmarks.phases"""

import math
from statistics import fmean, median

import torch

from benchmarks.harness import TASKS
from trainables import train_task

SEEDS = range(3)
UPDATES = math.ceil(10_000 / 64)
Run = tuple[float, float]  # the last validation loss, and seconds


def run(task: str, seed: int, **config: object) -> Run:
    training = {"epochs": 5, "batch_size": 64, "learning_rate": 3e-3, "verbose": 0, **config}
    result = train_task(TASKS / f"{task}.py", training, seed=seed, device="cpu")
    return result.history[-1]["val_loss"], result.performance.total_time_secs


def show(label: str, runs: list[Run]) -> None:
    losses, seconds = zip(*runs, strict=True)
    print(f"{label}: val_loss {fmean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f}), {median(seconds):.2f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in ("mlp", "cnn"):
        pairs = [(run(task, seed, phases=True), run(task, seed)) for seed in SEEDS]  # in alternation
        share = median(phased[1] / plain[1] for phased, plain in pairs)
        show(f"{task}, phases", [phased for phased, _ in pairs])
        show(f"{task}, plain, equal updates", [plain for _, plain in pairs])
        shorter = [run(task, seed, steps_per_epoch=round(UPDATES * share)) for seed in SEEDS]
        show(f"{task}, plain, equal time ({share:.0%} of the updates)", shorter)
