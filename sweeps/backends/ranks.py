"""What a job of several ranks needs under every back end."""

import math
import re
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from sweeps.messages import Completed, Ended, Failed, Job, Message, Rehearsed, Report, Tested
from sweeps.runners import RUNNERS
from sweeps.worker.assignment import Placement, free_port
from sweeps.worker.host import Host

_SECONDS_TO_FOLLOW, _SECONDS_TO_FINISH = 1, 120
_LOST_LINK = re.compile(
    r"^rank |connection (closed|reset)|broken pipe|DistNetworkError|DistBackendError", re.IGNORECASE
)


class Rendezvous(NamedTuple):
    """Rank 0 chooses it."""

    host: str
    port: int
    store: str | None
    """On one machine, the built-in loop meets in this file, since torch's TCP store listens on every interface."""


def as_rank(placement: Placement, job: Job, rank: int, on_node: tuple[int, int, int], where: Rendezvous) -> Placement:
    """Adds torchrun's variables. `on_node` is the local rank, the number of local ranks and the node's rank."""
    local_rank, local_ranks, node_rank = on_node
    numbers = {"RANK": rank, "LOCAL_RANK": local_rank, "NODE_RANK": node_rank, "GROUP_RANK": node_rank}
    numbers |= {"WORLD_SIZE": job.workers, "LOCAL_WORLD_SIZE": local_ranks, "TORCHELASTIC_RESTART_COUNT": 0}
    variables = {name: str(value) for name, value in numbers.items()} | {"TORCHELASTIC_RUN_ID": "none"}
    if not job.gpus:  # as `accelerate launch --cpu` does. Otherwise each rank joins the group, and trains by itself
        variables["ACCELERATE_USE_CPU"] = "true"
    host = f"[{where.host}]" if ":" in where.host else where.host
    method = f"file://{where.store}" if where.store else f"tcp://{host}:{where.port}"
    return replace(
        placement,
        rank=rank,
        rendezvous={"init_method": method, "world_size": job.workers},
        rank_variables=variables,
        environment=placement.environment | {"MASTER_ADDR": where.host, "MASTER_PORT": str(where.port)},
    )


def seconds_for_the_others(last_batch: list[Message], stopped: bool) -> float | None:
    """After one rank has failed, the others have a moment to say why. After the result, they have time to save.
    A script is stopped on rank 0 first, since that needs the others to reach a safe place."""
    if stopped:
        return 0
    if any(isinstance(message, Failed) for message in last_batch):
        return _SECONDS_TO_FOLLOW
    return _SECONDS_TO_FINISH if any(isinstance(message, Completed | Report) for message in last_batch) else None


def one_ending(job: Job, closing: list[tuple[int, Message]], stopped: bool) -> list[Message]:
    """Merges the ranks' last messages. A rank that only lost its link to another does not know the cause."""
    failures = [(rank, message.failure) for rank, message in closing if isinstance(message, Failed)]
    others: list[Message] = [message for _, message in closing if not isinstance(message, Failed)]
    results = (Report, Completed, Tested, Rehearsed)
    is_own_loop = not RUNNERS[job.runner].follows_training
    if stopped or not failures or (not is_own_loop and any(isinstance(message, results) for message in others)):
        return others
    rank, failure = min(failures, key=lambda pair: (not pair[1].gpu, bool(_LOST_LINK.search(pair[1].message)), pair[0]))
    if is_own_loop and job.workers > 1:
        where = f" (on rank {rank})"
        failure = replace(
            failure, message=failure.message + where, traceback=failure.traceback and failure.traceback + where
        )
    return [*(message for message in others if not isinstance(message, results)), Failed(failure)]


def run_ranks(
    hosts: Sequence[Host], job: Job, placements: Sequence[Placement], deliver: Callable[[list[Message]], bool]
) -> list[Message]:
    """Runs one rank on each host of this process, and gives the job's last messages.

    `deliver` gets the earlier ones, or `[]` while a rank says nothing, and answers whether the job goes on.
    """
    where = Rendezvous("127.0.0.1", free_port(), f"{hosts[0].templates.scratch}/store-{secrets.token_hex(6)}")
    stop_at, stopped = math.inf, False

    def run_rank(rank: int) -> list[tuple[int, Message]]:
        nonlocal stop_at, stopped
        placement = placements[rank]
        if job.workers > 1:
            placement = as_rank(placement, job, rank, (rank, job.workers, 0), where)
        batches, answer = hosts[rank].run(job, placement), None
        while Ended() not in (batch := batches.send(answer)):
            goes_on = deliver(batch) or (rank > 0 and bool(batch) and RUNNERS[job.runner].is_overheard)
            stopped |= not goes_on
            stop_at = stop_at if goes_on or RUNNERS[job.runner].is_overheard else 0
            answer = goes_on and time.monotonic() < stop_at
        if (seconds := seconds_for_the_others(batch, stopped)) is not None:
            stop_at = min(stop_at, time.monotonic() + seconds)
        return [(rank, message) for message in batch[:-1]]

    with ThreadPoolExecutor(job.workers) as pool:
        closing = [ending for endings in pool.map(run_rank, range(job.workers)) for ending in endings]
    return [*one_ending(job, closing, stopped), Ended()]
