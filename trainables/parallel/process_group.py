"""The workers of one trial. Every method here is a collective, which all ranks must call."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from trainables.failures import TaskError, TrialEnded, WorkerLost, describe
from trainables.parallel.meter import Meter
from trainables.task.metrics import Weight

T = TypeVar("T")
_LONGEST_WAIT = timedelta(hours=6)  # for rank 0, which runs `evaluate` alone. torch's own is half an hour
_BROKEN_LINK = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)
_OTHER_BLOCKS = (
    "under strategy: fsdp all workers must run the same blocks in the same order, and these did not, as with layer "
    "drop. Turn that off, or define shard(model, mesh) to shard only around the part that varies."
)
_DDP_ARGUMENTS = inspect.signature(nn.parallel.DistributedDataParallel).parameters
_UNSHARED_BUFFERS: dict[str, Any] = {
    "forward_sync_buffers" if "forward_sync_buffers" in _DDP_ARGUMENTS else "broadcast_buffers": False
}


class ProcessGroup:
    """A group of one, with nobody to wait for. An error goes straight up, where a debugger can see it."""

    rank, size = 0, 1
    is_sharded = False
    """Whether each rank holds only a shard of the model, and so must take part in every pass."""

    def __init__(self, device: torch.device, node: str | None = None) -> None:
        self.device = device
        self.meter = Meter(device, self.rank, node)

    def wrap(self, module: nn.Module) -> Callable[..., Any]:
        return module.forward

    def run_model(self, work: Callable[[], T]) -> T:
        """For code that uses the model outside an update."""
        return work()

    def whole_norm(self, norm: torch.Tensor, order: float) -> torch.Tensor:
        """The gradient's norm, given that of the part which this rank holds."""
        return norm

    def hold_gradients(self, hold: bool) -> None:
        """Whether the next forward and backward pass keep their gradient on this worker."""

    def fail(self, error: Exception) -> None:
        """Notes an error, which all ranks raise at their next `agree`."""
        raise error

    @property
    def failing(self) -> bool:
        return False

    def agree(self, weight: Weight = 0.0, block: int = 0) -> Weight:
        """The sum of all ranks' weights. `block` numbers the sharded block that this rank is about to run."""
        return weight

    def backward(self, loss: torch.Tensor) -> None:
        """The backward pass that averages the gradient over the ranks."""
        loss.backward()

    def gather(self, value: T) -> list[T]:
        return [value]

    def share_buffers(self, model: nn.Module) -> None:
        """Gives every rank the first one's buffers."""

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """For code that may raise on some ranks only: then it raises on all."""
        try:
            yield
        except Exception as error:
            self.fail(error)
        self.agree()


class DistributedGroup(ProcessGroup):
    """The ranks of torch's default process group, with DistributedDataParallel."""

    def __init__(self, device: torch.device, node: str | None = None) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        super().__init__(device, node)
        # Small messages go over Gloo: over NCCL, reading one would make the host wait for the GPU.
        self._hosts = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
        self._error: Exception | None = None
        self._last_bucket_ready: list[Any] = []

    def wrap(self, module: nn.Module) -> Callable[..., Any]:
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

        meter, ready = self.meter, self._last_bucket_ready

        def reduce(group: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
            if bucket.is_last():
                ready.append(meter.mark())
            return allreduce_hook(group, bucket)

        with self._collective():
            # Looking for unused parameters also stops DDP from regrouping its buckets after the first update,
            # which would change the order of additions across a resume.
            self._ddp = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True, **_UNSHARED_BUFFERS)
        self._ddp.register_comm_hook(None, reduce)
        self._holding = contextlib.ExitStack()
        return self._ddp

    def hold_gradients(self, hold: bool) -> None:
        self._holding.close()
        if hold:
            self._holding.enter_context(self._ddp.no_sync())

    def fail(self, error: Exception) -> None:
        self._error = self._error or error

    @property
    def failing(self) -> bool:
        return self._error is not None

    def agree(self, weight: Weight = 0.0, block: int = 0) -> Weight:
        message = torch.tensor([float(weight), self.failing, block, block**2], dtype=torch.float64)
        with self._collective():
            dist.all_reduce(message, group=self._hosts)
        total, failing, blocks, squares = message.tolist()
        if failing:
            error, self._error = self._error, None
            failures = self.gather(error and describe(error))
            rank, failure = next((rank, failure) for rank, failure in enumerate(failures) if failure)
            where = f" (on rank {rank})" if failing < self.size else ""
            raise TrialEnded(replace(failure, message=failure.message + where)) from error
        if blocks**2 != self.size * squares:  # which holds only if they are all the same
            raise TaskError(_OTHER_BLOCKS)
        return total

    def backward(self, loss: torch.Tensor) -> None:
        with self._watching_links():
            loss.backward()
        # From the last bucket on, this rank computed nothing: it waited.
        if self._last_bucket_ready:
            self.meter.add("sync", self._last_bucket_ready.pop())

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with self._collective():
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def share_buffers(self, model: nn.Module) -> None:
        with self._collective():
            for buffer in model.buffers():
                shared = buffer.contiguous()
                dist.broadcast(shared, src=0)
                if shared is not buffer and not torch.equal(shared, buffer):
                    buffer.copy_(shared)

    @contextlib.contextmanager
    def _collective(self) -> Iterator[None]:
        with self._watching_links(), self.meter.doing("sync"):
            yield

    @contextlib.contextmanager
    def _watching_links(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or _BROKEN_LINK.search(str(error)):
                raise WorkerLost(f"rank {self.rank} lost another worker: {error}") from error
            raise


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Hides the other ranks from task code that has to work as on one worker. A metric would else wait for them, and
    a stream would take a shard that is then sharded again."""
    if not (dist.is_available() and dist.is_initialized()):
        yield
        return
    group, dist.group.WORLD = dist.group.WORLD, None
    try:
        yield
    finally:
        dist.group.WORLD = group


def local_part(tensor: Any) -> torch.Tensor:
    """This rank's shard of a sharded tensor, which shares its memory, or else the tensor itself."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor
