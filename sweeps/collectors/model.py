"""Rebuilding a trial's model. Unlike the rest of the results, this imports torch and runs the task's code."""

import contextlib
import copy
from pathlib import Path
from typing import Any

import torch

from sweeps.errors import InputError
from sweeps.record.keeper import MissingWeights, read_export, read_weights
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.spec.reading.document import FUNCTIONS
from sweeps.spec.schema import SweepFile
from sweeps.spec.task.functions import as_task
from trainables.data.datasets import load_datasets
from trainables.failures import TaskError
from trainables.loop.checkpoint import Misfit, state_for
from trainables.runtime.randomness import OwnRandomness
from trainables.saving import load
from trainables.task.loading import IMPORT_SEED, load_task
from trainables.task.routing import Settings


def load_model(folder: Folder, file: SweepFile, trial: Trial, functions: dict[str, Any] | None) -> torch.nn.Module:
    try:
        weights = read_export(folder, trial) or read_weights(folder, trial)
    except MissingWeights as error:
        raise InputError(f"{error}. Only the best checkpoints.keep_top trials keep theirs.") from None
    if weights is None or file.task is None:
        raise InputError(
            f"{trial.id} has no weights: only the built-in loop saves them. A loop of your own can use its trial_dir."
        )
    if file.task == FUNCTIONS and functions is None:
        raise InputError(
            "this sweep's task was given as functions. "
            "Call run_sweep with them again, which trains nothing, and use what it returns."
        )
    settings, workdir = Settings.from_json(trial.settings), Path(file.workdir)
    try:
        with contextlib.chdir(workdir if workdir.is_dir() else "."), OwnRandomness(IMPORT_SEED).active():
            task = as_task(functions) if functions else load_task(file.task, workdir)
            arguments = settings.arguments_of("build_model")
            if task.signatures["build_model"].supplied:
                arguments["train_set"] = load_datasets(task, settings).train
            with OwnRandomness(settings.seed).active():  # for buffers that are drawn and not saved
                model = task.module.build_model(**arguments)
    except TaskError as error:
        raise InputError(str(error)) from None
    # A layer that the task made at its import is shared with every other model that is built from it.
    model = copy.deepcopy(model).cpu()
    try:
        model.load_state_dict(state_for(model, load(weights)))
    except (Misfit, RuntimeError) as error:
        raise InputError(
            f"the weights of {trial.id} do not fit what build_model gives now ({error}). Undo the edit."
        ) from None
    return model.eval()
