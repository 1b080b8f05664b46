"""Uses what the second release's manual added for Python. program_2.txt is what it printed there."""

import torch
from task import build_model, compute_loss, load_data

import sweeps
from trainables.ray_train import train_loop_per_worker


class Heard:
    def __init__(self):
        self.ends, self.epochs = [], 0

    def on_report(self, trial, metrics):
        self.epochs += "epoch" in metrics

    def on_trial_end(self, trial):
        self.ends.append((trial.id, trial.status, trial.parameters))


def train(report, x):
    for epoch in range(1, 4):
        report({"val_loss": (x - 3) ** 2 + 1 / epoch, "size": x})


sweep = {
    "task": {"load_data": load_data, "build_model": build_model, "compute_loss": compute_loss},
    "parameters": {"lr": [0.01, 0.1]},
    "baseline": {"lr": 0.001},
    "average_over": {"seed": [0, 1]},
    "training": {"epochs": 2, "evaluations_per_epoch": 2, "batch_size": 4, "ema_decay": 0.5},
    "resources": {"max_concurrent": 1},
}
heard = Heard()
results = sweeps.run_sweep(sweep, output="out", retry_failed=True, salvage=True, callbacks=[heard])
print(sorted(heard.ends), heard.epochs, results.best_params, results.epochs.val_loss.round(4).tolist())
print(round(results.load_model()(torch.ones(1)).item(), 4))
for table in (results.trials, results.epochs, results.workers):
    print(list(table.columns))
limited = sweeps.run_sweep({"task": train, "parameters": {"x": [1, 2, 3]}, "require": ["size <= 2"]}, output="own")
print(limited.best_params, sweeps.log({"outside": 1}), callable(train_loop_per_worker))
