"""Things that a task may do, and that the loop does not treat as its author probably expects."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from trainables.config.training import TrainingConfig
from trainables.data.windows import TrainingWindows
from trainables.failures import TaskError
from trainables.parallel.process_group import ProcessGroup

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_SPLIT_STATISTICS = (
    "The model has BatchNorm, whose statistics come from one worker's share of one batch. "
    "So results depend on the number of workers and on accumulation_steps."
)
_UNFROZEN = (
    "The task unfreezes parameters that build_model left frozen. {} Leave them trainable in build_model, and freeze "
    "them in compute_loss."
)


def check_batch_norms(
    model: nn.Module, config: TrainingConfig, examples: int | None, process_group: ProcessGroup
) -> Iterator[str]:
    """Yields notices. `examples` are those of a pass."""
    workers, training = process_group.size, [module for module in model.modules() if module.training]
    last_batch = config.examples_used(examples or 0) % config.batch_size
    is_synced = any(isinstance(module, nn.SyncBatchNorm) for module in training)
    if is_synced and 0 < last_batch < workers and not process_group.is_sharded:
        raise TaskError(
            f"the model has SyncBatchNorm, which waits for every worker, and the last batch has examples for only "
            f"{last_batch} of the {workers}. Set training.drop_last."
        )
    is_split = workers > 1 or config.gradient_accumulation.accumulation_steps > 1
    if is_split and any(isinstance(module, _BATCH_NORMS) for module in training):
        yield _SPLIT_STATISTICS


class Pitfalls:
    """Those that show only as the trial trains."""

    def __init__(
        self,
        model: nn.Module,
        global_modules: dict[str, nn.Module],
        optimizer: Any,
        windows: TrainingWindows,
        process_group: ProcessGroup,
    ) -> None:
        self._global_modules, self._optimizer, self._windows = global_modules, optimizer, windows
        self._frozen_at_first = [parameter for parameter in model.parameters() if not parameter.requires_grad]
        self._has_copies = process_group.size > 1 and not process_group.is_sharded
        self._said: set[str] = set()

    def new_notices(self) -> list[str]:
        self._said.update(new := [notice for notice in self._notices() if notice not in self._said])
        return new

    def _notices(self) -> Iterator[str]:
        optimized = {parameter for group in self._optimizer.param_groups for parameter in group["params"]}
        unfrozen = {parameter for parameter in self._frozen_at_first if parameter.requires_grad}
        if unfrozen - optimized:
            yield _UNFROZEN.format("The optimizer does not hold them, so they do not train.")
        elif unfrozen and self._has_copies:  # DistributedDataParallel knows only those that trained when it was made
            yield _UNFROZEN.format("Workers do not average their gradients, so their copies drift apart.")
        for name, module in self._global_modules.items():
            if any(parameter.grad is not None and parameter not in optimized for parameter in module.parameters()):
                yield (
                    f"`{name}` gets gradients, but no optimizer holds it, so it does not train. If it should, make it "
                    "part of the model. Otherwise call .requires_grad_(False) on it, which saves time."
                )
        if self._windows.length_has_changed:
            yield (
                f"The training set's length changes, but an epoch stays {self._windows.steps_per_epoch} updates long, "
                "so it is no longer one pass over the data. Set training.steps_per_epoch to the length that you want."
            )
