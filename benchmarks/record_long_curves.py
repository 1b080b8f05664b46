"""Records curves of raw and of averaged weights for a longer task: python -m benchmarks.record_long_curves"""

import csv
import math
from concurrent.futures import ProcessPoolExecutor

import torch
from scipy.stats import qmc

from benchmarks.harness import ROOT, TASKS
from trainables.failures import Diverged
from trainables.loop.averaged_scores import AveragedScores
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare

STEPS = range(1, 10)


def record(position: list[float]) -> list[float]:
    torch.set_num_threads(1)
    rate, decay = 10 ** (3 * position[0] - 3), 10 ** (4 * position[1] - 6)
    warmup, batch_size = 0.4 * position[2], round(2 ** (6 + 2 * position[3]))
    config = {"epochs": len(STEPS), "learning_rate": rate, "batch_size": batch_size, "validation": {"batch_size": 4000}}
    config |= {"optimizer": {"name": "sgd", "momentum": 0.9, "weight_decay": decay}}
    config |= {"schedule": {"name": "smooth_cosine", "warmup_ratio": warmup, "eta_min": 0}}
    trainer = Trainer(*prepare(TASKS / "long_mlp.py", config, {}, 0), ProcessGroup(torch.device("cpu")))
    scores = AveragedScores(trainer, "val_loss", STEPS)
    try:
        rows = [scores.advance().metrics for _ in STEPS]
    except Diverged:
        rows = [{}] * len(STEPS)
    curves = (row.get(name, math.nan) for name in ("val_loss", "val_loss_averaged") for row in rows)
    return [rate, decay, warmup, batch_size, *curves]


if __name__ == "__main__":
    (folder := ROOT / "benchmarks/curves/long").mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool, open(folder / "long_mlp.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["lr", "wd", "warmup_share", "bs", *(f"{kind}_{n}" for kind in ("raw", "ema") for n in STEPS)])
        rows = pool.map(record, qmc.Sobol(4, seed=0).random(64).tolist())
        writer.writerows([f"{value:.6g}" for value in row] for row in rows)
