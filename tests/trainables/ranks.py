"""Running a function on two real ranks, without Ray."""

import os
import pickle
import tempfile
from pathlib import Path

import torch

from trainables.team import join_team


def _rank(rank, function, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(join_team(torch.device("cpu")))))
    os._exit(0)  # as a trial does: Gloo's threads may abort an interpreter that is shutting down


def on_two_ranks(function, monkeypatch):
    """What `function(team)` returns on each."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (function, folder), nprocs=2)
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(2)]
