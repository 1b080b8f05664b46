"""Running a function on real ranks, without Ray."""

import os
import pickle
import tempfile
from pathlib import Path

import torch

from trainables.parallel.joining import join_process_group


def _rank(rank, function, folder, count):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(join_process_group(torch.device("cpu")))))
    os._exit(0)  # as a trial does: Gloo's threads may abort an interpreter that is shutting down


def on_two_ranks(function, monkeypatch):
    return on_ranks(2, function, monkeypatch)


def on_ranks(count, function, monkeypatch):
    """What `function(team)` returns on each."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (function, folder, count), nprocs=count)
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]
