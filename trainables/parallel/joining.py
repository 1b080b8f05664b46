"""Choosing the kind of process group."""

import torch
import torch.distributed as dist

from trainables.parallel.process_group import DistributedGroup, ProcessGroup


def join_process_group(device: torch.device, node: str | None = None, strategy: str = "ddp") -> ProcessGroup:
    """torch's default process group if this process is in one, and otherwise a group of one, which shards nothing."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return ProcessGroup(device, node)
    if strategy == "fsdp":
        from trainables.parallel.sharding import ShardedGroup  # it takes a second to import

        return ShardedGroup(device, node)
    return DistributedGroup(device, node)
