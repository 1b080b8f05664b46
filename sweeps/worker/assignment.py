"""What a host hands to a trial's process."""

import contextlib
import random
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sweeps.messages import Job, Message
from sweeps.worker.code import Output

Send = Callable[[Message], bool]
"""For a report, it returns once the controller has recorded it, and says whether the trial goes on."""

_PORTS = range(20_000, 29_000)  # past Ray's workers, and short of torch's own 29400 and 29500


def free_port(host: str = "127.0.0.1") -> int:
    """From below the range of outgoing connections, one of which could take it before it is used."""
    family = socket.getaddrinfo(host, 0)[0][0]
    for port in random.SystemRandom().sample(_PORTS, 20):
        with contextlib.suppress(OSError), socket.create_server((host, port), family=family):
            return port
    with socket.create_server((host, 0), family=family) as server:
        return int(server.getsockname()[1])


@dataclass(frozen=True)
class Placement:
    """Where one rank of a job runs, and how it finds the others."""

    node: str
    rank: int = 0
    gpu_index: int = 0
    """That of its own GPU, among those that it sees."""
    gpus: dict[str, str] = field(default_factory=dict)
    """The back end's name for each of its own GPUs, by id."""
    cores: int = 1
    """On a GPU, those that it may keep busy."""
    threads: int | None = None
    """Where they are not the job's CPUs."""
    rendezvous: dict[str, Any] | None = None
    """With several workers, the arguments of `init_process_group`."""
    devices: dict[str, str] = field(default_factory=dict)
    """The variables that must be set before the task is imported."""
    environment: dict[str, str] = field(default_factory=dict)
    rank_variables: dict[str, str] = field(default_factory=dict)
    """Those of torchrun's variables that are the same in every trial."""

    @property
    def local_rank(self) -> int:
        return int(self.rank_variables.get("LOCAL_RANK", 0))

    @property
    def local_ranks(self) -> int:
        return int(self.rank_variables.get("LOCAL_WORLD_SIZE", 1))

    @property
    def node_rank(self) -> int:
        return int(self.rank_variables.get("NODE_RANK", 0))


@dataclass(frozen=True)
class Assignment:
    job: Job
    output: Output
    placement: Placement
    trial_dir: str
    folders: dict[str, Any] = field(default_factory=dict)
    """What `hooks.enter` takes."""
    job_dir: str = ""
    """A folder that all ranks of the node see, and that goes when the job ends."""
    config: str | None = None
    """The path of the trial's version of a script's config file."""

    @property
    def threads(self) -> float:
        return self.placement.threads or self.job.cpus


@dataclass(frozen=True)
class Call:
    """In place of a job: a function of the Preparation, whose result comes back."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    folders: dict[str, Any] = field(default_factory=dict)
