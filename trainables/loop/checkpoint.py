"""A trainer's state in three parts: the weights that were scored, the task's own state, and the loop's progress."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from trainables.failures import TaskError
from trainables.loop.trainer import Trainer
from trainables.optim.frozen import checksum_of, has_checksum, quantized_entries
from trainables.parallel.process_group import local_part
from trainables.saving import dump, load, snapshot
from trainables.state.task_state import restore_buffers

_BESIDE = "__beside__"  # in a weights file that is not a plain state_dict


class Misfit(TaskError):
    """The saved weights are not those of this model."""


def is_plain(trainer: Trainer, whole: bool = False) -> bool:
    """Whether `copy_weights` gives just the model's state_dict."""
    return not trainer.outside and (whole or not trainer.frozen)


def copy_model(trainer: Trainer, left_out: Iterable[str] = ()) -> dict[str, Any]:
    """The model's state_dict, on the host. All ranks of a sharded model call this, and only rank 0 gets its values."""
    weights = trainer.model.state_dict()
    for name in left_out:
        del weights[name]
    if sharded := _sharded(trainer):
        sharded.gather_weights(trainer.model, weights)
        return weights
    return snapshot(weights)


def copy_weights(trainer: Trainer, whole: bool = False) -> dict[str, Any]:
    """As `copy_model`, with the optimizer's parameters outside the model. Unless `whole`, it leaves out the frozen
    weights that are still as build_model gives them."""
    weights = copy_model(trainer, left_out := {} if whole else trainer.still_frozen())
    if not is_plain(trainer, whole):
        weights[_BESIDE] = {"left_out": left_out, "outside": snapshot(trainer.outside)}
    return weights


def copy_progress(trainer: Trainer) -> dict[str, Any]:
    """Of a sharded model, this rank's own. Random state is not among it: training reseeds after each evaluation."""
    hooks = {type(hook).__name__: state for hook in trainer.hooks if (state := hook.state_dict())}
    progress = {"epoch": trainer.step, "updater": trainer.updater.state_dict(), "hooks": hooks}
    return snapshot(sharded.own_shards(progress) if (sharded := _sharded(trainer)) else progress)


def progress_file(trainer: Trainer) -> str:
    rank = trainer.process_group.rank if _sharded(trainer) else 0
    return f"progress.rank{rank}.pt" if rank else "progress.pt"


def _sharded(trainer: Trainer) -> Any:
    """The trainer's ShardedGroup, if it has one."""
    return trainer.process_group if trainer.process_group.is_sharded else None


def gather_states(trainer: Trainer) -> list[dict[str, Any]]:
    """The task's state on each rank. All ranks call this. Copy the result before training goes on."""
    with trainer.process_group.together():
        state = trainer.state.state_dict()
        state = load(dump(state)) if state and trainer.process_group.size > 1 else state  # which moves it to the CPU
    return trainer.process_group.gather(state)


def state_for(model: nn.Module, weights: dict[str, Any], frozen: dict[str, str] | None = None) -> dict[str, Any]:
    """What must be loaded, not strictly, into the model as build_model returns it. `frozen` has the checksums of
    a sharded model's whole weights."""
    own, state = model.state_dict(), copy.copy(weights)  # which keeps the modules' versions
    left_out = state.pop(_BESIDE, {}).get("left_out", {})
    for name, checksum in left_out.items():
        is_known = (frozen or {}).get(name) == checksum
        if not (is_known or (name in own and has_checksum(local_part(own[name]), checksum))):
            raise Misfit(f"build_model now gives other values for the frozen {name}")
    for name in own.keys() ^ {*state, *left_out}:
        raise Misfit(f"it does not fit the model at {name}")
    for name, value in state.items():
        sized = isinstance(own[name], torch.Tensor) and not torch.nn.parameter.is_lazy(own[name])
        if sized and value.shape != own[name].shape:
            raise Misfit(f"it does not fit the model at {name}")
    for name in quantized_entries(model) & state.keys():  # a quantized layer cannot load what it saves
        if checksum_of(state.pop(name)) != checksum_of(own[name]):
            raise Misfit(f"build_model now gives other values for the quantized {name}")
    return state


def check(trainer: Trainer, weights: dict[str, Any]) -> dict[str, Any]:
    """Raises Misfit, or gives what `state_for` does."""
    if [each.shape for each in _outside(weights)] != [parameter.shape for parameter in trainer.outside]:
        raise Misfit("it does not fit the optimizer's parameters outside the model")
    return state_for(trainer.model, weights, trainer.frozen if _sharded(trainer) else None)


def _outside(weights: dict[str, Any]) -> list[torch.Tensor]:
    return weights.get(_BESIDE, {}).get("outside", [])


def restore(
    trainer: Trainer, weights: dict[str, Any], progress: dict[str, Any] | None = None, states: list[Any] | None = None
) -> None:
    """`states` are those of `gather_states`. Without `progress`, the trainer can only score."""
    device = trainer.process_group.device
    if progress is not None:
        trainer.windows.seek(progress["epoch"])
    if sharded := _sharded(trainer):
        sharded.load_weights(trainer.model, check(trainer, weights))
        progress = sharded.from_shards(progress)
    else:
        trainer.model.load_state_dict(check(trainer, weights), strict=False)
    for parameter, saved in zip(trainer.outside, _outside(weights), strict=True):
        parameter.data.copy_(saved)
    if state := own_part(trainer, states):
        trainer.state.load_state_dict(state, device)
    if progress is None:
        return
    trainer.step, hooks = progress["epoch"], progress.get("hooks", {})
    trainer.updater.load_state_dict(progress["updater"])
    restore_buffers(trainer.model, progress.get("buffers", {}), device)  # record formats 1 and 2 keep these two here
    trainer.state.load_counters(hooks.get("Counters", {}).get("changed", []))
    for hook in trainer.hooks:
        if state := hooks.get(type(hook).__name__):
            hook.load_state_dict(state)


def own_part(trainer: Trainer, by_rank: list[Any] | None) -> Any:
    return by_rank[trainer.process_group.rank % len(by_rank)] if by_rank else {}
