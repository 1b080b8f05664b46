"""What a host hands to a trial's process."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sweeps.messages import Job, Message
from sweeps.worker.provenance.code import Output

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}

Send = Callable[[Message], bool]
"""For a report, it returns once the controller has recorded it, and says whether the trial goes on."""


@dataclass(frozen=True)
class Placement:
    """Where one rank of a job runs, and how it finds the others."""

    node: str
    rank: int = 0
    gpu_index: int = 0
    rendezvous: dict[str, Any] | None = None
    """With several workers, the arguments of `init_process_group`."""
    devices: dict[str, str] = field(default_factory=dict)
    """The variables that must be set before the task is imported."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    job: Job
    output: Output
    placement: Placement
    trial_dir: str


@dataclass(frozen=True)
class Call:
    """In place of a job: a function of the Preparation, whose result comes back."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
