"""A trainer's state as two files: the weights that were scored, and all else that training goes on from."""

import copy
from typing import Any

import torch
from torch import nn

from trainables.failures import TaskError
from trainables.loop.trainer import Trainer
from trainables.optim.frozen import checksum_of
from trainables.saving import dump

_BESIDE = "__beside__"  # in a weights file that is not a plain state_dict


class Misfit(TaskError):
    """The saved weights are not those of this model."""


def is_plain(trainer: Trainer, whole: bool = False) -> bool:
    """Whether `dump_weights` gives just the model's state_dict."""
    return not trainer.outside and (whole or not trainer.frozen)


def dump_model(model: nn.Module) -> bytes:
    """The model's plain state_dict, on the CPU."""
    return dump(_on_cpu(model.state_dict()))


def dump_weights(trainer: Trainer, whole: bool = False) -> bytes:
    """With the optimizer's parameters outside the model. Unless `whole`, without the frozen weights that are still
    as build_model gives them."""
    if is_plain(trainer, whole):
        return dump_model(trainer.model)
    weights, frozen = trainer.model.state_dict(), {} if whole else trainer.frozen
    left_out = {name: each for name, each in frozen.items() if name in weights and checksum_of(weights[name]) == each}
    for name in left_out:
        del weights[name]
    weights[_BESIDE] = {"left_out": left_out, "outside": [parameter.detach().cpu() for parameter in trainer.outside]}
    return dump(_on_cpu(weights))


def _on_cpu(weights: dict[str, Any]) -> dict[str, Any]:
    for name, value in weights.items():
        if isinstance(value, torch.Tensor):
            weights[name] = value.cpu()
    return weights


def dump_progress(trainer: Trainer) -> bytes:
    """Random state is not among it, since training reseeds after each evaluation."""
    # Buffers that are not persistent are missing from the state_dict, yet training may have changed them.
    saved = trainer.model.state_dict().keys()
    buffers = {name: buffer for name, buffer in trainer.model.named_buffers() if name not in saved}
    hooks = {type(hook).__name__: state for hook in trainer.hooks if (state := hook.state_dict())}
    return dump({"epoch": trainer.step, "updater": trainer.updater.state_dict(), "buffers": buffers, "hooks": hooks})


def state_for(model: nn.Module, weights: dict[str, Any]) -> dict[str, Any]:
    """The state_dict that a weights file stands for, given the model as build_model returns it."""
    own, state = model.state_dict(), copy.copy(weights)  # which keeps the modules' versions
    for name, checksum in state.pop(_BESIDE, {}).get("left_out", {}).items():
        if name not in own or checksum_of(own[name]) != checksum:
            raise Misfit(f"build_model now gives other values for the frozen {name}")
        state[name] = own[name]
    for name in own.keys() ^ state.keys():
        raise Misfit(f"it does not fit the model at {name}")
    for name, value in own.items():
        sized = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
        if sized and value.shape != state[name].shape:
            raise Misfit(f"it does not fit the model at {name}")
    return state


def check(trainer: Trainer, weights: dict[str, Any]) -> dict[str, Any]:
    """Raises Misfit, or gives the model's state_dict."""
    if [each.shape for each in _outside(weights)] != [parameter.shape for parameter in trainer.outside]:
        raise Misfit("it does not fit the optimizer's parameters outside the model")
    return state_for(trainer.model, weights)


def _outside(weights: dict[str, Any]) -> list[torch.Tensor]:
    return weights.get(_BESIDE, {}).get("outside", [])


def restore(trainer: Trainer, weights: dict[str, Any], progress: dict[str, Any] | None = None) -> None:
    trainer.model.load_state_dict(check(trainer, weights))
    for parameter, saved in zip(trainer.outside, _outside(weights), strict=True):
        parameter.data.copy_(saved)
    if progress is None:
        return
    trainer.step = progress["epoch"]
    trainer.updater.load_state_dict(progress["updater"])
    for name, buffer in progress["buffers"].items():
        owner, _, attribute = name.rpartition(".")
        setattr(trainer.model.get_submodule(owner), attribute, buffer.to(trainer.process_group.device))
    for hook in trainer.hooks:
        if state := progress.get("hooks", {}).get(type(hook).__name__):
            hook.load_state_dict(state)
