"""The workers of a Train loop: their process group, and the one checkpoint that their files make up."""

import shutil
from pathlib import Path
from typing import Any

from sweeps.worker.resuming.copies import files_in


class Ranks:
    def __init__(self, rank: int, count: int, has_gpu: bool) -> None:
        self._rank, self._count, self._has_gpu = rank, count, has_gpu
        self._group: Any = None

    def join(self) -> None:
        """As TorchTrainer does before it calls the loop. Our own messages have a group of their own, on the CPU."""
        if self._count > 1 and self._group is None:
            from torch import distributed

            if not distributed.is_initialized():
                distributed.init_process_group("nccl" if self._has_gpu else "gloo")
            self._group = distributed.new_group(backend="gloo")

    def broadcast(self, value: Any, source: int = 0) -> Any:
        held = [value]
        if self._count > 1:
            from torch import distributed

            distributed.broadcast_object_list(held, source, self._group)
        return held[0]

    def gather(self, own: Path | None, whole: Path) -> Path | None:
        """Rank 0's folder with the files that only other ranks have, or None if no rank has any."""
        if self._count == 1:
            return own
        names = [str(file.relative_to(own)) for file in files_in(own)] if own else []
        owners = {name: rank for rank in range(self._count)[::-1] for name in self.broadcast(names, rank)}
        if not any(owners.values()):
            return own
        if own and self._rank == 0:
            shutil.copytree(own, whole, dirs_exist_ok=True)
        for name, rank in ((name, rank) for name, rank in owners.items() if rank):
            data = self.broadcast((own / name).read_bytes() if own and rank == self._rank else None, rank)
            if self._rank == 0:
                (whole / name).parent.mkdir(parents=True, exist_ok=True)
                (whole / name).write_bytes(data)
        return whole
