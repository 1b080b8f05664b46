"""The parts of a model that do not train."""

import hashlib
import zlib
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import nn

from trainables.hooks import Hook

_WORTH_LEAVING_OUT = 2**20  # bytes
_WORDS_AT_ONCE = 2**18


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


def forbid_repacking(model: nn.Module) -> None:
    """On CPUs with AVX-512 BF16, bitsandbytes rounds and repacks a 4-bit layer for good when it is first scored."""
    for module in model.modules():
        if "support_avx512bf16_for_cpu" in vars(module):
            vars(module)["support_avx512bf16_for_cpu"] = False


def checksum_of(tensor: torch.Tensor) -> str:
    """A weighted sum of its bits, made on its own device, and the same on every device."""
    data = tensor.detach().reshape(-1).contiguous().view(torch.uint8)
    words = data.view(torch.int32) if len(data) % 4 == 0 == data.storage_offset() % 4 and len(data) else data
    weights, total = _checksum_weights(data.device), torch.zeros((), dtype=torch.int64, device=data.device)
    for chunk in words.split(len(weights)):
        total = total * weights[0] + (chunk * weights[: len(chunk)]).sum()  # which wraps around at 64 bits
    return f"{len(data)}:{total.item()}"


@cache
def _checksum_weights(device: torch.device) -> torch.Tensor:
    odd = np.frombuffer(hashlib.shake_128().digest(8 * _WORDS_AT_ONCE), "<i8") | 1
    return torch.from_numpy(odd).to(device)


def has_checksum(tensor: torch.Tensor, checksum: str | int) -> bool:
    if isinstance(checksum, str):
        return checksum_of(tensor) == checksum
    # Record format 2 has a CRC.
    return zlib.crc32(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data) == checksum


def frozen_entries(model: nn.Module) -> dict[str, torch.Tensor]:
    """The frozen weights in the model's state_dict, with what a quantized one adds, such as `weight.absmax`."""
    frozen = {name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad}
    return {
        name: value
        for name, value in model.state_dict().items()
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not frozen.isdisjoint(_prefixes(name))
    }


def frozen_checksums(model: nn.Module) -> dict[str, str]:
    """Of the frozen weights, by their name in the state_dict, if they are most of the model."""
    sized = [weight for weight in model.parameters() if not nn.parameter.is_lazy(weight) and not weight.is_sparse]
    size = sum(weight.nbytes for weight in sized if not weight.requires_grad)
    if size < max(_WORTH_LEAVING_OUT, sum(weight.nbytes for weight in sized) / 2):
        return {}
    return {name: checksum_of(value) for name, value in frozen_entries(model).items() if type(value) is torch.Tensor}


def quantized_entries(model: nn.Module) -> set[str]:
    """The names in the state_dict of each frozen weight that has further entries, and of those."""
    names, weights = frozen_entries(model).keys(), dict(model.named_parameters(remove_duplicate=False)).keys()
    further = names - weights
    return further | {part for name in further for part in _prefixes(name) if part in weights}


def _prefixes(name: str) -> Iterator[str]:
    return (name[:end] for end, character in enumerate(f"{name}.") if character == ".")
