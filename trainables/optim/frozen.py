"""The parts of a model that do not train."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from trainables.hooks import Hook

_WORTH_LEAVING_OUT = 2**20  # bytes


def keeps_statistics(module: nn.Module) -> bool:
    return getattr(module, "track_running_stats", False) and getattr(module, "running_mean", None) is not None


def _is_frozen(module: nn.Module) -> bool:
    trains = [parameter.requires_grad for parameter in module.parameters()]
    return bool(trains) and not any(trains)


def _kept_in_eval(module: nn.Module, singled_out: bool = False) -> Iterator[nn.Module]:
    """A model that comes wholly in eval mode, as from_pretrained gives it, says nothing about its dropout."""
    if not module.training and (
        (singled_out and (_is_frozen(module) or keeps_statistics(module)))
        or (keeps_statistics(module) and _is_frozen(module))
    ):
        yield from (each for each in module.modules() if not each.training)
        return
    for child in module.children():
        yield from _kept_in_eval(child, module.training)


class TrainingMode(Hook):
    """Puts the model in training mode, but for what `build_model` froze and left in eval mode."""

    def __init__(self, model: nn.Module, notices: list[str]) -> None:
        self._model, self._kept = model, list(_kept_in_eval(model))
        self.before_training()
        for name, module in model.named_modules():
            if module.training and keeps_statistics(module) and _is_frozen(module):
                notices.append(
                    f"The weights of the {type(module).__name__} `{name}` are frozen, but its running statistics still "
                    "move. To freeze those too, call .eval() on it in build_model."
                )
                break

    def before_training(self) -> None:
        self._model.train()
        for module in self._kept:
            module.training = False


def checksum_of(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)


def frozen_checksums(model: nn.Module) -> dict[str, int]:
    """Of the frozen weights, by their name in the state_dict, if they are most of the model."""
    saved: dict[str, Any] = model.state_dict(keep_vars=True)
    plain = {name: each for name, each in saved.items() if type(each) is nn.Parameter and each.layout == torch.strided}
    frozen = {name: each for name, each in plain.items() if not each.requires_grad}
    size = sum(each.nbytes for each in frozen.values())
    if size < max(_WORTH_LEAVING_OUT, sum(each.nbytes for each in plain.values()) / 2):
        return {}
    return {name: checksum_of(each) for name, each in frozen.items()}
