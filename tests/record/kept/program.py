"""Uses all that the first release's manual offers from Python. program.txt is what it printed there."""

import sweeps
from trainables import PhaseTrainingConfig, TrainingConfig, get_warmup_cosine_annealing_lr, train_task

sweep = {"task": "kept/task.py", "parameters": {"lr": [0.01, 0.1], "fault": ["none", "nan"]}, "confirm": {"top": 2}}
results = sweeps.run_sweep(sweep, output="out", address=None, overrides={"training.epochs": 3}, fresh=True, keep_trials=False)
opened = sweeps.load_results("out")
print(isinstance(opened, sweeps.Results), results.best.lr, round(results.best.test_loss, 4), opened.straggler)
print(opened.trials.status.tolist(), opened.epochs.val_loss.round(4).tolist(), opened.confirmation["mean"].round(4).tolist())
for table in (opened.trials, opened.epochs, opened.workers, opened.confirmation, opened.nodes):
    print(list(table.columns))
print(list(opened.time.index))
try:
    sweeps.run_sweep({"task": "digits", "run_cap": 0})
except sweeps.SweepError as error:
    print(error.exit_status)
for config in (TrainingConfig(epochs=2, verbose=0), PhaseTrainingConfig(1, 1, 2, 2, 0.01, 2, 4)):
    trained = train_task("kept/task.py", config, {"fault": "none"}, seed=1, device="cpu")
    print(round(trained.history[-1]["val_loss"], 4), trained.model, trained.performance.workers_used)
print(get_warmup_cosine_annealing_lr(0.001, 2, 3, 1).tolist())
