"""Calling the task's builders, and checking what they return."""

import inspect
from typing import Any

import torch
from torch import nn

from trainables.failures import TaskError, show
from trainables.goal import Goal
from trainables.hooks import Hook
from trainables.optim.frozen import forbid_repacking
from trainables.optim.lr_schedule import LrSchedule, TaskScheduler, built_in_lr_schedule
from trainables.optim.optimizers import build_optimizer
from trainables.optim.weight_average import OptimizerModes, WeightAverage, has_modes
from trainables.parallel.blocks import why_not_shardable
from trainables.parallel.process_group import ProcessGroup
from trainables.runtime.randomness import seed_globals
from trainables.saving import SaveCheck
from trainables.task.loading import Task
from trainables.task.routing import Settings


def make_model(task: Task, settings: Settings, train_set: Any, process_group: ProcessGroup) -> nn.Module:
    """On the device, unless it is to be sharded."""
    device = process_group.device
    seed_globals(settings.seed, accelerators=device.type != "cpu")
    supplied = dict.fromkeys(task.signatures["build_model"].supplied, train_set)
    model = task.module.build_model(**settings.arguments_of("build_model") | supplied)
    if not isinstance(model, nn.Module):
        raise TaskError(f"{task.place('build_model')} returned {show(model)}. Return a torch.nn.Module.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise TaskError(f"{task.place('build_model')} returned a {type(model).__name__} with no parameter to train.")
    forbid_repacking(model)
    if process_group.is_sharded:
        if problem := why_not_shardable(model):
            raise TaskError(f"{task.place('build_model')} returned a model that fsdp cannot shard: {problem}.")
        return model
    model = model.to(device)
    for module in model.modules() if settings.training.channels_last else ():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and not nn.parameter.is_lazy(module.weight):
            # A convolution's output takes the format of its weight, so the batch can stay as it is.
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
    return model


def shard_model(task: Task, model: nn.Module, process_group: Any, dtype: torch.dtype) -> None:
    """`shard` is not among the task's signatures, since it may be a helper of the user's own under ddp."""
    own_choice = getattr(task.module, "shard", None)
    process_group.shard(model, own_choice if inspect.isfunction(own_choice) else None, dtype)


def make_optimizer(task: Task, settings: Settings, model: nn.Module) -> Any:
    config = settings.training
    if "build_optimizer" not in task.signatures:
        return build_optimizer(model, config.optimizer, config.learning_rate, "build_scheduler" in task.signatures)
    optimizer = task.module.build_optimizer(model, **settings.arguments_of("build_optimizer"))
    if not isinstance(optimizer, torch.optim.Optimizer):
        remedy = " A scheduler comes from build_scheduler(optimizer, ...)." * isinstance(optimizer, tuple | list | dict)
        raise TaskError(
            f"{task.place('build_optimizer')} returned {show(optimizer)}. Return a torch.optim.Optimizer.{remedy}"
        )
    return optimizer


def outside_parameters(task: Task, model: nn.Module, optimizer: Any, process_group: ProcessGroup) -> list[Any]:
    """The optimizer's that the model does not hold, such as those of a loss. They are moved to the device."""
    own = set(model.parameters())
    outside = [each for group in optimizer.param_groups for each in group["params"] if each not in own]
    if process_group.is_sharded and outside:
        raise TaskError(
            f"{task.place('build_optimizer')} returned an optimizer over {show(outside[0])} outside the model, which "
            "fsdp cannot shard. Make it a parameter of the model."
        )
    for each in outside:
        if process_group.size > 1 and not isinstance(each, nn.Parameter):
            raise TaskError(
                f"{task.place('build_optimizer')} returned an optimizer over {show(each)} outside the model, which "
                "workers cannot share. Make it an nn.Parameter."
            )
        each.data = each.data.to(process_group.device)
    return outside


def make_lr_schedule(
    task: Task,
    settings: Settings,
    optimizer: Any,
    steps_per_epoch: int,
    goal: Goal,
    notices: list[str],
    with_validation: bool,
) -> tuple[LrSchedule, SaveCheck]:
    config, made = settings.training, {}
    place = task.place("build_optimizer") if "build_optimizer" in task.signatures else "build_optimizer"
    if "build_optimizer" in task.signatures:
        made[place] = optimizer
    if "build_scheduler" not in task.signatures:
        if problem := config.warmup_problem(steps_per_epoch):
            raise TaskError(f"{problem}. Shorten the warm-up or train for longer.")
        lr_schedule = built_in_lr_schedule(
            optimizer, config.schedule, steps_per_epoch, config.epochs, goal, place, notices
        )
        return lr_schedule, SaveCheck(made)
    known = {"steps_per_epoch": steps_per_epoch, "total_steps": steps_per_epoch * config.epochs}
    supplied = {name: known[name] for name in task.signatures["build_scheduler"].supplied}
    scheduler = task.module.build_scheduler(optimizer, **settings.arguments_of("build_scheduler") | supplied)
    if scheduler is None:
        notices.append(f"{task.place('build_scheduler')} returned None, so the loop leaves the rates as they are.")
        return LrSchedule(optimizer), SaveCheck(made)
    place = task.place("build_scheduler")
    return TaskScheduler(optimizer, scheduler, goal, place, notices, with_validation), SaveCheck(
        made | {place: scheduler}
    )


def make_averages(task: Task, settings: Settings, model: nn.Module, trained: list[Any], optimizer: Any) -> list[Hook]:
    if not (decay := settings.training.ema_decay):
        return [OptimizerModes(optimizer)] if has_modes(optimizer) else []
    if has_modes(optimizer):
        raise TaskError(
            f"{task.place('build_optimizer')} returned a {type(optimizer).__name__}, which averages the weights "
            "itself. Delete ema_decay."
        )
    if any(parameter.requires_grad and parameter.dtype in (torch.float16, torch.bfloat16) for parameter in trained):
        raise TaskError(
            f"{task.place('build_model')} returned 16-bit weights to train, in which ema_decay's small steps would "
            "round to nothing. Keep them float32, and set training.mixed_precision."
        )
    return [WeightAverage(model, trained, decay)]
