"""What the driver hands to workers. What comes back is a report: plain data, described at `Report`."""

import json
import os
import socket
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from sweeps.errors import StorageError
from sweeps.record.storage import Folder, open_folder
from sweeps.runtime.shipping import Shipment
from trainables.failures import Failure

JOB_KEY = "_job"
REPORT_KEY = "_report"
PROBE_FILE = ".locks/probe"

Report = dict[str, Any]
"""Any of `epoch` (the fields of an epoch event), `completed` (figures that came with the end), `test` (figures),
`failure` (a Failure's fields), `broken` (the worker group cannot go on) and `notices`."""

Deliver = Callable[[Report], bool]
"""Returns once the driver has recorded the report, and says whether the trial goes on."""


@dataclass(frozen=True)
class Context:
    """The same for every job of a launch."""

    output: str
    probe: bytes
    """What PROBE_FILE holds for a node that really shares the results folder."""
    shipment: Shipment
    environment: dict[str, str]
    private: bool
    """Ray runs on this machine alone."""


@dataclass(frozen=True)
class Job:
    trial_id: str
    purpose: str
    settings: dict[str, Any]
    workers: int
    cpus: float
    gpus: float
    group_host: str | None = None
    """For a job that runs in a Ray Train group: the resource that names the node for its Tune actor."""
    checkpoint: str | None = None
    """To resume from, or to test."""
    checks: list[int] = field(default_factory=list)
    last_epoch: int | None = None

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Job":
        return cls(**json.loads(config[JOB_KEY]))


def failure_report(failure: Failure, broken: bool = False) -> Report:
    return {"failure": asdict(failure), "broken": broken}


def loss_of_worker(error: str) -> Failure:
    """What it means when Ray says that a worker is gone."""
    if any(sign in error for sign in ("low on memory", "OutOfMemoryError", "memory usage threshold")):
        return Failure("out_of_memory", "Ray's memory monitor ended the worker, because its node ran low on memory")
    return Failure("lost", "a worker or its node was lost", traceback=error[-2000:], origin="lost")


def shared_folder(output: str, probe: bytes, environment: dict[str, str]) -> Folder:
    """The results folder as this node sees it, if that is the driver's own."""
    for name, value in environment.items():
        os.environ.setdefault(name, value)
    folder = open_folder(output)
    if folder.read(PROBE_FILE) != probe:
        raise StorageError(
            f"the node {socket.gethostname()} does not see the driver's {folder.shown}. "
            "Give --output a folder that all nodes share, or an s3:// URI."
        )
    return folder
