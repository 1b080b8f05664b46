"""Workers that each hold a shard of the model, by torch's `fully_shard`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard

from trainables.failures import Diverged, TaskError
from trainables.parallel.blocks import choose_blocks
from trainables.parallel.process_group import DistributedGroup
from trainables.remedies import OUTSIDE_ITS_BLOCK

T = TypeVar("T")
_SHARD = "__shard__"


class _Root(nn.Module):
    """Gathers the weights that are in no block, for as long as any code of the task runs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Any]) -> Any:
        result: Any = work()
        is_loss = isinstance(result, tuple) and isinstance(result[0], torch.Tensor)
        return (result[0].clone(), *result[1:]) if is_loss else result  # torch warns of a view


def _own_output(block: nn.Module, inputs: Any, output: Any) -> Any:
    """If the next layer changed a view in place, torch would not gather this block for its backward pass."""
    return output.clone() if isinstance(output, torch.Tensor) and output.requires_grad else output


def _policy(block: nn.Module, dtype: torch.dtype) -> MixedPrecisionPolicy:
    """A block is gathered in 16 bits, since the backward pass would keep each of autocast's own copies.

    One with running statistics stays as it is, since those and its weights must have one type.
    """
    if dtype == torch.float32 or any(getattr(each, "track_running_stats", False) for each in block.modules()):
        return MixedPrecisionPolicy()
    return MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)


class ShardedGroup(DistributedGroup):
    is_sharded = True

    def __init__(self, device: torch.device, node: str | None = None) -> None:
        super().__init__(device, node)
        self._mesh = init_device_mesh(device.type, (self.size,))
        self._beside = dist.new_group(backend="gloo")

    def shard(self, model: nn.Module, own_choice: Callable[..., object] | None, dtype: torch.dtype) -> None:
        """Moves the model from the host to the device, one block's shard at a time."""
        if own_choice:
            own_choice(model, self._mesh)
        else:
            for block in choose_blocks(model):
                block.register_forward_hook(_own_output)
                fully_shard(block, mesh=self._mesh, reshard_after_forward=True, mp_policy=_policy(block, dtype))
        self._root: Any = _Root(model)
        self._blocks: list[Any] = [module for module in model.modules() if isinstance(module, FSDPModule)]
        for number, block in enumerate(self._blocks, 1):
            block.register_forward_pre_hook(partial(self._before_block, number), prepend=True)
        fully_shard(self._root, mesh=self._mesh)
        modules: list[Any] = [self._root, *self._blocks]
        for sharded in modules if dist.get_backend() == "gloo" else ():
            sharded.set_force_sum_reduction_for_comms(True)  # under torch 2.8, Gloo's mean over the ranks is wrong

    def _before_block(self, number: int, *_: Any) -> None:
        """Ranks that gathered different blocks of one size would mix up their weights, and get no error."""
        self.agree(block=number)

    def wrap(self, module: nn.Module) -> Callable[..., Any]:
        def forward(*arguments: Any) -> Any:
            with self._watching_links():
                result = self._root(partial(module.forward, *arguments))
            if isinstance(result[0], DTensor):
                raise TaskError(f"compute_loss gave a sharded loss: {OUTSIDE_ITS_BLOCK}")
            return result

        return forward

    def run_model(self, work: Callable[[], T]) -> T:
        with self._watching_links():
            result: T = self._root(work)
        for block in (self._root, *self._blocks):  # only a backward pass would do that
            block.reshard()
        return result

    def hold_gradients(self, hold: bool) -> None:
        """Holding them would keep a whole gradient on each rank, so every batch's is reduced at once."""

    def fail(self, error: Exception) -> None:
        """A rank that left out a pass would keep the others waiting for its shards. So it ends, which ends them."""
        if not isinstance(error, Diverged):
            raise error
        super().fail(error)

    def whole_norm(self, norm: torch.Tensor, order: float) -> torch.Tensor:
        norms = [torch.zeros((), device=self.device) for _ in range(self.size)]
        with self._collective():
            dist.all_gather(norms, norm.float().to(self.device))
        return torch.linalg.vector_norm(torch.stack(norms), order)

    def gather_beside(self, value: T) -> list[T]:
        """As `gather`, for one other thread, while this one trains."""
        values: list[Any] = [None] * self.size
        with self._watching_links():
            dist.all_gather_object(values, value, group=self._beside)
        return values

    def gather_weights(self, model: nn.Module, weights: dict[str, Any]) -> None:
        """Puts a whole tensor on rank 0's host in place of each sharded one, which takes one at a time on a device."""
        parameters, whole = dict(model.named_parameters(remove_duplicate=False)), {}
        with self._collective():
            for name, value in weights.items():
                if (tied := id(parameters.get(name, value))) not in whole and isinstance(value, torch.Tensor):
                    full = value.full_tensor() if isinstance(value, DTensor) else value
                    whole[tied] = None if self.rank else full.to("cpu", copy=True)
                weights[name] = whole.get(tied, value)

    def load_weights(self, model: nn.Module, weights: dict[str, Any]) -> None:
        """Each rank takes its shards of whole tensors. `weights` may lack some of the model's."""
        for name, value in weights.items():  # one by one, since torch first moves each whole tensor to the device
            set_model_state_dict(model, {name: value}, options=StateDictOptions(full_state_dict=True, strict=False))

    def own_shards(self, state: Any) -> Any:
        """An optimizer's state with plain tensors only: those of this rank."""
        if isinstance(state, DTensor):
            if state.placements[0].is_partial():
                state = state.redistribute(placements=[Replicate()])
            dimension = getattr(state.placements[0], "dim", None)
            return {_SHARD: state.to_local(), "dim": dimension, "shape": state.shape, "stride": state.stride()}
        return _map_items(self.own_shards, state)

    def from_shards(self, state: Any) -> Any:
        """The reverse of `own_shards`."""
        if isinstance(state, dict) and _SHARD in state:
            placement = Replicate() if state["dim"] is None else Shard(state["dim"])
            local = state[_SHARD].to(self.device)
            return DTensor.from_local(local, self._mesh, [placement], shape=state["shape"], stride=state["stride"])
        return _map_items(self.from_shards, state)


def _map_items(function: Callable[[Any], Any], collection: Any) -> Any:
    if isinstance(collection, dict):
        return {key: function(value) for key, value in collection.items()}
    return type(collection)(map(function, collection)) if type(collection) in (list, tuple) else collection
