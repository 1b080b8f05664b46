"""Rebuilding a trial's model. Unlike the rest of the results, this imports torch and runs the task's code."""

import contextlib
import copy
import warnings
from pathlib import Path
from typing import Any

import torch

from sweeps.errors import InputError
from sweeps.record.checkpoints import STATE
from sweeps.record.keeper import MissingWeights, read_export, read_weights, scoring_checkpoint
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.spec.reading.document import FUNCTIONS
from sweeps.spec.schema import SweepFile
from sweeps.spec.task.functions import as_task
from trainables.data.datasets import load_datasets
from trainables.failures import TaskError
from trainables.loop.checkpoint import Misfit, state_for
from trainables.optim.frozen import forbid_repacking
from trainables.runtime.randomness import OwnRandomness
from trainables.saving import load
from trainables.state.attributes import Attributes, model_namespaces
from trainables.state.task_state import names_of, restore_buffers, walk_model
from trainables.task.loading import IMPORT_SEED, load_task
from trainables.task.routing import Settings


def load_model(folder: Folder, file: SweepFile, trial: Trial, functions: dict[str, Any] | None) -> torch.nn.Module:
    try:
        weights = read_export(folder, trial) or read_weights(folder, trial)
    except MissingWeights as error:
        raise InputError(f"{error}. Only the best checkpoints.keep_top trials keep theirs.") from None
    if weights is None or file.task is None:
        raise InputError(
            f"only the built-in loop gives a model. Load what {trial.id} saved from its own folder, "
            f"{folder.show(f'{TRIAL_DIRS}/{trial.id}')}. For the winner, that is `best_dir`."
        )
    if file.task == FUNCTIONS and functions is None:
        raise InputError(
            "this sweep's task was given as functions. "
            "Call run_sweep with them again, which trains nothing, and use what it returns."
        )
    joined = bool(trial.is_refit and file.refit and file.refit.with_validation)
    settings, workdir = Settings.from_json(trial.settings), Path(file.workdir)
    try:
        with contextlib.chdir(workdir if workdir.is_dir() else "."), OwnRandomness(IMPORT_SEED).active():
            task = as_task(functions) if functions else load_task(file.task, workdir)
            arguments = settings.arguments_of("build_model")
            if task.signatures["build_model"].supplied:
                arguments["train_set"] = load_datasets(task, settings, joined).train
            with OwnRandomness(settings.seed).active():  # for buffers that are drawn and not saved
                model = task.module.build_model(**arguments)
    except TaskError as error:
        raise InputError(str(error)) from None
    model = _own_copy(model).to("cpu")  # which, unlike .cpu(), makes bitsandbytes quantize its layers
    try:
        model.load_state_dict(state_for(model, load(weights)), strict=False)
    except (Misfit, RuntimeError) as error:
        raise InputError(
            f"the weights of {trial.id} do not fit what build_model gives now ({error}). Undo the edit."
        ) from None
    forbid_repacking(model)
    _restore_state(model, folder, trial)
    return model.eval()


def _own_copy(model: torch.nn.Module) -> torch.nn.Module:
    """A layer that the task made at its import is shared with every other model that is built from it."""
    attributes = (value for module in model.modules() for value in vars(module).values())
    # deepcopy refuses a computed tensor, such as the weight under `weight_norm`.
    computed = (value for value in attributes if isinstance(value, torch.Tensor) and not value.is_leaf)
    return copy.deepcopy(model, {id(value): value.detach().clone() for value in computed})


def _restore_state(model: torch.nn.Module, folder: Folder, trial: Trial) -> None:
    """The task's globals are left alone, since every model that is built from the task shares them."""
    saved = scoring_checkpoint(trial)
    if saved is None or STATE not in saved.files or not (state := load(saved.read(folder, STATE))[0]):
        return
    Attributes(model_namespaces(model)).restore(state["attributes"], torch.device("cpu"))
    restore_buffers(model, state["buffers"], torch.device("cpu"))
    now = walk_model(model)[1]
    places = (place for place in state["of_model"] if place[-1] != "requires_grad")
    if lacking := names_of(place for place in places if now.get(place) != state["changes"][place]):
        message = f"The model of {trial.id} lacks the values that training gave {lacking}, so it may score otherwise."
        warnings.warn(message, stacklevel=4)
