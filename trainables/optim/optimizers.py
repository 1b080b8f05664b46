"""The built-in optimizers. This is the one place that calls torch's private multi-tensor kernels."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import nn

from trainables import accelerators
from trainables.config.training import Optimizer


@cache
def has_kernels() -> bool:
    return accelerators.works("torch's multi-tensor kernels", _try_kernels)


def _try_kernels() -> None:
    for name in ("adamw", "adam", "sgd"):
        weight = nn.Parameter(torch.ones(1, dtype=torch.float32, device="cpu"))
        weight.grad = gradient = torch.ones_like(weight)
        torch._foreach_mul_([gradient], 3.0)
        torch._foreach_lerp_([gradient], [-gradient], 1 / 3)
        FusedOptimizer([weight], Optimizer(name=name, weight_decay=0), 0.5).step()
        if abs(weight.item() - 0.5) > 1e-4:
            raise ValueError(f"a step of {name} gave {weight.item()}, not 0.5")


def scale_in_place(tensors: Sequence[torch.Tensor], factor: float | torch.Tensor) -> None:
    if tensors and has_kernels():
        torch._foreach_mul_(list(tensors), factor)
        return
    for tensor in tensors:
        tensor.mul_(factor)


def move_towards(tensors: Sequence[torch.Tensor], targets: Sequence[torch.Tensor], share: float) -> None:
    if tensors and has_kernels():
        torch._foreach_lerp_(list(tensors), list(targets), share)
        return
    for tensor, target in zip(tensors, targets, strict=True):
        tensor.lerp_(target, share)


class FusedOptimizer:
    """The same bits as torch.optim's Adam, AdamW and SGD with `fused=True`, from the same kernels.

    torch.optim imports the compiler on first use, which takes seconds in each worker, and its bookkeeping takes
    as long as the update of a small model does.
    """

    def __init__(self, parameters: list[nn.Parameter], settings: Optimizer, learning_rate: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": learning_rate}]
        self._parameters, self._settings = parameters, settings
        self._state: dict[str, list[torch.Tensor]] = {}
        if settings.name != "sgd" or settings.momentum:
            self._state["mean"] = [torch.zeros_like(parameter) for parameter in parameters]
        if settings.name != "sgd":
            self._state["square"] = [torch.zeros_like(parameter) for parameter in parameters]
            self._state["steps"] = [
                torch.zeros((), dtype=torch.float32, device=parameter.device) for parameter in parameters
            ]

    def step(self) -> None:
        parameters: list[Any] = self._parameters
        gradients, state, settings = [parameter.grad for parameter in parameters], self._state, self._settings
        if any(gradient is None for gradient in gradients):
            used = [index for index, gradient in enumerate(gradients) if gradient is not None]
            if not used:
                return
            parameters, gradients = [parameters[index] for index in used], [gradients[index] for index in used]
            state = {name: [tensors[index] for index in used] for name, tensors in state.items()}
        shared = {"lr": self.param_groups[0]["lr"], "weight_decay": settings.decay, "maximize": False}
        with torch.no_grad():
            if settings.name == "sgd":
                # From a buffer of zeros, the general step is the first step too.
                plain: dict[str, Any] = {"dampening": 0.0, "nesterov": False, "is_first_step": False}
                torch._fused_sgd_(
                    parameters, gradients, state.get("mean", []), momentum=settings.momentum, **plain, **shared
                )
                return
            torch._foreach_add_(state["steps"], 1)
            kernel = torch._fused_adamw_ if settings.name == "adamw" else torch._fused_adam_
            adam: dict[str, Any] = {
                "beta1": settings.beta1,
                "beta2": settings.beta2,
                "eps": settings.eps,
                "amsgrad": False,
            }
            kernel(parameters, gradients, state["mean"], state["square"], [], state["steps"], **adam, **shared)

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, tensors in self._state.items():
            for tensor, value in zip(tensors, saved[name], strict=True):
                tensor.copy_(value)


def build_optimizer(
    model: nn.Module, settings: Optimizer, learning_rate: float, for_scheduler: bool = False
) -> FusedOptimizer | torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fused = _can_fuse(model, parameters) or None
    if fused and not for_scheduler and has_kernels():  # torch's schedulers take only its own optimizers
        return FusedOptimizer(parameters, settings, learning_rate)
    if settings.name == "sgd":
        return torch.optim.SGD(parameters, learning_rate, settings.momentum, weight_decay=settings.decay, fused=fused)
    algorithm = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
    betas = settings.beta1, settings.beta2
    return algorithm(parameters, learning_rate, betas, settings.eps, settings.decay, fused=fused)


def _can_fuse(model: nn.Module, parameters: list[nn.Parameter]) -> bool:
    if any(getattr(module, "sparse", False) is True for module in model.modules()):
        return False
    return all(
        type(parameter) is nn.Parameter
        and parameter.dtype == torch.float32
        and parameter.device == parameters[0].device
        and parameter.device.type in ("cpu", "cuda")
        and (parameter.is_contiguous() or parameter.is_contiguous(memory_format=torch.channels_last))
        for parameter in parameters
    )
