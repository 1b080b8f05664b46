"""Runs a task briefly, as a script that notes its options and logs its metrics: python -m sweeps.init.task task.py"""

import json
import sys
import tempfile
from pathlib import Path

from sweeps.worker.hooks import log
from sweeps.worker.hooks.surveying import note_options
from trainables.config.training import TrainingConfig
from trainables.failures import TaskError
from trainables.task.loading import load_task
from trainables.task.routing import Router
from trainables.task.train_function import EpochsTo, run_train_function

_UPDATES = 2


def main(name: str) -> None:
    task = load_task(name, Path.cwd())
    arguments = (pair for signature in task.signatures.values() for pair in signature.arguments.items())
    options = {argument: json.loads(about.default) for argument, about in arguments if about.default}
    if task.train_function and task.signatures["train"].takes_config:
        raise TaskError(f"{task.place('train')} takes a dict, whose keys only you know. Write the sweep file by hand.")
    if task.train_function:
        note_options("task", options)
        with tempfile.TemporaryDirectory() as folder:
            settings = Router(task.signatures).settle({}, {}, 0)
            log(run_train_function(task, settings, Path(folder), EpochsTo(lambda _, metrics: log(metrics))))
        return
    from trainables.standalone import train_task

    config = TrainingConfig()
    ours = {"learning_rate": config.learning_rate} if not {"lr", "learning_rate"} & options.keys() else {}
    ours |= {} if "build_optimizer" in task.signatures else {"weight_decay": config.optimizer.decay}
    ours |= {} if "build_scheduler" in task.signatures else {"warmup_ratio": 0.0}
    note_options("loop", ours | options)
    for row in train_task(task.module, {"epochs": 1, "steps_per_epoch": _UPDATES, "verbose": 0}).history:
        log(row)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except TaskError as error:
        sys.exit(str(error))
